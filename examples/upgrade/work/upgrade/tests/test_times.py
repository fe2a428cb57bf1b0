import unittest
from datetime import timedelta

from shop import orders, payments


class Times(unittest.TestCase):
    def test_orders(self) -> None:
        self.assertEqual(orders.placed_at().utcoffset(), timedelta(0))

    def test_payments(self) -> None:
        self.assertEqual(payments.paid_at(0).isoformat(), "1970-01-01T00:00:00+00:00")
