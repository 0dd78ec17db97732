"""The names of rows, in one buffer: a million Python strings would cost several times as much."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Names:
    text: NDArray[np.uint8]  # UTF-8, with a newline after each name.

    @classmethod
    def of(cls, names: Iterable[bytes]) -> "Names":
        return cls(np.frombuffer(b"".join(name + b"\n" for name in names), np.uint8))

    def __iter__(self) -> Iterator[str]:
        return iter(self.text.tobytes().decode(errors="backslashreplace").split("\n")[:-1])

    @cached_property
    def _bounds(self) -> NDArray[np.int64]:
        return np.concatenate([[0], np.flatnonzero(self.text == ord("\n")) + 1])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: int) -> str:
        row = range(len(self))[row]
        start, end = self._bounds[row : row + 2]
        return self.text[start : end - 1].tobytes().decode(errors="backslashreplace")

    def take(self, rows: NDArray[np.int64]) -> "Names":
        """The names of `rows`, which must be in rising order."""
        kept = np.zeros(len(self), bool)
        kept[rows] = True
        return Names(self.text[np.repeat(kept, np.diff(self._bounds))])
