"""Charging the day's limits for a call that no run in this database makes: an embedding, or a step of a test case.

Nobody would settle such a call after a crash. So its worst case is booked up front as presumed spend, in rows of its
own, and the bill replaces those rows.
"""

from typing import NamedTuple

from ..db.transaction import Tx
from . import shares
from .quotes import NOTHING, Amount, BudgetRefusal, Limit, Obstacle, Quote
from .shares import Share

_SETTLED = "prepaid"
"""The `node` of the rows in which the bills add up."""
_COLUMNS = [
    f"{part}{unit}" for part in ("", "presumed_", "delegated_", "delegated_presumed_") for unit in Amount._fields
] + ["paid_tokens"]
_ADD = f"""INSERT INTO spend (day, scope, node, limits, bill_due, {", ".join(_COLUMNS)})
    VALUES (:day, :scope, :node, '', :bill_due, {", ".join(f":{column}" for column in _COLUMNS)})
    ON CONFLICT (day, scope, node) DO UPDATE
    SET {", ".join(f"{column} = spend.{column} + excluded.{column}" for column in _COLUMNS)}"""


class Prepayment(NamedTuple):
    id: str
    day: str
    limits: dict[str, Limit]
    """The daily limits by scope, in this order: the home, the agent, its ancestors' agents."""


def prepay(tx: Tx, payment: Prepayment, quote: Quote, timeout: float) -> int | BudgetRefusal:
    """Charge the call's worst case, and return its output limit. For `timeout` seconds, others wait for its bill."""
    output = quote.max_output
    for scope, limit in payment.limits.items():
        if unit := quote.shortfall(limit.for_call(quote)):
            return BudgetRefusal(Obstacle.EXCEEDS_ANY_DAY, unit, scope)
        fit = shares.find_fit(tx, Share(payment.day, scope, payment.id), limit, quote, output)
        if isinstance(fit, BudgetRefusal):
            return fit
        output = fit.output
    _add(tx, payment, payment.id, quote.cost(output), presumed=True, bill_due=tx.now + timeout)
    return output


def settle(tx: Tx, payment: Prepayment, bill: Amount | None) -> None:
    """Replace the prepayment, if it was made, with the bill. With none, all of it stays charged."""
    sql = "DELETE FROM spend WHERE day = :day AND node = :node RETURNING tokens, nanos"
    prepaid = tx.fetch_all(Amount, sql, day=payment.day, node=payment.id)
    if prepaid and bill != NOTHING:
        _add(tx, payment, _SETTLED, bill or prepaid[0], presumed=bill is None)


def _add(tx: Tx, payment: Prepayment, node: str, spent: Amount, *, presumed: bool, bill_due: float = 0) -> None:
    own = (*spent, *(spent if presumed else NOTHING))
    for index, scope in enumerate(payment.limits):
        delegated = own if index > 1 else (*NOTHING, *NOTHING)
        amounts = dict(zip(_COLUMNS, (*own, *delegated, spent.tokens if spent.nanos else 0), strict=True))
        tx.execute(_ADD, day=payment.day, scope=scope, node=node, bill_due=bill_due, **amounts)
