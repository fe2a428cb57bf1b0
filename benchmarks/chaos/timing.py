"""The checks that need only times: of ticks against the owner's edits, and of calls in an outage."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from .provider import HangUp
from .world import Span, World

RELOAD = 2.0
"""How long after an edit was undone a busy daemon may still act on it."""
IN_FLIGHT = 2.0
"""How long a call that a busy daemon has begun may take to reach the provider."""


def is_explained(gap: Span, causes: list[Span], lag: float) -> bool:
    """Whether the causes that touch a gap cover all of it, when each is widened by `lag` at both ends."""
    covered = gap.start
    touching = [cause for cause in causes if cause.start <= gap.end and gap.start <= cause.end + RELOAD]
    for cause in sorted(touching, key=lambda cause: cause.start):
        if cause.start - lag <= covered:
            covered = max(covered, cause.end + lag)
    return covered > gap.end


def gaps(times: list[float]) -> Iterator[Span]:
    return itertools.starmap(Span, itertools.pairwise(sorted(times)))


def excess_calls(world: World) -> Iterator[HangUp]:
    """Yield the real calls that a daemon sent into an outage beyond those in flight and one more try.

    A daemon knows of an outage from its second broken call on. A run has one call in flight at a time.
    """
    by_process: defaultdict[tuple[int, str], list[HangUp]] = defaultdict(list)
    for call in world.provider.hang_ups:
        by_process[call.outage, call.process].append(call)
    for calls in by_process.values():
        known_at, jobs, further = calls[:2][-1].at, set(), []
        # A daemon that was frozen sends at the thaw what it had begun before.
        thaws = [freeze.end for freeze in world.freezes if freeze.start < known_at + IN_FLIGHT]
        for call in calls:
            if call.job and (call.job in jobs or call.at > max(known_at, *thaws, 0) + IN_FLIGHT):
                further.append(call)
            jobs.add(call.job)
        yield from further[1:]
