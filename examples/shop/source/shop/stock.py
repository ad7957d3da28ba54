"""What is on the shelves."""

from pg8000.native import Connection


class OutOfStock(Exception):
    """There are too few of a product."""


def take(database: Connection, product: str, wanted: int) -> int:
    """Takes items off the shelf, and returns the price of one in cents."""
    rows = database.run(
        "UPDATE products SET stock = stock - :wanted WHERE name = :name AND stock >= :wanted RETURNING cents",
        name=product,
        wanted=wanted,
    )
    if not rows:
        raise OutOfStock(product)
    return int(rows[0][0])


def put_back(database: Connection, product: str, count: int) -> None:
    database.run("UPDATE products SET stock = stock + :count WHERE name = :name", name=product, count=count)
