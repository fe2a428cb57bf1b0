"""Measure recall@5 and search time: `python benchmarks/recall [--questions tuning] [--notes N] [--text-only]`."""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
import time
from datetime import UTC
from pathlib import Path

from filler import filler

from wakeful.agents.accounts import Account, limit
from wakeful.agents.memory.config import MemoryConfig
from wakeful.agents.memory.retrieval import Retriever
from wakeful.agents.models.catalog import Catalog
from wakeful.state.common.secrets import Secrets
from wakeful.state.db.engine import Database
from wakeful.state.db.store import Store
from wakeful.state.db.transaction import Tx
from wakeful.state.memory import notes, vectors
from wakeful.state.memory.collections import Chunk, Collection
from wakeful.state.queue.ledger import HOME
from wakeful.state.types import CollectionKind

COLLECTION = Collection(CollectionKind.AGENT_NOTES, "recall-benchmark")
KINDS = ("in its words", "paraphrased")


def labelled(name: str) -> list[list[str]]:
    lines = Path(__file__).with_name(f"{name}.txt").read_text().splitlines()
    return [line.split(" | ") for line in lines if not line.startswith("#")]


def write(tx: Tx, drafts: list[Chunk]) -> None:
    for draft in drafts:
        notes.write(tx, COLLECTION, draft)


async def fill(store: Store, cases: list[list[str]], count: int) -> None:
    pairs = [(title, text) for title, text, *_ in cases] + list(filler(count - len(cases)))
    random.Random(2).shuffle(pairs)
    for first in range(0, count, 1000):
        await store.write(write, [notes.draft(*pair) for pair in pairs[first : first + 1000]])


async def measure(name: str, retriever: Retriever, account: Account, cases: list[list[str]]) -> None:
    found, seconds = dict.fromkeys(KINDS, 0), []
    await retriever.search([COLLECTION], "warming up", 5, account)
    for title, _, *questions in cases:
        for kind, question in zip(KINDS, questions, strict=True):
            began = time.perf_counter()
            best = await retriever.search([COLLECTION], question, 5, account)
            seconds.append(time.perf_counter() - began)
            found[kind] += title in [row.title for row in best]
    shares = ", ".join(f"{kind} {hits}/{len(cases)}" for kind, hits in found.items())
    recall = sum(found.values()) / len(seconds)
    print(f"{name}: recall@5 {recall:.3f} ({shares}); {times(seconds)}")


async def measure_common(retriever: Retriever, account: Account) -> None:
    """Time the hard case for an index, in which every word of the query is in thousands of notes."""
    texts = [text for _, text in filler(1000)]
    for name, size in (("one sentence", 1), ("an event of 20 sentences", 20)):
        seconds = []
        for first in range(0, len(texts), 20):
            began = time.perf_counter()
            await retriever.search([COLLECTION], " ".join(texts[first : first + size]), 5, account)
            seconds.append(time.perf_counter() - began)
        print(f"text, common words, {name}: {times(seconds)}")


def times(seconds: list[float]) -> str:
    median, slow = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    return f"median {median * 1000:.1f} ms, 95th percentile {slow * 1000:.1f} ms"


async def main(options: argparse.Namespace, folder: Path) -> None:
    database = Database(folder, options.database)
    database.migrate()
    store, cases = Store(database), labelled(options.questions)
    catalog = Catalog({}, {}, Secrets(os.environ))
    await fill(store, cases, options.notes)
    print(f"{2 * len(cases)} {options.questions} questions among {options.notes:,} notes")
    account = Account(store, UTC, {HOME: limit(10**9, 25, False)})
    by_text = Retriever(store, catalog, MemoryConfig())
    await measure("text", by_text, account, cases)
    await measure_common(by_text, account)
    if not options.text_only:
        retriever = Retriever(store, catalog, MemoryConfig(embeddings=options.embeddings, rerank=options.rerank))
        began = time.perf_counter()
        retriever.start(lambda collection: [account])
        while await store.read(vectors.collections_to_embed, 1):
            await asyncio.sleep(0.1)
        print(f"embedded {options.notes / (time.perf_counter() - began):.0f} notes a second")
        await measure("fused", retriever, account, cases)
        await retriever.close()
    await store.close()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--questions", choices=("fresh", "tuning"), default="fresh")
parser.add_argument("--notes", type=int, default=10_000)
parser.add_argument("--text-only", action="store_true")
parser.add_argument("--embeddings", default="local:default")
parser.add_argument("--rerank")
parser.add_argument("--database", help="the URL of an empty PostgreSQL database; default: SQLite")
with tempfile.TemporaryDirectory() as temporary:
    asyncio.run(main(parser.parse_args(), Path(temporary)))
