"""The keys of `after`."""

from ..base import Trigger


class AfterTrigger(Trigger):
    kind = "after"
    after: str
