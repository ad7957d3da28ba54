INSERT INTO products VALUES ('kettle', 2500, 3), ('mug', 600, 40), ('teapot', 1800, 0);
