"""Holds the database against what the senders, the model server and the ledger of effects saw."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from wakeful.state.common.text import decode
from wakeful.state.db.transaction import Tx
from wakeful.state.rows import RunRow

from .world import CAP, TAG, World

CHECKS = (
    "events lost",
    "events doubled",
    "slots lost or fired twice",
    "runs with a wrong ending",
    "unsafe effects repeated",
    "effects lost",
    "effects without approval",
    "idempotency keys changed",
    "notes lost or written twice",
    "recorded model calls bought again",
    "unpaired tool calls",
    "threads out of order",
    "budgets passed",
    "notifications lost or doubled",
    "integrity faults",
)
Findings = Iterator[tuple[str, object]]


class Audit:
    def __init__(self, tx: Tx, world: World) -> None:
        self._tx, self._world = tx, world
        self.runs = {run.id: run for run in tx.rows("SELECT * FROM runs ORDER BY number")}
        self.events = tx.rows("SELECT * FROM events ORDER BY number")
        self._jobs = {e.run_id: decode(e.data)["body"] if e.kind == "subagent" else e.id for e in self.events}
        self._journals: defaultdict[int, list[tuple[str, dict]]] = defaultdict(list)
        for entry in tx.rows("SELECT * FROM journal ORDER BY run, position"):
            body = decode(entry.body)
            self._journals[entry.run].append((entry.kind, body | {"text": body.get("text", "")[:100]}))
        self._done_orders = [run for run in self.runs.values() if (run.agent, run.status) == ("orders", "done")]
        self.findings: dict[str, list[object]] = {check: [] for check in CHECKS}
        parts = self._events, self._slots, self._endings, self._effects, self._notes, self._sales, self._order
        for part in (*parts, self._budgets, self._notices, self._integrity):
            for check, case in part():
                self.findings[check].append(case)

    def count(self, kind: str, field: str | None = None) -> int:
        """Journal entries of a kind, or only those that have the field."""
        return sum(k == kind and (not field or field in body) for k, body in itertools.chain(*self._journals.values()))

    def _entries(self, run: RunRow, *kinds: str) -> list[dict]:
        return [body for kind, body in self._journals[run.number] if kind in kinds]

    def _recorded(self, run: RunRow) -> list[int]:
        return [int(TAG.findall(body["text"])[0][2]) for body in self._entries(run, "reply", "summary")]

    def _events(self) -> Findings:
        world, stored = self._world, defaultdict(list)
        for event in self.events:
            body = decode(event.data).get("body")
            if event.run_id in self.runs and event.kind in ("webhook", "after"):
                stored[body.get("key") or body["run_id"]].append(event.id)
            elif event.run_id in self.runs and event.kind in ("watch", "subagent"):
                stored[body or bytes(event.content).decode()].append(event.id)
        delegated = [f"{self._jobs[run.id]}x" for run in self._done_orders]
        owed = [*world.dropped, *delegated, *(run.id for run in self._done_orders)]
        yield from (("events lost", key) for key in owed if not stored[key])
        yield from (("events lost", key) for key, event in world.acknowledged.items() if event not in stored[key])
        yield from (("events doubled", key) for key, events in stored.items() if len(events) > 1)

    def _slots(self) -> Findings:
        for kind, period in (("every", 2), ("cron", 60)):
            slots = sorted((float(event.key), event.fate) for event in self.events if event.kind == kind)
            for (before, _), (slot, fate) in itertools.pairwise(slots):
                if abs(slot - before - period) > 0.01 or fate != "accepted":
                    yield "slots lost or fired twice", (kind, slot, fate)

    def _endings(self) -> Findings:
        for run in self.runs.values():
            ending = run.status, run.reason
            if not (
                (run.status, run.result) == ("done", f"did {self._jobs[run.id]}")
                or (run.agent, *ending) == ("capped", "waiting", "budget")
                or (run.agent == "clock" and run.ended_at is None)
                # A sub-agent's run cannot be resumed; its parent is told.
                or (run.parent and ending == ("failed", "interrupted"))
                # The owner found the effect in the ledger, and would not have it again.
                or (ending == ("failed", "then") and "not run again" in run.detail)
            ):
                yield "runs with a wrong ending", (run.id, run.agent, *ending, run.detail)

    def _effects(self) -> Findings:
        effects = self._world.effects()
        keys = Counter(effect[1] for effect in effects if effect[0] == "put")
        yield from (("idempotency keys changed", job) for job, count in keys.items() if count > 1)
        for effect, count in effects.items():
            if effect[0] != "put" and count > 1:
                yield "unsafe effects repeated", effect
            if effect[0] == "refund" and count > self._world.approved[effect]:
                yield "effects without approval", effect
        for run in self.runs.values():
            job = self._jobs[run.id]
            if run.status == "done" or run.reason == "then":
                owed = [("pay", job), *([("refund", job), ("then", run.id)] * (run.agent == "orders"))]
                yield from (("effects lost", effect) for effect in owed if not effects[effect])
                if run.agent == "orders" and not keys[job]:
                    yield "effects lost", ("put", job)

    def _notes(self) -> Findings:
        written = Counter(self._tx.rows("SELECT run_id, key FROM revisions"))
        notes = {note.title for note in self._tx.rows("SELECT title FROM passages")}
        for run in self._done_orders:
            job = self._jobs[run.id]
            if job not in notes or written[run.id, job] != 1 or written[run.id, "last"] > 1:
                yield "notes lost or written twice", job

    def _sales(self) -> Findings:
        """No step is on record twice, and every reply that is not on record was cut off on its way."""
        sales = self._world.sales
        bought = Counter(sale.job for sale in sales)
        for run in self.runs.values():
            turns = [sales[number].turn for number in self._recorded(run)]
            cut_off = sum("tokens" in body and body["tokens"] > 0 for body in self._entries(run, "cut", "fault"))
            in_flight = run.hold is not None or run.reason == "interrupted"
            if len(set(turns)) < len(turns) or bought[self._jobs[run.id]] > len(turns) + cut_off + in_flight:
                yield "recorded model calls bought again", run.id
            asked = sum(len(body["calls"]) for body in self._entries(run, "reply"))
            if run.status == "done" and asked != len(self._entries(run, "result")):
                yield "unpaired tool calls", run.id
        yield from (("unpaired tool calls", refusal) for refusal in self._world.model.refusals)

    def _order(self) -> Findings:
        """A thread's steps were bought in the order of its deliveries. A resumed run has left its place."""
        sent = {event: int(key.partition("-")[2]) for key, event in self._world.acknowledged.items()}
        lines = defaultdict(list)
        for run in self.runs.values():
            if run.agent == "orders" and not self._entries(run, "resumed"):
                lines[run.thread] += [(sale, sent[self._jobs[run.id]]) for sale in self._recorded(run)]
        for thread, line in lines.items():
            if any(later < earlier for (_, earlier), (_, later) in itertools.pairwise(sorted(line))):
                yield "threads out of order", thread

    def _budgets(self) -> Findings:
        billed = self._world.billed
        days = self._tx.value("SELECT COUNT(DISTINCT day) FROM spend")
        if billed["capped"] > CAP * days:
            yield "budgets passed", billed["capped"]
        for agent, tokens in billed.items():
            sql = "SELECT SUM(tokens + held_tokens - delegated_tokens) FROM spend WHERE scope = :agent"
            if tokens > self._tx.value(sql, agent=agent):
                yield "budgets passed", f"{agent} was billed more than it booked"

    def _notices(self) -> Findings:
        for run in self._done_orders:
            if len(self._world.notices[run.id, "done"]) != 1:
                yield "notifications lost or doubled", run.id

    def _integrity(self) -> Findings:
        tx = self._tx
        if not tx.postgres and (verdict := tx.value("PRAGMA integrity_check")) != "ok":
            yield "integrity faults", verdict
        for run in self.runs.values():
            if run.length != len(self._journals[run.number]) or (run.ended_at and (run.held_tokens or run.open)):
                yield "integrity faults", run.id
        held = sum(decode(run.hold)["amount"][0] for run in self.runs.values() if run.hold)
        if held != tx.value("SELECT SUM(held_tokens) FROM spend WHERE scope = ''"):
            yield "integrity faults", "the day's reservations are not those of its runs"
