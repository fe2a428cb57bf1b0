"""Holding back calls to a model that fails, and letting them return gradually when it answers again."""

import contextlib
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .messages import ModelFaultError

MAX_PAUSE = 900.0
MAX_RETRY_AFTER = 86400.0
MAX_FREE_PAUSE = 60.0
"""The longest time between two tries during an outage whose failures cost nothing."""
# A provider may fail on one run's request alone, so it counts as an outage only when several runs fail.
RUNS_FOR_AN_OUTAGE = 3
# One broken connection is everyday noise, and the next try nearly always succeeds.
BILLED_FAILURES_FOR_A_PROBE = 2


def pause_after(failures: int) -> float:
    """Return the seconds to wait after this many failures in a row: exponential backoff with jitter."""
    return min(2.0 ** min(failures - 1, 20), MAX_PAUSE) * random.uniform(0.8, 1.0)


@dataclass(slots=True)
class _Health:
    """What is known of a model that has failed and is not yet trusted again."""

    cause: str = "other runs wait for this model"
    failing_since: float | None = None
    failed_runs: set[str] = field(default_factory=set)
    last_failed_run: str | None = None
    billed_failures: int = 0
    rounds: int = 0
    paused_until: float = 0.0
    window: int | None = None
    """How many calls may be in flight. It is None until the failures count as an outage."""
    in_flight: int = 0


class CircuitBreaker:
    """It keeps an account for each model, since providers set rate limits and lose capacity model by model.

    An outage stops all calls for a while, and then lets one through. Each success makes room for one more call at a
    time, which doubles their number with each round trip. A failure starts over.
    """

    def __init__(self) -> None:
        self._health: dict[str, _Health] = {}
        self._awaited: set[str] = set()

    def capacity(self, model: str, now: float) -> float:
        """Return how many more calls may begin now."""
        health = self._health.get(model)
        if not health or health.window is None:
            return math.inf
        return 0 if health.paused_until > now else max(health.window - health.in_flight, 0)

    def outage(self, model: str) -> tuple[float, str] | None:
        """Return the time of the model's next try and the cause of its outage, unless it is free to be called."""
        health = self._health.get(model)
        return (health.paused_until, health.cause) if health and health.window is not None else None

    def failing_since(self, model: str) -> float | None:
        """Return the time of the first failure since the model last answered."""
        return self._health[model].failing_since if model in self._health else None

    def failed_rounds(self, model: str) -> int:
        """Return how many tries have not found the end of the model's outage."""
        return self._health[model].rounds if model in self._health else 0

    def needs_probe(self, model: str) -> bool:
        """Whether the model's failures cost money, so that a tiny call must succeed before a real one is risked."""
        return model in self._health and self._health[model].billed_failures >= BILLED_FAILURES_FOR_A_PROBE

    def expect_runs(self, models: Iterable[str]) -> None:
        """Take note of all the models that sleeping runs wait for. Another node or an earlier start may know why."""
        self._awaited = set(models)
        for model in self._awaited:
            health = self._health.setdefault(model, _Health())
            health.window = health.window or 1

    @contextlib.contextmanager
    def calling(self, model: str) -> Iterator[None]:
        """Count a call against the window. One that began before the outage does not count, as it may hang."""
        health = self._health[model] if self.outage(model) else _Health()
        health.in_flight += 1
        try:
            yield
        finally:
            health.in_flight -= 1

    def failed(self, model: str, run_id: str, fault: ModelFaultError, now: float) -> None:
        health = self._health.setdefault(model, _Health())
        health.cause, health.failing_since = str(fault), health.failing_since or now
        health.billed_failures += fault.billed
        if len(health.failed_runs) < RUNS_FOR_AN_OUTAGE:
            health.failed_runs.add(run_id)
        is_outage = health.window is not None or len(health.failed_runs) == RUNS_FOR_AN_OUTAGE
        if fault.retry_after:
            health.paused_until = max(health.paused_until, now + min(fault.retry_after, MAX_RETRY_AFTER))
            health.window = 1
        # A run that fails again says nothing new about the model, and is held back by its own backoff.
        elif is_outage and run_id != health.last_failed_run and health.paused_until <= now:
            health.rounds += 1
            longest = MAX_PAUSE if health.billed_failures else MAX_FREE_PAUSE
            health.paused_until, health.window = now + min(pause_after(health.rounds), longest), 1
        health.last_failed_run = run_id

    def set_back(self, seconds: float) -> None:
        """Follow a clock that has gone back, so that no pause grows longer."""
        for health in self._health.values():
            health.paused_until -= seconds

    def probe_succeeded(self, model: str) -> None:
        """Allow one real call. The outage goes on until that succeeds, since a proxy may drop only long requests."""
        if health := self._health.get(model):
            health.billed_failures = min(health.billed_failures, BILLED_FAILURES_FOR_A_PROBE - 1)

    def succeeded(self, model: str, now: float) -> None:
        health = self._health.get(model)
        if not health or health.paused_until > now:  # A call that began before the outage does not end it.
            return
        if health.window is None or model not in self._awaited:
            del self._health[model]
        else:
            health.window, health.rounds, health.billed_failures = health.window + 1, 0, 0
            health.failing_since = None
