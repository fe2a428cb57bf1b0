"""Hybrid ranking, which fuses the scores of a text search with the similarity of vectors."""

import numpy as np

from ...state.db.transaction import Tx
from ...state.memory.bm25 import Hit, SearchResult
from ...state.memory.collections import chunks_by_number
from ...state.rows import ChunkRow, CollectionRow
from .vector_index import VectorIndex

NEAREST_COUNT = 200
TEXT_WEIGHT = 0.25
MIN_COSINE = 0.15
"""A chunk whose cosine to the query is below this is a match only if the text search found it."""
DIVERSIFIED_COUNT, REDUNDANT_COSINE, REDUNDANCY_WEIGHT = 20, 0.4, 0.5
"""Among the first `DIVERSIFIED_COUNT` hits, one is marked down if its cosine to a better one is over the threshold."""


def fuse(tx: Tx, result: SearchResult, indexes: list[VectorIndex], query: np.ndarray) -> list[Hit]:
    """Rank the text matches together with the chunks nearest to the query. `indexes` has one for each collection."""
    candidates = {hit.chunk.number: hit.chunk for hit in result.hits}
    vectors: dict[int, np.ndarray] = {}
    for collection, index in zip(result.scope, indexes, strict=True):
        index.load(tx, collection.size)
        vectors |= _add_nearest(tx, candidates, collection, index, query)
    if not (candidates and vectors):
        return result.hits
    score_by_number = {hit.chunk.number: hit.score for hit in result.hits}
    text_scores = np.array([score_by_number.get(number, 0) for number in candidates])
    matrix = np.stack([vectors.get(number, query * 0) for number in candidates])
    cosines = matrix @ query
    # For a chunk that has no vector yet, the cosine is estimated from its text score.
    estimates = max(cosines.max(), MIN_COSINE) * text_scores / (text_scores.max() or 1)
    scores = np.where(matrix.any(axis=1), cosines, estimates) + TEXT_WEIGHT * text_scores
    chunks = list(candidates.values())
    return [Hit(float(scores[position]), chunks[position]) for position in _diversified_order(scores, matrix)]


def _add_nearest(
    tx: Tx, candidates: dict[int, ChunkRow], collection: CollectionRow, index: VectorIndex, query: np.ndarray
) -> dict[int, np.ndarray]:
    """Add the collection's nearest chunks to `candidates`, and return the vectors of all its candidates."""
    text_matches = [number for number, chunk in candidates.items() if chunk.book == collection.number]
    while True:
        vectors = index.nearest(query, NEAREST_COUNT, text_matches)
        wanted = {number for number, vector in vectors.items() if vector @ query >= MIN_COSINE} - candidates.keys()
        candidates |= {chunk.number: chunk for chunk in chunks_by_number(tx, wanted)}
        if not (deleted := wanted - candidates.keys()):
            return vectors
        index.discard(deleted)


def _diversified_order(scores: np.ndarray, vectors: np.ndarray) -> list[int]:
    """Return the positions by maximal marginal relevance, so that many similar chunks do not crowd out all others."""
    order: list[int] = []
    redundancy, remaining = np.full(len(scores), REDUNDANT_COSINE), np.ones(len(scores), bool)
    while remaining.any() and len(order) < DIVERSIFIED_COUNT:
        order.append(best := int(np.argmax(np.where(remaining, scores - REDUNDANCY_WEIGHT * redundancy, -np.inf))))
        remaining[best] = False
        redundancy = np.maximum(redundancy, vectors @ vectors[best])
    return order + [position for position in np.argsort(-scores).tolist() if remaining[position]]
