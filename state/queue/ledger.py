"""Reserving and settling what model calls cost, against runs, agents' days and the home's day.

A day's limit is handed to nodes in shares, so that a reservation usually touches only its own node's rows.
"""

from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from enum import Enum, auto
from typing import Annotated, Literal, NamedTuple

from ..db.transaction import Tx
from ..rows import RunRow, SpendRow
from ..stored import Stored, key

HOME = ""
"""The scope of the home's own daily limits. An agent's scope is its name."""
NANOS_PER_USD = 1_000_000_000
_GRANT_LOCK = 0x77616B66
# A call that breaks off costs its whole reservation. Once such calls have used a twentieth of a day's limit, only half
# of what is left of a quarter of the limit may be in flight, so that repeated crashes and outages lose less each time.
THROTTLE_TIME = 900.0
_THROTTLE_FROM, _PRESUMED_CEILING, _MIN_IN_FLIGHT = 0.05, 0.25, 0.02

Unit = Literal["tokens", "usd"]


class Amount(NamedTuple):
    tokens: int
    nanos: int


_NOTHING = Amount(0, 0)


@dataclass(slots=True)
class Quote:
    """The worst case of one call. Its output limit may be lowered from `max_output` to `min_output`."""

    fixed: Amount
    nanos_per_output: int
    min_output: int
    max_output: int

    def cost(self, output: int) -> Amount:
        return Amount(self.fixed.tokens + output, self.fixed.nanos + output * self.nanos_per_output)

    def shortfall(self, available: Amount) -> Unit | None:
        """Return the unit in which even the smallest form of the call costs more than is available."""
        need = self.cost(self.min_output)
        return "tokens" if need.tokens > available.tokens else "usd" if need.nanos > max(available.nanos, 0) else None

    def fits(self, output: int, available: Amount) -> bool:
        return not self.shortfall(available) and self.affordable_output(available) >= output

    def affordable_output(self, available: Amount) -> int:
        output = min(self.max_output, available.tokens - self.fixed.tokens)
        if self.nanos_per_output:
            return min(output, (available.nanos - self.fixed.nanos) // self.nanos_per_output)
        return output


@dataclass(slots=True)
class Payers:
    """The runs and the daily limits that a run's calls count against."""

    runs: list[int]
    """The numbers of the run and of its ancestors."""
    day: str
    node: str
    daily: dict[str, Amount]
    """The limits by scope, in this order: the home, the agent, its ancestors' agents."""


class Reservation(Stored):
    """What is held for a model call in flight, and against which `Payers`."""

    runs: Annotated[list[int], key("runs")]
    day: Annotated[str, key("day")]
    node: Annotated[str, key("node")]
    scopes: Annotated[list[str], key("scopes")]
    amount: Annotated[Amount, key("amount")]


class Obstacle(Enum):
    RUN_SPENT = auto()
    """The budget of the run or of an ancestor cannot pay for the call."""
    EXCEEDS_ANY_DAY = auto()
    DAY_SPENT = auto()
    RESERVED = auto()
    """The call fits only once other calls in flight have been billed."""


class BudgetRefusal(NamedTuple):
    obstacle: Obstacle
    unit: Unit
    scope: str | None = None
    """The scope of the daily limit in the way, or None for the budget of a run."""


class Bill(NamedTuple):
    """What a model call cost. An `amount` of None is unknown, so all that was reserved is presumed to be spent."""

    amount: Amount | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    interrupted: bool = False


def day_of(moment: float, zone: tzinfo) -> date:
    """Return the day whose limits a moment counts against."""
    return datetime.fromtimestamp(moment, zone).date()


def change_allowance(tx: Tx, run: RunRow, old: Amount, new: Amount) -> None:
    """Replace the run's budget. What it has spent under the old one still counts."""
    sql = "UPDATE runs SET max_tokens = max_tokens + :tokens, max_nanos = max_nanos + :nanos WHERE number = :number"
    tx.execute(sql, number=run.number, tokens=new.tokens - old.tokens, nanos=new.nanos - old.nanos)


def allow(tx: Tx, run: RunRow, budget: Amount) -> None:
    """Let the run spend this much from now on."""
    sql = "UPDATE runs SET max_tokens = tokens + :tokens, max_nanos = nanos + :nanos WHERE number = :number"
    tx.execute(sql, number=run.number, tokens=budget.tokens, nanos=budget.nanos)


def reserve(tx: Tx, payers: Payers, quote: Quote) -> int | BudgetRefusal:
    """Hold the worst case of a call, and return the output limit that it was given."""
    # Only spent money lowers the output limit. For money that other calls have reserved, this call waits.
    output, free = quote.max_output, []
    for number in payers.runs:
        [(tokens, nanos, held_tokens, held_nanos)] = tx.rows(
            f"""SELECT max_tokens - tokens, max_nanos - nanos, held_tokens, held_nanos
            FROM runs WHERE number = :number {tx.for_update}""",
            number=number,
        )
        if unit := quote.shortfall(Amount(tokens, nanos)):
            return BudgetRefusal(Obstacle.RUN_SPENT, unit)
        output = min(output, quote.affordable_output(Amount(tokens, nanos)))
        free.append(Amount(tokens - held_tokens, nanos - held_nanos))
    for scope, limits in payers.daily.items():
        if unit := quote.shortfall(limits):
            return BudgetRefusal(Obstacle.EXCEEDS_ANY_DAY, unit, scope)
    if not all(quote.fits(output, amount) for amount in free):
        return BudgetRefusal(Obstacle.RESERVED, "tokens")
    for scope in payers.daily:
        allowed = _secure_share(tx, payers, scope, quote, output)
        if isinstance(allowed, BudgetRefusal):
            return allowed
        output = allowed
    reservation = Reservation(
        runs=payers.runs, day=payers.day, node=payers.node, scopes=list(payers.daily), amount=quote.cost(output)
    )
    _book(tx, reservation, reservation.amount, _NOTHING, hold=reservation.to_json())
    return output


def settle(tx: Tx, run: RunRow, bill: Bill) -> Amount:
    """Turn the run's reservation, if it has one, into what was spent, and return that."""
    stored = tx.value("SELECT hold FROM runs WHERE number = :number", number=run.number)
    if stored is None:
        return _NOTHING
    reservation = Reservation.from_json(stored)
    spent = bill.amount or reservation.amount
    released = Amount(-reservation.amount.tokens, -reservation.amount.nanos)
    _book(tx, reservation, released, spent, input_tokens=bill.input_tokens, cached_tokens=bill.cached_tokens)
    if bill.amount is None:
        _book_as_presumed(tx, reservation, interrupted=bill.interrupted)
    return spent


def _secure_share(tx: Tx, payers: Payers, scope: str, quote: Quote, output: int) -> int | BudgetRefusal:
    """Make sure that this node's share of a day covers the call, lowering its output limit if need be."""
    limits, need = payers.daily[scope], quote.cost(output)
    row = {"day": payers.day, "scope": scope, "node": payers.node, "limits": f"{limits.tokens} {limits.nanos}"}
    if tx.value(
        f"""SELECT 1 FROM spend WHERE day = :day AND scope = :scope AND node = :node AND limits = :limits
        AND granted_tokens - tokens - held_tokens >= :tokens AND granted_nanos - nanos - held_nanos >= :nanos
        AND NOT EXISTS (SELECT 1 FROM spend WHERE day = :day AND scope = :scope AND throttled_until > :now)
        {tx.for_update}""",
        **row,
        now=tx.now,
        tokens=need.tokens,
        nanos=need.nanos,
    ):
        return output
    if tx.postgres and not tx.value(f"SELECT pg_try_advisory_xact_lock({_GRANT_LOCK}, hashtext(:scope))", scope=scope):
        return BudgetRefusal(Obstacle.RESERVED, "tokens", scope)
    tx.execute(
        "INSERT INTO spend (day, scope, node, limits) VALUES (:day, :scope, :node, '') ON CONFLICT DO NOTHING", **row
    )
    unspent, free = _withdraw_shares(tx, row, limits, "AND node = :node")
    if quote.affordable_output(free) < output:
        unspent, free = _withdraw_shares(tx, row, limits, "")
    if unit := quote.shortfall(unspent):
        return BudgetRefusal(Obstacle.DAY_SPENT, unit, scope)
    output = min(output, quote.affordable_output(unspent))
    if not quote.fits(output, free) or _is_throttled(tx, _shares(tx, payers.day, scope), limits, quote.cost(output)):
        return BudgetRefusal(Obstacle.RESERVED, "tokens", scope)
    need = quote.cost(output)
    tx.execute(
        """UPDATE spend SET limits = :limits, granted_tokens = tokens + held_tokens + :tokens,
        granted_nanos = nanos + held_nanos + :nanos WHERE day = :day AND scope = :scope AND node = :node""",
        **row,
        tokens=max(need.tokens, free.tokens // 8),
        nanos=max(need.nanos, free.nanos // 8),
    )
    return output


def _withdraw_shares(tx: Tx, row: dict[str, str], limits: Amount, which: str) -> tuple[Amount, Amount]:
    """Take back unused shares. Return what is not spent, and the part of it that is neither reserved nor granted."""
    tx.execute(
        f"""UPDATE spend SET granted_tokens = 0, granted_nanos = 0 WHERE day = :day AND scope = :scope
        AND node IN (SELECT node FROM spend WHERE day = :day AND scope = :scope {which} {tx.skip_locked})""",
        **row,
    )
    shares = _shares(tx, row["day"], row["scope"])
    unspent = Amount(limits.tokens - sum(s.tokens for s in shares), limits.nanos - sum(s.nanos for s in shares))
    return unspent, Amount(
        limits.tokens - sum(max(s.granted_tokens, s.tokens + s.held_tokens) for s in shares),
        limits.nanos - sum(max(s.granted_nanos, s.nanos + s.held_nanos) for s in shares),
    )


def _shares(tx: Tx, day: str, scope: str) -> list[SpendRow]:
    return tx.fetch_all(SpendRow, "SELECT * FROM spend WHERE day = :day AND scope = :scope", day=day, scope=scope)


def _presumed(shares: list[SpendRow]) -> Amount:
    return Amount(sum(share.presumed_tokens for share in shares), sum(share.presumed_nanos for share in shares))


def _is_throttled(tx: Tx, shares: list[SpendRow], limits: Amount, need: Amount) -> bool:
    """Whether one more call would put too much at risk. One call at a time may always go."""
    held = Amount(sum(share.held_tokens for share in shares), sum(share.held_nanos for share in shares))
    if not held.tokens or all(share.throttled_until <= tx.now for share in shares):
        return False
    return any(
        in_flight + more > max((limit * _PRESUMED_CEILING - presumed) / 2, limit * _MIN_IN_FLIGHT)
        for limit, presumed, in_flight, more in zip(limits, _presumed(shares), held, need, strict=True)
    )


def _book_as_presumed(tx: Tx, reservation: Reservation, *, interrupted: bool) -> None:
    for scope in reservation.scopes:
        account = {"day": reservation.day, "scope": scope, "node": reservation.node}
        where = "WHERE day = :day AND scope = :scope AND node = :node"
        limits = tx.value(
            f"""UPDATE spend SET presumed_tokens = presumed_tokens + :tokens, presumed_nanos = presumed_nanos + :nanos
            {where} RETURNING limits""",
            **account,
            **reservation.amount._asdict(),
        )
        if not (interrupted and limits):
            continue
        totals = zip(_presumed(_shares(tx, reservation.day, scope)), map(int, limits.split()), strict=True)
        if any(presumed >= limit * _THROTTLE_FROM for presumed, limit in totals):
            tx.execute(f"UPDATE spend SET throttled_until = :until {where}", **account, until=tx.now + THROTTLE_TIME)


def _book(
    tx: Tx,
    reservation: Reservation,
    held: Amount,
    spent: Amount,
    *,
    hold: str | None = None,
    input_tokens: int = 0,
    cached_tokens: int = 0,
) -> None:
    """Add to what each payer holds and has spent. `hold` becomes the run's open reservation."""
    change = {"held_tokens": held.tokens, "held_nanos": held.nanos, "tokens": spent.tokens, "nanos": spent.nanos}
    add = """held_tokens = held_tokens + :held_tokens, held_nanos = held_nanos + :held_nanos,
        tokens = tokens + :tokens, nanos = nanos + :nanos"""
    own, *ancestors = reservation.runs
    tx.execute(
        f"""UPDATE runs SET {add}, hold = :hold, input_tokens = input_tokens + :input,
        cached_tokens = cached_tokens + :cached WHERE number = :number""",
        **change,
        number=own,
        hold=hold,
        input=input_tokens,
        cached=cached_tokens,
    )
    for number in ancestors:
        tx.execute(f"UPDATE runs SET {add} WHERE number = :number", **change, number=number)
    home, agent, *callers = reservation.scopes
    change |= {"day": reservation.day, "node": reservation.node}
    account = "WHERE day = :day AND node = :node"
    tx.execute(f"UPDATE spend SET {add} {account} AND scope IN (:home, :agent)", **change, home=home, agent=agent)
    for caller in callers:
        tx.execute(
            f"""UPDATE spend SET {add}, delegated_tokens = delegated_tokens + :tokens,
            delegated_nanos = delegated_nanos + :nanos {account} AND scope = :caller""",
            **change,
            caller=caller,
        )
