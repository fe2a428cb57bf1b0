"""Changes that the launcher makes to a daemon from outside. The product has no switch for any of them."""

from typing import Any

from wakeful.agents.stretch import Stretch


def drop_intents() -> None:
    record = Stretch.record

    def record_all_but_intents(stretch: Stretch, kind: str, **body: Any) -> None:
        if kind != "intent":
            record(stretch, kind, **body)

    Stretch.record = record_all_but_intents
