"""One book's vectors in memory. An exact search of 100,000 takes milliseconds, so there is no approximate index."""

import numpy as np

from ...state.db.transaction import Tx
from ...state.memory import vectors

PAGE = 2000
STORED = np.dtype("<f2")


class VectorIndex:
    """Not safe for two threads at once."""

    def __init__(self, book: int, model: str) -> None:
        self._book, self._model = book, model
        self._numbers = np.zeros(0, np.int64)
        self._rows = np.zeros((0, 0), np.float32)
        self.size = 0

    @property
    def reached(self) -> int:
        return int(self._numbers[self.size - 1]) if self.size else 0

    def load(self, tx: Tx, expected: int) -> None:
        """Add the vectors that were stored since the last call."""
        while found := vectors.after(tx, self._book, self._model, self.reached, PAGE):
            rows = np.frombuffer(b"".join(row.data for row in found), STORED).reshape(len(found), -1)
            end = self.size + len(found)
            if end > len(self._numbers):
                capacity = max(end, expected) * 5 // 4
                self._numbers = np.resize(self._numbers, capacity)
                grown = np.zeros((capacity, rows.shape[1]), np.float32)
                grown[: self.size, : self._rows.shape[1]] = self._rows[: self.size]
                self._rows = grown
            self._numbers[self.size : end], self._rows[self.size : end] = [row.number for row in found], rows
            self.size = end

    def nearest(self, query: np.ndarray, count: int, also: list[int]) -> dict[int, np.ndarray]:
        """The vectors of the `count` nearest passages, and of those in `also`."""
        if not self.size:
            return {}
        numbers, cosines = self._numbers[: self.size], self._rows[: self.size] @ query
        nearest = np.argpartition(-cosines, min(count, self.size - 1))[:count]
        places = np.concatenate([nearest, np.searchsorted(numbers, also).clip(max=self.size - 1)])
        return dict(zip(numbers[places].tolist(), self._rows[places], strict=True))

    def blank(self, gone: set[int]) -> None:
        """Keep passages that were removed from ever being near again."""
        self._rows[: self.size][np.isin(self._numbers[: self.size], list(gone))] = 0
