"""Ranked full-text search. The database's index finds candidates, and BM25 ranks them here, alike on both."""

import heapq
import math
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from ..common.text import decode, encode
from ..db.transaction import Row, Tx
from .collections import Collection, chunks, find, tag
from .tokenizer import query_terms

CANDIDATES = 100
POSTINGS = 12_000
"""About how many entries of the index one search reads, however large the books are."""
MIN_PER_TERM = 100
MAX_JOINED = 8
SATURATION, LENGTH_WEIGHT, PAIR_WEIGHT = 1.2, 0.5, 0.25


class Hit(NamedTuple):
    score: float
    """Of a text search: about the share of the query that the passage holds, with rare terms counting more."""
    passage: Row


class Found(NamedTuple):
    books: list[Row]
    """Those that hold anything."""
    hits: list[Hit]
    """The best first."""


def search(tx: Tx, books: list[Collection], query: str) -> Found:
    rows = [row for book in books if (row := find(tx, book)) and row.size]
    return Found(rows, rank(tx, rows, query))


def rank(tx: Tx, books: list[Row], query: str) -> list[Hit]:
    if not (books and (wanted := query_terms(query))):
        return []
    index, size = _Index(tx, books), max(sum(book.size for book in books), 1)
    limit = max(POSTINGS // len(wanted), MIN_PER_TERM)
    postings = dict(zip(wanted, index.holding([[term] for term in wanted], limit), strict=True))
    counts = {term: index.estimate(found, limit, size) for term, found in postings.items()}
    weights = {term: math.log(1 + (size - count + 0.5) / (count + 0.5)) for term, count in counts.items()}

    rough: dict[int, float] = {}
    for term, found in postings.items():
        weight = weights[term]
        rough.update({number: rough.get(number, 0) + weight for number in found})
    candidates = {number for _, number in heapq.nlargest(CANDIDATES, zip(rough.values(), rough, strict=True))}
    # Of a common term only the newest passages were read; older ones are found by what they hold together.
    present = sorted((term for term in wanted if postings[term]), key=counts.__getitem__)
    if common := [term for term in present if len(postings[term]) == limit]:
        for group in {tuple(present[:MAX_JOINED]), tuple(common[:MAX_JOINED])}:
            candidates.update(index.holding_most(group))

    usual_length = max(sum(book.length for book in books) / size, 1)
    pairs, whole = set(pairwise(wanted)), sum(weights.values())
    hits = [Hit(_score(row, weights, pairs, usual_length) / whole, row) for row in chunks(tx, candidates)]
    return sorted(hits, key=lambda hit: (hit.score, hit.passage.number), reverse=True)


def _score(passage: Row, weights: dict[str, float], pairs: set[tuple[str, str]], usual_length: float) -> float:
    prefix = tag(passage.book)
    held = passage.terms.removeprefix(prefix).split(f" {prefix}")
    matched = [term for term in held if term in weights]
    damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * len(held) / usual_length)
    single = sum(weights[term] * n * (SATURATION + 1) / (n + damping) for term, n in Counter(matched).items())
    adjacent = sorted(pairs.intersection(pairwise(held)))
    return single + PAIR_WEIGHT * sum(min(weights[first], weights[second]) for first, second in adjacent)


class _Index:
    """FTS5 or PostgreSQL's text search, over some books."""

    def __init__(self, tx: Tx, books: list[Row]) -> None:
        self._tx = tx
        self._tags = [tag(book.number) for book in books]
        self._latest = max(book.latest for book in books)

    def holding(self, groups: list[list[str]], limit: int) -> list[list[int]]:
        """For each group, the newest passages that hold all its terms."""
        if self._tx.postgres:
            quote, both, either = "'", " & ", " | "
            # `+ 0` keeps the planner from walking the primary key in the hope of early matches.
            sql = """SELECT CAST(array_to_json(ARRAY(
                SELECT number FROM passages
                WHERE array_to_tsvector(string_to_array(terms, ' ')) @@ CAST(asked.query AS tsquery)
                ORDER BY number + 0 DESC LIMIT :limit
            )) AS text) AS numbers
            FROM json_array_elements_text(CAST(:queries AS json)) WITH ORDINALITY AS asked (query, place)
            ORDER BY place"""
        else:
            quote, both, either = '"', " AND ", " OR "
            sql = """SELECT (SELECT json_group_array(rowid) FROM (
                SELECT rowid FROM passages_index WHERE passages_index MATCH asked.value ORDER BY rowid DESC LIMIT :limit
            )) AS numbers FROM json_each(:queries) AS asked"""
        queries = [
            either.join(both.join(f"{quote}{prefix}{term}{quote}" for term in group) for prefix in self._tags)
            for group in groups
        ]
        return [decode(row.numbers) for row in self._tx.rows(sql, queries=encode(queries), limit=limit)]

    def holding_most(self, terms: tuple[str, ...]) -> list[int]:
        """Passages that hold the first term, and each further one that leaves any."""
        required, best = [terms[0]], []
        for term in terms[1:]:
            if found := self.holding([[*required, term]], CANDIDATES // 4)[0]:
                required, best = [*required, term], found
        return best

    def estimate(self, newest: list[int], limit: int, size: int) -> float:
        """How many passages hold a term, judged by how densely its newest lie."""
        if len(newest) < limit:
            return min(len(newest), size)
        return min(max(size * limit / max(self._latest - min(newest) + 1, 1), limit), size)
