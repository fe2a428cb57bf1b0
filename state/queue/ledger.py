"""Reserving and settling what model calls cost, against runs, agents' days and the home's day."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from typing import Annotated, NamedTuple

from ..db.transaction import Tx
from ..rows import RunRow
from ..stored import Stored, key
from . import shares
from .quotes import NOTHING, Amount, BudgetRefusal, Limit, Obstacle, Quote
from .shares import Share

HOME = ""
"""The scope of the home's own daily limits. An agent's scope is its name."""
NANOS_PER_USD = 1_000_000_000


@dataclass(slots=True)
class Payers:
    """The runs and the daily limits that a run's calls count against."""

    runs: list[int]
    """The numbers of the run and of its ancestors."""
    day: str
    node: str
    daily: dict[str, Limit]
    """The limits by scope, in this order: the home, the agent, its ancestors' agents."""


class Reservation(Stored):
    """What is held for a model call in flight, and against which `Payers`."""

    runs: Annotated[list[int], key("runs")]
    day: Annotated[str, key("day")]
    node: Annotated[str, key("node")]
    scopes: Annotated[list[str], key("scopes")]
    amount: Annotated[Amount, key("amount")]


class Bill(NamedTuple):
    """What a model call cost. An `amount` of None is unknown, so all that was reserved is presumed to be spent."""

    amount: Amount | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    interrupted: bool = False


def day_of(moment: float, zone: tzinfo) -> date:
    """Return the day whose limits a moment counts against."""
    return datetime.fromtimestamp(moment, zone).date()


def next_midnight(moment: float, zone: tzinfo) -> float:
    return datetime.combine(day_of(moment, zone) + timedelta(days=1), datetime.min.time(), zone).timestamp()


def change_allowance(tx: Tx, run: RunRow, old: Limit, new: Limit) -> None:
    """Replace the run's budget. What it has spent under the old one still counts."""
    tx.execute(
        """UPDATE runs SET max_tokens = max_tokens + :tokens, max_nanos = max_nanos + :nanos,
        default_tokens = :default_tokens WHERE number = :number""",
        number=run.number,
        tokens=new.tokens - old.tokens,
        nanos=new.nanos - old.nanos,
        default_tokens=new.default_tokens,
    )


def allow(tx: Tx, run: RunRow, budget: Limit) -> None:
    """Let the run spend this much from now on."""
    tx.execute(
        """UPDATE runs SET max_tokens = tokens + :tokens, max_nanos = nanos + :nanos, default_tokens = :default_tokens
        WHERE number = :number""",
        number=run.number,
        **budget._asdict(),
    )


def reserve(tx: Tx, payers: Payers, quote: Quote) -> int | BudgetRefusal:
    """Hold the worst case of a call, and return the output limit that it was given."""
    # Only spent money lowers the output limit. For money that other calls have reserved, this call waits.
    output, free = quote.max_output, []
    for number in payers.runs:
        [(agent, tokens, nanos, default_tokens, held_tokens, held_nanos)] = tx.rows(
            f"""SELECT agent, max_tokens - tokens, max_nanos - nanos, default_tokens, held_tokens, held_nanos
            FROM runs WHERE number = :number {tx.for_update}""",
            number=number,
        )
        left = Limit(tokens, nanos, default_tokens).for_call(quote)
        if unit := quote.shortfall(left):
            return BudgetRefusal(Obstacle.RUN_SPENT, unit, spender=(agent, left))
        output = min(output, quote.affordable_output(left))
        free.append(Amount(left.tokens - held_tokens, left.nanos - held_nanos))
    for scope, limit in payers.daily.items():
        if unit := quote.shortfall(limit.for_call(quote)):
            return BudgetRefusal(Obstacle.EXCEEDS_ANY_DAY, unit, scope)
    if not all(quote.fits(output, amount) for amount in free):
        return BudgetRefusal(Obstacle.RESERVED, "tokens")
    for scope, limit in payers.daily.items():
        allowed = shares.secure(tx, Share(payers.day, scope, payers.node), limit, quote, output)
        if isinstance(allowed, BudgetRefusal):
            return allowed
        output = allowed
    reservation = Reservation(
        runs=payers.runs, day=payers.day, node=payers.node, scopes=list(payers.daily), amount=quote.cost(output)
    )
    _book(tx, reservation, reservation.amount, Bill(NOTHING), hold=reservation.to_json())
    return output


def settle(tx: Tx, run: RunRow, bill: Bill) -> Amount:
    """Turn the run's reservation, if it has one, into what was spent, and return that."""
    stored = tx.value("SELECT hold FROM runs WHERE number = :number", number=run.number)
    if stored is None:
        return NOTHING
    reservation = Reservation.from_json(stored)
    released = Amount(-reservation.amount.tokens, -reservation.amount.nanos)
    _book(tx, reservation, released, bill)
    if bill.amount is None and bill.interrupted:
        for scope in reservation.scopes:
            shares.throttle_if_costly(tx, Share(reservation.day, scope, reservation.node))
    return bill.amount or reservation.amount


def _book(tx: Tx, reservation: Reservation, held: Amount, bill: Bill, *, hold: str | None = None) -> None:
    """Add to what each payer holds and has spent. `hold` becomes the run's open reservation."""
    spent, presumed = (bill.amount, NOTHING) if bill.amount else (reservation.amount, reservation.amount)
    change = {"held_tokens": held.tokens, "held_nanos": held.nanos, "tokens": spent.tokens, "nanos": spent.nanos}
    change |= {"presumed_tokens": presumed.tokens, "presumed_nanos": presumed.nanos}
    add = """held_tokens = held_tokens + :held_tokens, held_nanos = held_nanos + :held_nanos,
        tokens = tokens + :tokens, nanos = nanos + :nanos,
        presumed_tokens = presumed_tokens + :presumed_tokens, presumed_nanos = presumed_nanos + :presumed_nanos"""
    change["paid_tokens"] = spent.tokens if reservation.amount.nanos else 0
    add_to_run = f"{add}, max_tokens = max_tokens + CASE WHEN default_tokens THEN :paid_tokens ELSE 0 END"
    add_to_day = f"{add}, paid_tokens = paid_tokens + :paid_tokens"
    own, *ancestors = reservation.runs
    tx.execute(
        f"""UPDATE runs SET {add_to_run}, hold = :hold, input_tokens = input_tokens + :input,
        cached_tokens = cached_tokens + :cached WHERE number = :number""",
        **change,
        number=own,
        hold=hold,
        input=bill.input_tokens,
        cached=bill.cached_tokens,
    )
    for number in ancestors:
        tx.execute(f"UPDATE runs SET {add_to_run} WHERE number = :number", **change, number=number)
    home, agent, *callers = reservation.scopes
    change |= {"day": reservation.day, "node": reservation.node}
    account = "WHERE day = :day AND node = :node"
    tx.execute(
        f"UPDATE spend SET {add_to_day} {account} AND scope IN (:home, :agent)", **change, home=home, agent=agent
    )
    for caller in callers:
        tx.execute(
            f"""UPDATE spend SET {add_to_day}, delegated_tokens = delegated_tokens + :tokens,
            delegated_nanos = delegated_nanos + :nanos,
            delegated_presumed_tokens = delegated_presumed_tokens + :presumed_tokens,
            delegated_presumed_nanos = delegated_presumed_nanos + :presumed_nanos {account} AND scope = :caller""",
            **change,
            caller=caller,
        )
