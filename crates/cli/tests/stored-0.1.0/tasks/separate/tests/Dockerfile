FROM sample:1
COPY test.sh /tests/test.sh
