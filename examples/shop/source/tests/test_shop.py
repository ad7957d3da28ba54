import unittest

from shop import orders, reports, stock
from shop.database import connect


class Shop(unittest.TestCase):
    def setUp(self):
        self.database = connect()
        self.database.run("BEGIN")
        self.addCleanup(self.database.close)

    def left(self, product):
        return self.database.run("SELECT stock FROM products WHERE name = :name", name=product)[0][0]

    def test_an_order_takes_from_the_shelf(self):
        orders.place(self.database, "mug", 4)
        self.assertEqual(self.left("mug"), 36)

    def test_the_whole_stock_can_be_sold(self):
        orders.place(self.database, "kettle", 3)
        self.assertEqual(self.left("kettle"), 0)

    def test_no_more_than_the_stock_can_be_sold(self):
        with self.assertRaises(stock.OutOfStock):
            orders.place(self.database, "kettle", 4)

    def test_a_refund_returns_the_items_once(self):
        order = orders.place(self.database, "mug", 2)
        orders.refund(self.database, order)
        orders.refund(self.database, order)
        self.assertEqual(self.left("mug"), 40)

    def test_revenue_is_what_was_paid_and_kept(self):
        orders.place(self.database, "mug", 2)
        orders.refund(self.database, orders.place(self.database, "kettle", 1))
        self.assertEqual(reports.revenue(self.database), {"kettle": 0, "mug": 1200, "teapot": 0})
