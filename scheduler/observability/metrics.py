"""Prometheus metrics. All are read from the database when they are asked for, so they cost a run nothing."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ...state.db.transaction import Tx
from ...state.queries import lookups, metrics
from ...state.queue import leases
from ...state.queue.ledger import HOME, day_of
from ..home.loader import Home
from ..reports.history import to_usd

Labels = TypeVar("Labels", bound=tuple[str, ...])


class _FixedCollector:
    """A collector of metrics that have already been read."""

    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = list(families)

    def collect(self) -> list[Metric]:
        return self._families


class Metrics:
    def __init__(self, watermark: metrics.Watermark) -> None:
        self._watermark = watermark
        self._lock = threading.Lock()
        self._events: Counter[tuple[str, ...]] = Counter()
        self._runs: Counter[tuple[str, ...]] = Counter()
        self._steps: Counter[tuple[str, ...]] = Counter()
        self._seconds: defaultdict[tuple[str, ...], float] = defaultdict(float)

    def scrape(self, tx: Tx, home: Home, writable: bool) -> bytes:
        registry = CollectorRegistry()
        ProcessCollector(namespace="wakeful", registry=registry)
        with self._lock:
            registry.register(
                _FixedCollector([*self._counters(tx), *_state_gauges(tx, home, writable), *_spend_gauges(tx, home)])
            )
        return generate_latest(registry)

    def _counters(self, tx: Tx) -> Iterator[Metric]:
        self._watermark, events, runs = metrics.increments_since(tx, self._watermark)
        for row in events:
            self._events[row.agent, row.fate] += row.events
        for row in runs:
            self._runs[row.agent, row.status] += row.runs
            self._steps[row.agent,] += row.steps
            self._seconds[row.agent,] += row.seconds
        yield _family("events_total", "Events, by fate.", ["agent", "fate"], self._events)
        yield _family("runs_total", "Runs that ended.", ["agent", "status"], self._runs)
        yield _family("steps_total", "Steps of the runs that ended.", ["agent"], self._steps)
        yield _family("run_seconds_total", "Time awake of the runs that ended.", ["agent"], self._seconds)


def _state_gauges(tx: Tx, home: Home, writable: bool) -> Iterator[Metric]:
    unfinished = metrics.unfinished_by_agent_and_status(tx)
    waits = {(reason,): count for reason, count in metrics.waiting_by_reason(tx).items()}
    yield _family("runs_open", "Runs that are queued, running or waiting.", ["agent", "status"], unfinished)
    yield _family("runs_waiting", "Waiting runs, by what they wait for.", ["reason"], waits)
    yield _gauge("agents", "Agents that are loaded.", len(home.agents))
    yield _gauge("agents_paused", "Agents that are paused.", len(lookups.paused_agents(tx) & home.agents.keys()))
    yield _gauge("problems", "Problems in the home's files.", len(home.problems))
    yield _gauge("outbox_pending", "Messages that wait to be delivered.", metrics.pending_messages(tx))
    yield _gauge("nodes", "Nodes that hold a lease.", len(leases.live_nodes(tx)))
    yield _gauge("database_writable", "0 while this node's writes fail.", int(writable))


def _spend_gauges(tx: Tx, home: Home) -> Iterator[Metric]:
    today = day_of(tx.now, home.settings.zone).isoformat()
    rows = [row for row in lookups.spend(tx, [today]) if row.scope != HOME]
    money = {(row.scope,): to_usd(row.own_nanos) for row in rows}
    tokens = {(row.scope,): row.own_tokens for row in rows}
    yield _family("today_usd", "Dollars spent today.", ["agent"], money)
    yield _family("today_tokens", "Tokens spent today.", ["agent"], tokens)
    presumed_money = {(row.scope,): to_usd(row.own_presumed_nanos) for row in rows}
    presumed_tokens = {(row.scope,): row.own_presumed_tokens for row in rows}
    yield _family("today_presumed_usd", "Of today's dollars, those with no bill.", ["agent"], presumed_money)
    yield _family("today_presumed_tokens", "Of today's tokens, those with no bill.", ["agent"], presumed_tokens)
    yield _gauge("daily_limit_usd", "The home's daily limit in dollars.", home.settings.budget.daily_usd)
    yield _gauge("daily_limit_tokens", "The home's daily limit in tokens.", home.settings.budget.daily_tokens)


def _family(name: str, help_text: str, labels: list[str], values: Mapping[Labels, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"wakeful_{name}", help_text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _gauge(name: str, help_text: str, value: float) -> Metric:
    return _family(name, help_text, [], {(): value})
