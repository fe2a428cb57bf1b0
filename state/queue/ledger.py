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
    scope: str = HOME


def day_of(moment: float, zone: tzinfo) -> date:
    """Return the day whose limits a moment counts against."""
    return datetime.fromtimestamp(moment, zone).date()


def allow(tx: Tx, run: RunRow, budget: Amount) -> None:
    """Let the run spend this much from now on."""
    sql = "UPDATE runs SET max_tokens = tokens + :tokens, max_nanos = nanos + :nanos WHERE number = :number"
    tx.execute(sql, number=run.number, tokens=budget.tokens, nanos=budget.nanos)


def reserve(tx: Tx, payers: Payers, quote: Quote) -> int | BudgetRefusal:
    """Hold the worst case of a call, and return the output limit that it was given."""
    output = quote.max_output
    for number in payers.runs:
        [(tokens, nanos, held_tokens, held_nanos)] = tx.rows(
            f"""SELECT max_tokens - tokens, max_nanos - nanos, held_tokens, held_nanos
            FROM runs WHERE number = :number {tx.for_update}""",
            number=number,
        )
        if unit := quote.shortfall(Amount(tokens, nanos)):
            return BudgetRefusal(Obstacle.RUN_SPENT, unit)
        free = Amount(tokens - held_tokens, nanos - held_nanos)
        if unit := quote.shortfall(free):
            return BudgetRefusal(Obstacle.RESERVED, unit)
        output = min(output, quote.affordable_output(free))
    for scope, limits in payers.daily.items():
        if unit := quote.shortfall(limits):
            return BudgetRefusal(Obstacle.EXCEEDS_ANY_DAY, unit, scope)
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


def settle(tx: Tx, run: RunRow, spent: Amount | None, *, input_tokens: int = 0, cached_tokens: int = 0) -> Amount:
    """Turn the run's reservation, if it has one, into what was spent. An unknown bill (None) costs all of it."""
    stored = tx.value("SELECT hold FROM runs WHERE number = :number", number=run.number)
    if stored is None:
        return _NOTHING
    reservation = Reservation.from_json(stored)
    spent = spent or reservation.amount
    released = Amount(-reservation.amount.tokens, -reservation.amount.nanos)
    _book(tx, reservation, released, spent, input_tokens=input_tokens, cached_tokens=cached_tokens)
    return spent


def _secure_share(tx: Tx, payers: Payers, scope: str, quote: Quote, output: int) -> int | BudgetRefusal:
    """Make sure that this node's share of a day covers the call, lowering its output limit if need be."""
    limits, need = payers.daily[scope], quote.cost(output)
    row = {"day": payers.day, "scope": scope, "node": payers.node, "limits": f"{limits.tokens} {limits.nanos}"}
    if tx.value(
        f"""SELECT 1 FROM spend WHERE day = :day AND scope = :scope AND node = :node AND limits = :limits
        AND granted_tokens - tokens - held_tokens >= :tokens AND granted_nanos - nanos - held_nanos >= :nanos
        {tx.for_update}""",
        **row,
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
    # Only spent money lowers the output limit. For money that other calls have reserved, this call waits.
    output = min(output, quote.affordable_output(unspent))
    if quote.shortfall(free) or quote.affordable_output(free) < output:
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
    shares = tx.fetch_all(SpendRow, "SELECT * FROM spend WHERE day = :day AND scope = :scope", **row)
    unspent = Amount(limits.tokens - sum(s.tokens for s in shares), limits.nanos - sum(s.nanos for s in shares))
    return unspent, Amount(
        limits.tokens - sum(max(s.granted_tokens, s.tokens + s.held_tokens) for s in shares),
        limits.nanos - sum(max(s.granted_nanos, s.nanos + s.held_nanos) for s in shares),
    )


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
