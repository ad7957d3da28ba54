"""The connection to the database."""

from pg8000.native import Connection


def connect() -> Connection:
    return Connection("postgres", host="127.0.0.1", database="shop")
