"""The in-memory index of vectors. An exact search of 100,000 takes milliseconds, so no approximate one is needed."""

import numpy as np

from ...state.db.transaction import Tx
from ...state.memory import vectors

PAGE_SIZE = 2000
STORED_DTYPE = np.dtype("<f2")


class VectorIndex:
    """The vectors of one collection, in the order of their chunk numbers. It is not thread-safe."""

    def __init__(self, collection_number: int, model: str) -> None:
        self._collection_number, self._model = collection_number, model
        self._chunk_numbers = np.zeros(0, np.int64)
        self._matrix = np.zeros((0, 0), np.float32)
        self.size = 0

    @property
    def _last_chunk(self) -> int:
        return int(self._chunk_numbers[self.size - 1]) if self.size else 0

    def load(self, tx: Tx, expected_size: int) -> None:
        """Add the vectors that were stored since the last call."""
        while page := vectors.read_after(tx, self._collection_number, self._model, self._last_chunk, PAGE_SIZE):
            added = np.frombuffer(b"".join(vector.data for vector in page), STORED_DTYPE).reshape(len(page), -1)
            end = self.size + len(page)
            if end > len(self._chunk_numbers):
                capacity = max(end, expected_size) * 5 // 4
                self._chunk_numbers = np.resize(self._chunk_numbers, capacity)
                grown = np.zeros((capacity, added.shape[1]), np.float32)
                grown[: self.size, : self._matrix.shape[1]] = self._matrix[: self.size]
                self._matrix = grown
            self._chunk_numbers[self.size : end] = [vector.chunk_number for vector in page]
            self._matrix[self.size : end] = added
            self.size = end

    def nearest(self, query: np.ndarray, count: int, include: list[int]) -> dict[int, np.ndarray]:
        """Return, by chunk number, the vectors of the `count` nearest chunks and of the chunks in `include`."""
        if not self.size:
            return {}
        numbers, cosines = self._chunk_numbers[: self.size], self._matrix[: self.size] @ query
        nearest = np.argpartition(-cosines, min(count, self.size - 1))[:count]
        positions = np.concatenate([nearest, np.searchsorted(numbers, include).clip(max=self.size - 1)])
        return dict(zip(numbers[positions].tolist(), self._matrix[positions], strict=True))

    def discard(self, chunk_numbers: set[int]) -> None:
        """Zero the vectors of deleted chunks, so that they are never near a query again."""
        self._matrix[: self.size][np.isin(self._chunk_numbers[: self.size], list(chunk_numbers))] = 0
