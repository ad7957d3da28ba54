"""Buying, and taking it back."""

from pg8000.native import Connection

from shop import stock


def place(database: Connection, product: str, count: int) -> int:
    """Returns the order's number."""
    cents = stock.take(database, product, count) * count
    insert = "INSERT INTO orders (product, count, cents) VALUES (:product, :count, :cents) RETURNING id"
    return int(database.run(insert, product=product, count=count, cents=cents)[0][0])


def refund(database: Connection, order: int) -> None:
    update = "UPDATE orders SET state = 'refunded' WHERE id = :id AND state <> 'refunded' RETURNING product, count"
    for product, count in database.run(update, id=order):
        stock.put_back(database, product, count)
