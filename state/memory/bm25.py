"""Ranked full-text search.

The database's index only finds candidates. BM25 ranks them in Python, so SQLite and PostgreSQL give the same order.
"""

import heapq
import math
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from ..common.text import decode, encode
from ..db.transaction import Tx
from ..rows import ChunkRow, CollectionRow
from .collections import Collection, chunks_by_number, find, term_prefix
from .tokenizer import query_terms

MAX_CANDIDATES = 100
MAX_POSTINGS = 12_000
"""One search reads about this many entries of the index, however large the collections are."""
MIN_POSTINGS_PER_TERM = 100
MAX_INTERSECTED_TERMS = 8
K1, B = 1.2, 0.5
"""BM25's parameters: how soon repeats of a term stop counting, and how much a long chunk is marked down."""
PAIR_WEIGHT = 0.25
"""The weight of the bonus for two terms that are neighbours both in the query and in the chunk."""


class Hit(NamedTuple):
    score: float
    """In a text search, this is roughly the share of the query that the chunk contains. Rare terms count more."""
    chunk: ChunkRow


class SearchResult(NamedTuple):
    scope: list[CollectionRow]
    """The collections that were searched. Empty ones are left out."""
    hits: list[Hit]
    """The matches, best first."""


def search(tx: Tx, collections: list[Collection], query: str) -> SearchResult:
    scope = [row for collection in collections if (row := find(tx, collection)) and row.size]
    return SearchResult(scope, rank(tx, scope, query))


def rank(tx: Tx, scope: list[CollectionRow], query: str) -> list[Hit]:
    """Return the chunks of these collections that match the query, best first."""
    if not (scope and (terms := query_terms(query))):
        return []
    index, chunk_count = _FullTextIndex(tx, scope), max(sum(collection.size for collection in scope), 1)
    limit = max(MAX_POSTINGS // len(terms), MIN_POSTINGS_PER_TERM)
    postings = dict(zip(terms, index.containing_all([[term] for term in terms], limit), strict=True))
    frequency = {term: index.document_frequency(numbers, limit, chunk_count) for term, numbers in postings.items()}
    idf = {term: math.log(1 + (chunk_count - count + 0.5) / (count + 0.5)) for term, count in frequency.items()}

    rough_scores: dict[int, float] = {}
    for term, numbers in postings.items():
        weight = idf[term]
        rough_scores.update({number: rough_scores.get(number, 0) + weight for number in numbers})
    best = heapq.nlargest(MAX_CANDIDATES, zip(rough_scores.values(), rough_scores, strict=True))
    candidates = {number for _, number in best}
    # For a common term, only the newest chunks were read. Older ones are found by asking for several terms at once.
    rarest_first = sorted((term for term in terms if postings[term]), key=frequency.__getitem__)
    if common := [term for term in rarest_first if len(postings[term]) == limit]:
        for group in {tuple(rarest_first[:MAX_INTERSECTED_TERMS]), tuple(common[:MAX_INTERSECTED_TERMS])}:
            candidates.update(index.containing_most(group))

    average_length = max(sum(collection.length for collection in scope) / chunk_count, 1)
    pairs, total_idf = set(pairwise(terms)), sum(idf.values())
    chunks = chunks_by_number(tx, candidates)
    hits = [Hit(_score(chunk, idf, pairs, average_length) / total_idf, chunk) for chunk in chunks]
    return sorted(hits, key=lambda hit: (hit.score, hit.chunk.number), reverse=True)


def _score(chunk: ChunkRow, idf: dict[str, float], query_pairs: set[tuple[str, str]], average_length: float) -> float:
    prefix = term_prefix(chunk.book)
    terms = chunk.terms.removeprefix(prefix).split(f" {prefix}")
    matched = [term for term in terms if term in idf]
    damping = K1 * (1 - B + B * len(terms) / average_length)
    bm25 = sum(idf[term] * count * (K1 + 1) / (count + damping) for term, count in Counter(matched).items())
    adjacent = sorted(query_pairs.intersection(pairwise(terms)))
    return bm25 + PAIR_WEIGHT * sum(min(idf[first], idf[second]) for first, second in adjacent)


class _FullTextIndex:
    """SQLite's FTS5 or PostgreSQL's text search, limited to some collections. Its methods return chunk numbers."""

    def __init__(self, tx: Tx, scope: list[CollectionRow]) -> None:
        self._tx = tx
        self._prefixes = [term_prefix(collection.number) for collection in scope]
        self._latest_chunk = max(collection.latest for collection in scope)

    def containing_all(self, groups: list[list[str]], limit: int) -> list[list[int]]:
        """Return, for each group of terms, the newest chunks that contain all of them."""
        if self._tx.postgres:
            quote, and_, or_ = "'", " & ", " | "
            # `+ 0` keeps the planner from walking the primary key in the hope of early matches.
            sql = """SELECT CAST(array_to_json(ARRAY(
                SELECT number FROM passages
                WHERE array_to_tsvector(string_to_array(terms, ' ')) @@ CAST(asked.query AS tsquery)
                ORDER BY number + 0 DESC LIMIT :limit
            )) AS text) AS numbers
            FROM json_array_elements_text(CAST(:queries AS json)) WITH ORDINALITY AS asked (query, place)
            ORDER BY place"""
        else:
            quote, and_, or_ = '"', " AND ", " OR "
            sql = """SELECT (SELECT json_group_array(rowid) FROM (
                SELECT rowid FROM passages_index WHERE passages_index MATCH asked.value ORDER BY rowid DESC LIMIT :limit
            )) AS numbers FROM json_each(:queries) AS asked"""
        queries = [
            or_.join(and_.join(f"{quote}{prefix}{term}{quote}" for term in group) for prefix in self._prefixes)
            for group in groups
        ]
        return [decode(numbers) for numbers in self._tx.column(sql, queries=encode(queries), limit=limit)]

    def containing_most(self, terms: tuple[str, ...]) -> list[int]:
        """Return chunks that contain the first term and as many of the others as a greedy search finds.

        Each further term is required too, unless no chunk would then be left.
        """
        required, best = [terms[0]], []
        for term in terms[1:]:
            if numbers := self.containing_all([[*required, term]], MAX_CANDIDATES // 4)[0]:
                required, best = [*required, term], numbers
        return best

    def document_frequency(self, postings: list[int], limit: int, chunk_count: int) -> float:
        """Return how many chunks contain a term. If `limit` cut its postings off, extrapolate from their density."""
        if len(postings) < limit:
            return min(len(postings), chunk_count)
        return min(max(chunk_count * limit / max(self._latest_chunk - min(postings) + 1, 1), limit), chunk_count)
