"""Holds the database against what the senders, the model server and the ledger of effects saw."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime

from wakeful.state.common.text import decode
from wakeful.state.db.transaction import Tx
from wakeful.state.rows import RunRow

from .agents import role_of
from .load import capped_spend
from .provider import TAG
from .timing import excess_calls, gaps, is_explained
from .world import CAP, TICK, Span, World

CHECKS = (
    "events lost",
    "events doubled",
    "slots lost or fired twice",
    "files or ticks paid twice",
    "schedules fallen silent",
    "runs stranded",
    "runs with a wrong ending",
    "unsafe effects repeated",
    "effects lost",
    "effects without approval",
    "approvals of unread calls",
    "idempotency keys changed",
    "notes lost or written twice",
    "recorded model calls bought again",
    "unpaired tool calls",
    "threads out of order",
    "budgets passed",
    "calls booked in an outage",
    "notifications lost or doubled",
    "integrity faults",
)
_PERIODS = {"every": TICK, "cron": 60}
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
            self._journals[entry.run].append(
                (entry.kind, body | {"text": body.get("text", "")[:100], "position": entry.position})
            )
        self._done_orders = [
            run for run in self.runs.values() if (role_of(run.agent), run.status) == ("orders", "done")
        ]
        self._effects = world.effects()
        self.findings: dict[str, list[object]] = {check: [] for check in CHECKS}
        triggers = self._events, self._slots, self._payments, self._silences
        work = self._endings, self._ledger, self._approvals, self._notes, self._sales, self._order
        for part in (*triggers, *work, self._budgets, self._outages, self._notices, self._integrity):
            for check, case in part():
                self.findings[check].append(case)

    def count(self, kind: str, field: str | None = None) -> int:
        """Count the journal entries of a kind, or only those that have the field."""
        return sum(k == kind and (not field or field in body) for k, body in itertools.chain(*self._journals.values()))

    def _entries(self, run: RunRow, *kinds: str) -> list[dict]:
        return [body for kind, body in self._journals[run.number] if kind in kinds]

    def _booked(self, run: RunRow, kind: str) -> int:
        """Count the run's entries of a kind that were charged for."""
        return sum(body.get("tokens", 0) > 0 for body in self._entries(run, kind))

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
        delegated = [f"{self._jobs[run.id]}x" for run in self._done_orders if not self._lacked_helper(run)]
        owed = [*world.dropped, *delegated, *(run.id for run in self._done_orders)]
        yield from (("events lost", key) for key in owed if not stored[key])
        yield from (("events lost", key) for key, event in world.acknowledged.items() if event not in stored[key])
        yield from (("events doubled", key) for key, events in stored.items() if len(events) > 1)
        for agent, at in world.turned_away:
            if not any(absence.start <= at <= absence.end + world.lag for absence in world.absences[agent]):
                yield "events lost", f"{agent} had no webhook at {at}"

    def _lacked_helper(self, run: RunRow) -> bool:
        """Whether the order was refused its sub-agent, and the owner had taken that away while it ran."""
        world, job = self._world, self._jobs[run.id]
        if not (refused_at := world.provider.undelegated.get(job)):
            return False
        began = next(sale.at for sale in world.provider.sales if sale.job == job)
        return any(span.start <= refused_at and began <= span.end + world.lag for span in world.absences["helper"])

    def _is_real_time(self, tick: float) -> bool:
        """Whether the tick lies in the time of the test, and not where only a stepped clock has been."""
        ticking = self._world.ticking
        return not ticking or ticking.start - self._world.lag <= tick <= ticking.end + self._world.lag

    def _slots(self) -> Findings:
        """Ticks follow each other at their period, unless the schedule was out or the clock was stepped."""
        world = self._world
        causes = [*world.absences["clock"], *world.clock_steps]
        for kind, period in _PERIODS.items():
            ticks = [(float(event.key), event.fate) for event in self.events if event.kind == kind and event.key]
            ticks = [(tick, fate) for tick, fate in ticks if self._is_real_time(tick)]
            times = [tick for tick, _ in ticks]
            for gap in gaps(times):
                if gap.end - gap.start < period - 0.01:
                    yield "slots lost or fired twice", (kind, gap.start, gap.end)
            # A clock that returns from the past fills old gaps in another rhythm. Those ticks excuse no gap.
            for gap in gaps(list(set(itertools.accumulate(times, max)))):
                if gap.end - gap.start > period + 0.01 and not is_explained(gap, causes, period + world.lag):
                    yield "slots lost or fired twice", (kind, gap.start, gap.end)
            for tick, fate in ticks:
                if fate != "accepted" and not is_explained(Span(tick, tick), world.clock_steps, 1):
                    yield "slots lost or fired twice", (kind, tick, fate)

    def _payments(self) -> Findings:
        """The model's record says what each job was about, and the ledger says which jobs were paid."""
        paid = Counter(subject for job, subject in self._world.provider.subjects.items() if self._effects["pay", job])
        for subject, count in paid.items():
            yield from [("files or ticks paid twice", subject)] * (count - 1)
        ticks = [datetime.fromisoformat(at).timestamp() for kind, at in paid if kind == "every"]
        for gap in gaps(list(filter(self._is_real_time, ticks))):
            if gap.end - gap.start < TICK:
                yield "files or ticks paid twice", ("every", gap.start, gap.end)
        yield from (("effects lost", path) for path in self._world.dropped if not paid["watch", path])

    def _silences(self) -> Findings:
        world = self._world
        if not (ticking := world.ticking):
            return
        causes, longest = [*world.absences["clock"], *world.clock_steps], TICK + world.lag
        for gap in gaps([ticking.start, *(at for at in world.ticks_seen if at < ticking.end), ticking.end]):
            if gap.end - gap.start > longest and not is_explained(gap, causes, longest):
                yield "schedules fallen silent", f"for {gap.end - gap.start:.0f} s from {gap.start:.0f}"

    def _endings(self) -> Findings:
        for run in self.runs.values():
            ending = run.status, run.reason
            if run.ended_at is None:
                yield "runs stranded", (run.id, run.agent, *ending, run.detail)
            elif not (
                (run.status, run.result) == ("done", f"did {self._jobs[run.id]}")
                # A sub-agent's run cannot be resumed; its parent is told.
                or (run.parent and ending == ("failed", "interrupted"))
                # The owner found the effect in the ledger, and would not have it again.
                or (ending == ("failed", "then") and "not run again" in run.detail)
            ):
                yield "runs with a wrong ending", (run.id, run.agent, *ending, run.detail)

    def _ledger(self) -> Findings:
        effects = self._effects
        keys = Counter(effect[1] for effect in effects if effect[0] == "put")
        yield from (("idempotency keys changed", job) for job, count in keys.items() if count > 1)
        for effect, count in effects.items():
            if effect[0] != "put" and count > 1:
                yield "unsafe effects repeated", effect
            if effect[0] == "refund" and count > self._world.approved[effect]:
                yield "effects without approval", effect
        for run in self.runs.values():
            job, role = self._jobs[run.id], role_of(run.agent)
            if run.status == "done" or run.reason == "then":
                owed = [("pay", job)] * (role != "teller")
                owed += [("refund", job), ("then", run.id)] * (role in ("orders", "teller"))
                yield from (("effects lost", effect) for effect in owed if not effects[effect])
                if role == "orders" and not keys[job]:
                    yield "effects lost", ("put", job)

    def _approvals(self) -> Findings:
        for run in self.runs.values():
            is_read = False
            for kind, body in self._journals[run.number]:
                if kind == "wait":
                    is_read |= (run.id, body["position"]) in self._world.requests_read
                elif kind == "answer":
                    if body["verdict"] == "approved" and not is_read:
                        yield "approvals of unread calls", (run.id, body["call"])
                    is_read = False

    def _notes(self) -> Findings:
        written = Counter(self._tx.rows("SELECT run_id, key FROM revisions"))
        notes = {note.title for note in self._tx.rows("SELECT title FROM passages")}
        for run in self._done_orders:
            job = self._jobs[run.id]
            if job not in notes or written[run.id, job] != 1 or written[run.id, "last"] > 1:
                yield "notes lost or written twice", job

    def _sales(self) -> Findings:
        """No step is on record twice, and every reply that is not on record was cut off on its way."""
        provider, sales = self._world.provider, self._world.provider.sales
        bought = Counter(sale.job for sale in sales)
        dropped = Counter(call.job for call in provider.hang_ups)
        for run in self.runs.values():
            turns = [sales[number].turn for number in self._recorded(run)]
            # A call that the provider hung up on was not bought, so its fault excuses nothing.
            cut_off = self._booked(run, "cut") + max(self._booked(run, "fault") - dropped[self._jobs[run.id]], 0)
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
            if role_of(run.agent) == "orders" and not self._entries(run, "resumed"):
                lines[run.thread] += [(sale, sent[self._jobs[run.id]]) for sale in self._recorded(run)]
        for thread, line in lines.items():
            if any(later < earlier for (_, earlier), (_, later) in itertools.pairwise(sorted(line))):
                yield "threads out of order", thread

    def _budgets(self) -> Findings:
        capped = self._world.capped_spend or capped_spend(self._tx, self._world)
        # A daemon that starts while its clock is ahead takes it for a new day. What it spends is moved to today later.
        limit = CAP if self._tx.postgres else CAP * (1 + len(self._world.clock_steps))
        if capped.billed > sum(capped.booked_by_day.values()) or max(capped.booked_by_day.values(), default=0) > limit:
            yield "budgets passed", capped
        booked: Counter[str] = Counter()
        sql = "SELECT scope, SUM(tokens + held_tokens - delegated_tokens) FROM spend GROUP BY scope"
        for scope, tokens in self._tx.rows(sql):
            booked[role_of(scope)] += tokens
        billed = self._world.provider.billed
        for agent, tokens in [*billed.items(), ("", billed.total())]:
            if agent != "probe" and tokens > booked[agent]:
                yield "budgets passed", f"{agent or 'the home'} was billed more than it booked"

    def _outages(self) -> Findings:
        """Only hang-ups cost anything, and only the calls in flight, one more try and the probes."""
        provider = self._world.provider
        yield from (("calls booked in an outage", call) for call in excess_calls(self._world))
        faults, cuts = (sum(self._booked(run, kind) for run in self.runs.values()) for kind in ("fault", "cut"))
        if faults > len(provider.hang_ups):
            yield "calls booked in an outage", f"{faults} failures were booked for {len(provider.hang_ups)} hang-ups"
        if not 0 <= provider.probes_answered - self.count("probe") <= cuts:
            yield (
                "calls booked in an outage",
                f"{self.count('probe')} of {provider.probes_answered} probes are recorded",
            )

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
