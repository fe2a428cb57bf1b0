"""Publishing a reply's text as it comes, for whoever follows the run."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from ...state.db.store import Store
from ...state.queue import live_output
from .recorder import Recorder

_INTERVAL = 0.1


@contextlib.contextmanager
def publishing_text(store: Store, scrub: Callable[[str], str], recorder: Recorder) -> Iterator[Callable[[str], None]]:
    """Yield the function to call with each piece of the reply."""
    pieces: list[str] = []
    changed = asyncio.Event()

    def on_text(piece: str) -> None:
        pieces.append(piece)
        changed.set()

    async def publish() -> None:
        while await changed.wait():
            changed.clear()
            # The last word is held back, because it may be the start of a secret.
            words = scrub("".join(pieces)).rpartition(" ")[0]
            await store.write(live_output.show_words, recorder.run.id, recorder.position, words)
            await asyncio.sleep(_INTERVAL)

    publisher = asyncio.create_task(publish())
    try:
        yield on_text
    finally:
        publisher.cancel()
