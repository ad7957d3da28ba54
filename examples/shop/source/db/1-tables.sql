CREATE TABLE products (
    name text PRIMARY KEY,
    cents integer NOT NULL,
    stock integer NOT NULL CHECK (stock >= 0)
);

CREATE TABLE orders (
    id serial PRIMARY KEY,
    product text NOT NULL REFERENCES products,
    count integer NOT NULL CHECK (count > 0),
    cents integer NOT NULL,
    state text NOT NULL DEFAULT 'paid'
);
