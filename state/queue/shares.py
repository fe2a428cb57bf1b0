"""What is left of a day's limit, and how much of it may be in flight at once.

The limit is handed to nodes in shares, so that a reservation usually touches only its own node's rows.
"""

from typing import NamedTuple

from ..db.transaction import Tx
from ..rows import SpendRow
from .quotes import NOTHING, Amount, BudgetRefusal, Limit, Obstacle, Quote

_GRANT_LOCK = 0x77616B66
# A call that breaks off costs its whole reservation. Once such calls have used a twentieth of a day's limit, only a
# third of what is left of a fifth of the limit may be in flight, so that repeated crashes lose less each time.
THROTTLE_TIME = 900.0
_THROTTLE_FROM, _PRESUMED_CEILING, _SHARE_AT_RISK, _MIN_IN_FLIGHT = 0.05, 0.2, 1 / 3, 0.01
_THIS_SHARE = "day = :day AND scope = :scope AND node = :node"


class Share(NamedTuple):
    """The key of one row of the table `spend`."""

    day: str
    scope: str
    node: str


class Fit(NamedTuple):
    output: int
    """The output limit with which the call fits."""
    free: Amount
    """What is neither spent, reserved nor granted."""


class _Totals(NamedTuple):
    spent: Amount
    presumed: Amount
    in_flight: Amount
    taken: Amount
    """What is spent, in flight or granted."""
    paid_tokens: int
    throttled: bool


def secure(tx: Tx, share: Share, limit: Limit, quote: Quote, output: int) -> int | BudgetRefusal:
    """Make sure that the node's share covers the call, and return the call's output limit, lowered if need be."""
    limits = limit.for_call(quote)
    need, row = quote.cost(output), {**share._asdict(), "limits": f"{limits.tokens} {limits.nanos}"}
    if tx.value(
        f"""SELECT 1 FROM spend WHERE {_THIS_SHARE} AND limits = :limits
        AND granted_tokens - tokens - held_tokens >= :tokens AND granted_nanos - nanos - held_nanos >= :nanos
        AND NOT EXISTS (SELECT 1 FROM spend WHERE day = :day AND scope = :scope AND throttled_until > :now)
        {tx.for_update}""",
        **row,
        now=tx.now,
        tokens=need.tokens,
        nanos=need.nanos,
    ):
        return output
    fit = find_fit(tx, share, limit, quote, output)
    if isinstance(fit, BudgetRefusal):
        return fit
    need = quote.cost(fit.output)
    tx.execute(
        """INSERT INTO spend (day, scope, node, limits, granted_tokens, granted_nanos)
        VALUES (:day, :scope, :node, :limits, :tokens, :nanos) ON CONFLICT (day, scope, node) DO UPDATE
        SET limits = :limits, granted_tokens = spend.tokens + spend.held_tokens + excluded.granted_tokens,
        granted_nanos = spend.nanos + spend.held_nanos + excluded.granted_nanos""",
        **row,
        tokens=max(need.tokens, fit.free.tokens // 8),
        nanos=max(need.nanos, fit.free.nanos // 8),
    )
    return fit.output


def find_fit(tx: Tx, share: Share, limit: Limit, quote: Quote, output: int) -> Fit | BudgetRefusal:
    """Take back unused shares until the call fits. No other node takes that money before the transaction ends."""
    scope = share.scope
    if tx.postgres and not tx.value(f"SELECT pg_try_advisory_xact_lock({_GRANT_LOCK}, hashtext(:scope))", scope=scope):
        return BudgetRefusal(Obstacle.RESERVED, "tokens", scope)
    totals, limits = _withdraw(tx, share, "AND node = :node"), limit.for_call(quote)
    if limit.default_tokens and not quote.is_paid:
        limits = limits._replace(tokens=limits.tokens + totals.paid_tokens)
    if not quote.fits(output, _left(limits, totals.taken)):
        totals = _withdraw(tx, share, "")
    unspent, free = _left(limits, totals.spent), _left(limits, totals.taken)
    if unit := quote.shortfall(unspent):
        return BudgetRefusal(Obstacle.DAY_SPENT, unit, scope)
    output = min(output, quote.affordable_output(unspent))
    if not quote.fits(output, free) or _is_throttled(totals, limits, quote.cost(output)):
        return BudgetRefusal(Obstacle.RESERVED, "tokens", scope)
    return Fit(output, free)


def throttle_if_costly(tx: Tx, share: Share) -> None:
    """After a broken call, let fewer calls be in flight for a while if such calls have used much of the limit."""
    limits = tx.value(f"SELECT limits FROM spend WHERE {_THIS_SHARE}", **share._asdict())
    totals = zip(_totals(tx, share).presumed, map(int, limits.split()), strict=True) if limits else ()
    if any(presumed >= limit * _THROTTLE_FROM for presumed, limit in totals):
        sql = f"UPDATE spend SET throttled_until = :until WHERE {_THIS_SHARE}"
        tx.execute(sql, **share._asdict(), until=tx.now + THROTTLE_TIME)


def _withdraw(tx: Tx, share: Share, which: str) -> _Totals:
    tx.execute(
        f"""UPDATE spend SET granted_tokens = 0, granted_nanos = 0 WHERE day = :day AND scope = :scope
        AND node IN (SELECT node FROM spend WHERE day = :day AND scope = :scope {which} {tx.skip_locked})""",
        **share._asdict(),
    )
    return _totals(tx, share)


def _totals(tx: Tx, share: Share) -> _Totals:
    """Add up the day of the share's scope over all nodes. A prepaid call is in flight until its bill is overdue."""
    rows = tx.fetch_all(SpendRow, "SELECT * FROM spend WHERE day = :day AND scope = :scope", **share._asdict())
    settled = [row for row in rows if row.bill_due <= tx.now]
    prepaid = [(row.tokens, row.nanos) for row in rows if row.bill_due > tx.now]
    taken = [
        (max(row.granted_tokens, row.tokens + row.held_tokens), max(row.granted_nanos, row.nanos + row.held_nanos))
        for row in rows
    ]
    return _Totals(
        spent=_sum([(row.tokens, row.nanos) for row in settled]),
        presumed=_sum([(row.presumed_tokens, row.presumed_nanos) for row in settled]),
        in_flight=_sum([(row.held_tokens, row.held_nanos) for row in rows] + prepaid),
        taken=_sum(taken),
        paid_tokens=sum(row.paid_tokens for row in rows),
        throttled=any(row.throttled_until > tx.now for row in rows),
    )


def _sum(amounts: list[tuple[int, int]]) -> Amount:
    return Amount(*map(sum, zip(NOTHING, *amounts, strict=True)))


def _left(limits: Amount, used: Amount) -> Amount:
    return Amount(limits.tokens - used.tokens, limits.nanos - used.nanos)


def _is_throttled(totals: _Totals, limits: Amount, need: Amount) -> bool:
    """Whether one more call would put too much at risk. One call at a time may always go."""
    if not totals.in_flight.tokens:
        return False
    for limit, spent, presumed, in_flight, more in zip(
        limits, totals.spent, totals.presumed, totals.in_flight, need, strict=True
    ):
        # One outage can cost all that is in flight, so half of what is left of the day always stays out of reach.
        allowed = (limit - spent) / 2
        if totals.throttled:
            allowed = min(allowed, max((limit * _PRESUMED_CEILING - presumed) * _SHARE_AT_RISK, limit * _MIN_IN_FLIGHT))
        if more and in_flight + more > allowed:
            return True
    return False
