"""Figures for the owner."""

from pg8000.native import Connection


def revenue(database: Connection) -> dict[str, int]:
    """The cents that each product has earned."""
    rows = database.run(
        "SELECT products.name, coalesce(sum(orders.cents), 0) FROM products"
        " LEFT JOIN orders ON orders.product = products.name AND orders.state = 'paid'"
        " GROUP BY products.name"
    )
    return {name: int(cents) for name, cents in rows}
