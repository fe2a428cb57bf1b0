"""One ranking from a text search and the vectors."""

import numpy as np

from ...state.db.transaction import Row, Tx
from ...state.memory import collections
from ...state.memory.bm25 import Found, Hit
from .vector_index import VectorIndex

NEAREST = 200
TEXT_WEIGHT = 0.25
UNRELATED = 0.15
"""Below this cosine, only its words can make a passage a match."""
SAME, SAMENESS_WEIGHT, VARIED = 0.4, 0.5, 20
"""Among the first `VARIED`, a passage loses by how far its cosine to a better one is above `SAME`."""


def fused(tx: Tx, found: Found, matrices: list[VectorIndex], query: np.ndarray) -> list[Hit]:
    rows = {hit.passage.number: hit.passage for hit in found.hits}
    vectors: dict[int, np.ndarray] = {}
    for book, matrix in zip(found.books, matrices, strict=True):
        matrix.load(tx, book.size)
        vectors |= _add_nearest(tx, rows, book, matrix, query)
    if not (rows and vectors):
        return found.hits
    by_text = {hit.passage.number: hit.score for hit in found.hits}
    text = np.array([by_text.get(number, 0) for number in rows])
    placed = np.stack([vectors.get(number, query * 0) for number in rows])
    cosines = placed @ query
    # A passage that has no vector yet is taken to be as near as its words are.
    guesses = max(cosines.max(), UNRELATED) * text / (text.max() or 1)
    scores = np.where(placed.any(axis=1), cosines, guesses) + TEXT_WEIGHT * text
    passages = list(rows.values())
    return [Hit(float(scores[at]), passages[at]) for at in _varied(scores, placed)]


def _add_nearest(
    tx: Tx, rows: dict[int, Row], book: Row, matrix: VectorIndex, query: np.ndarray
) -> dict[int, np.ndarray]:
    """Add the book's nearest passages to `rows`, and return the vectors of all its passages there."""
    matched = [number for number, row in rows.items() if row.book == book.number]
    while True:
        vectors = matrix.nearest(query, NEAREST, matched)
        wanted = {number for number, vector in vectors.items() if vector @ query >= UNRELATED} - rows.keys()
        rows |= {row.number: row for row in collections.chunks(tx, wanted)}
        if not (gone := wanted - rows.keys()):
            return vectors
        matrix.blank(gone)


def _varied(scores: np.ndarray, vectors: np.ndarray) -> list[int]:
    """The best first, but so that many passages of one kind do not crowd out all others."""
    order: list[int] = []
    sameness, left = np.full(len(scores), SAME), np.ones(len(scores), bool)
    while left.any() and len(order) < VARIED:
        order.append(best := int(np.argmax(np.where(left, scores - SAMENESS_WEIGHT * sameness, -np.inf))))
        left[best] = False
        sameness = np.maximum(sameness, vectors @ vectors[best])
    return order + [at for at in np.argsort(-scores).tolist() if left[at]]
