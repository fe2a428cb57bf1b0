"""Reserving and settling what model calls cost, against runs, agents' days and the home's day.

A day's limit is handed to nodes in shares, so that a reservation usually touches only its own node's rows.
"""

from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import NamedTuple

from ..common.text import decode, encode
from ..db.transaction import Row, Tx

HOME = ""
NANOS_PER_USD = 1_000_000_000
_GRANT_LOCK = 0x77616B66


class Amount(NamedTuple):
    tokens: int
    nanos: int


@dataclass(slots=True)
class Quote:
    """The worst case of one call. Its output limit may be lowered from `most` to `least`."""

    fixed: Amount
    nanos_per_output: int
    least: int
    most: int

    def cost(self, output: int) -> Amount:
        return Amount(self.fixed.tokens + output, self.fixed.nanos + output * self.nanos_per_output)

    def lacking(self, room: Amount) -> str | None:
        """Which limit keeps even the least from fitting."""
        need = self.cost(self.least)
        return "tokens" if need.tokens > room.tokens else "usd" if need.nanos > max(room.nanos, 0) else None

    def affordable(self, room: Amount) -> int:
        by_price = (room.nanos - self.fixed.nanos) // self.nanos_per_output if self.nanos_per_output else self.most
        return min(self.most, room.tokens - self.fixed.tokens, by_price)


@dataclass(slots=True)
class Payers:
    """Who pays for a run's calls."""

    runs: list[int]
    """The run and its ancestors."""
    day: str
    node: str
    daily: dict[str, Amount]
    """Limits by scope: the home, the agent and its ancestors' agents."""


class BudgetRefusal(NamedTuple):
    level: str
    """`run`: a run's limit. `never`: more than any day allows. `day`: today is spent. `held`: calls in flight."""
    limit: str
    scope: str = HOME


def day_of(moment: float, zone: tzinfo) -> date:
    """The day whose limits a moment counts against."""
    return datetime.fromtimestamp(moment, zone).date()


def reserve(tx: Tx, payers: Payers, quote: Quote) -> int | BudgetRefusal:
    """Hold the worst case of a call, and return the output limit that it was given."""
    output = quote.most
    for number in payers.runs:
        run = tx.first(
            f"""SELECT max_tokens - tokens AS tokens, max_nanos - nanos AS nanos, held_tokens, held_nanos
            FROM runs WHERE number = :number {tx.for_update}""",
            number=number,
        )
        assert run
        if limit := quote.lacking(Amount(run.tokens, run.nanos)):
            return BudgetRefusal("run", limit)
        free = Amount(run.tokens - run.held_tokens, run.nanos - run.held_nanos)
        if limit := quote.lacking(free):
            return BudgetRefusal("held", limit)
        output = min(output, quote.affordable(free))
    for scope, limits in payers.daily.items():
        if limit := quote.lacking(limits):
            return BudgetRefusal("never", limit, scope)
    for scope in payers.daily:
        allowed = _share(tx, payers, scope, quote, output)
        if isinstance(allowed, BudgetRefusal):
            return allowed
        output = allowed
    hold = {"runs": payers.runs, "day": payers.day, "node": payers.node, "scopes": list(payers.daily)}
    _book(tx, hold | {"amount": quote.cost(output)}, held=quote.cost(output), spent=Amount(0, 0))
    return output


def _share(tx: Tx, payers: Payers, scope: str, quote: Quote, output: int) -> int | BudgetRefusal:
    """Make sure that this node's share of a day covers the call, lowering its output limit if need be."""
    limits, need = payers.daily[scope], quote.cost(output)
    row = {"day": payers.day, "scope": scope, "node": payers.node, "limits": f"{limits.tokens} {limits.nanos}"}
    if tx.value(
        f"""SELECT 1 FROM spend WHERE day = :day AND scope = :scope AND node = :node AND limits = :limits
        AND granted_tokens - tokens - held_tokens >= :tokens AND granted_nanos - nanos - held_nanos >= :nanos
        {tx.for_update}""",
        **row,
        **need._asdict(),
    ):
        return output
    if tx.postgres and not tx.value(f"SELECT pg_try_advisory_xact_lock({_GRANT_LOCK}, hashtext(:scope))", scope=scope):
        return BudgetRefusal("held", "tokens", scope)
    tx.run(
        "INSERT INTO spend (day, scope, node, limits) VALUES (:day, :scope, :node, '') ON CONFLICT DO NOTHING", **row
    )
    unspent, free = _take_back(tx, row, limits, "AND node = :node")
    if quote.affordable(free) < output:
        unspent, free = _take_back(tx, row, limits, "")
    if limit := quote.lacking(unspent):
        return BudgetRefusal("day", limit, scope)
    # A reply is not cut short for room that is only reserved.
    output = min(output, quote.affordable(unspent))
    if quote.lacking(free) or quote.affordable(free) < output:
        return BudgetRefusal("held", "tokens", scope)
    need = quote.cost(output)
    tx.run(
        """UPDATE spend SET limits = :limits, granted_tokens = tokens + held_tokens + :tokens,
        granted_nanos = nanos + held_nanos + :nanos WHERE day = :day AND scope = :scope AND node = :node""",
        **row,
        tokens=max(need.tokens, free.tokens // 8),
        nanos=max(need.nanos, free.nanos // 8),
    )
    return output


def _take_back(tx: Tx, row: dict[str, str], limits: Amount, which: str) -> tuple[Amount, Amount]:
    """Withdraw unused shares. Returns what is not spent, and what of that is neither reserved nor granted."""
    tx.run(
        f"""UPDATE spend SET granted_tokens = 0, granted_nanos = 0 WHERE day = :day AND scope = :scope
        AND node IN (SELECT node FROM spend WHERE day = :day AND scope = :scope {which} {tx.skip_locked})""",
        **row,
    )
    shares = tx.rows("SELECT * FROM spend WHERE day = :day AND scope = :scope", **row)
    unspent = Amount(limits.tokens - sum(s.tokens for s in shares), limits.nanos - sum(s.nanos for s in shares))
    return unspent, Amount(
        limits.tokens - sum(max(s.granted_tokens, s.tokens + s.held_tokens) for s in shares),
        limits.nanos - sum(max(s.granted_nanos, s.nanos + s.held_nanos) for s in shares),
    )


def settle(tx: Tx, run: Row, spent: Amount | None, *, input_tokens: int = 0, cached_tokens: int = 0) -> Amount:
    """Turn the run's reservation, if any, into what was spent. An unknown bill (None) costs all of it."""
    stored = tx.value("SELECT hold FROM runs WHERE number = :number", number=run.number)
    if stored is None:
        return Amount(0, 0)
    hold = decode(stored)
    held = Amount(*hold.pop("amount"))
    spent = spent or held
    _book(tx, hold, Amount(-held.tokens, -held.nanos), spent, input_tokens, cached_tokens)
    return spent


def _book(tx: Tx, hold: dict, held: Amount, spent: Amount, input_tokens: int = 0, cached_tokens: int = 0) -> None:
    """Add to what is held and spent. A `hold` with an amount stays on the run as its open reservation."""
    change = {"held_tokens": held.tokens, "held_nanos": held.nanos, "tokens": spent.tokens, "nanos": spent.nanos}
    add = """held_tokens = held_tokens + :held_tokens, held_nanos = held_nanos + :held_nanos,
        tokens = tokens + :tokens, nanos = nanos + :nanos"""
    own, *ancestors = hold["runs"]
    tx.run(
        f"""UPDATE runs SET {add}, hold = :hold, input_tokens = input_tokens + :input,
        cached_tokens = cached_tokens + :cached WHERE number = :number""",
        **change,
        number=own,
        hold=encode(hold) if "amount" in hold else None,
        input=input_tokens,
        cached=cached_tokens,
    )
    for number in ancestors:
        tx.run(f"UPDATE runs SET {add} WHERE number = :number", **change, number=number)
    home, agent, *callers = hold["scopes"]
    change |= {"day": hold["day"], "node": hold["node"]}
    account = "WHERE day = :day AND node = :node"
    tx.run(f"UPDATE spend SET {add} {account} AND scope IN (:home, :agent)", **change, home=home, agent=agent)
    for caller in callers:
        tx.run(
            f"""UPDATE spend SET {add}, delegated_tokens = delegated_tokens + :tokens,
            delegated_nanos = delegated_nanos + :nanos {account} AND scope = :caller""",
            **change,
            caller=caller,
        )


def allow(tx: Tx, run: Row, budget: Amount) -> None:
    """Let the run spend this much from now on."""
    sql = "UPDATE runs SET max_tokens = tokens + :tokens, max_nanos = nanos + :nanos WHERE number = :number"
    tx.run(sql, number=run.number, **budget._asdict())
