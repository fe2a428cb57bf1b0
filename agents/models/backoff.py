"""When to try a failing provider again."""

import random
from dataclasses import dataclass, field

from .messages import ModelFaultError

MAX_PAUSE = 900.0
MAX_RETRY_AFTER = 86400.0
# A provider may fail on one run's request alone, so it counts as an outage only when several runs fail.
RUNS_FOR_AN_OUTAGE = 3


def pause_after(failures: int) -> float:
    """Return the seconds to wait after this many failures in a row: exponential backoff with jitter."""
    return min(2.0 ** min(failures - 1, 20), MAX_PAUSE) * random.uniform(0.8, 1.0)


@dataclass(slots=True)
class Outage:
    cause: str = ""
    until: float = 0.0
    rounds: int = 0
    runs: set[str] = field(default_factory=set)


class Backoff:
    """Tracks outages for each model, since providers set rate limits and lose capacity model by model."""

    def __init__(self) -> None:
        self._outages: dict[str, Outage] = {}

    def outage(self, model: str, now: float) -> Outage | None:
        """Return the model's outage if calls to it should wait now."""
        outage = self._outages.get(model)
        return outage if outage and outage.until > now else None

    def failed(self, model: str, run_id: str, fault: ModelFaultError, now: float) -> None:
        outage = self._outages.setdefault(model, Outage())
        outage.cause = str(fault)
        if len(outage.runs) < RUNS_FOR_AN_OUTAGE:
            outage.runs.add(run_id)
        if fault.retry_after:
            outage.until = max(outage.until, now + min(fault.retry_after, MAX_RETRY_AFTER))
        elif len(outage.runs) == RUNS_FOR_AN_OUTAGE and outage.until <= now:
            outage.rounds += 1
            outage.until = now + min(pause_after(outage.rounds), 60)

    def succeeded(self, model: str, now: float) -> None:
        # A call that began before a `Retry-After` does not lift it.
        if not self.outage(model, now):
            self._outages.pop(model, None)
