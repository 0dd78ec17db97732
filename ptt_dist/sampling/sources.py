"""The bottom of a ladder: a rung whose move is a fresh draw."""

from abc import ABC, abstractmethod
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ptt_dist.kernels.counters import derive, permutation
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.anchors import Anchors
from ptt_dist.sampling.estimate import LINEAGES
from ptt_dist.storage.reservoirs import CHUNK_ROWS, ReservoirReader

BAND = 256  # So many neighbouring chains draw from one chunk, so a rank reads only its own chunks.
ROUNDS_PER_CHUNK = CHUNK_ROWS // BAND
_cached_permutation = lru_cache(64)(permutation)


class Source(ABC):
    model: Rbm
    sweeps: int  # What the rows need before they are samples of `model`.
    anchors: Anchors | None = None

    @abstractmethod
    def draw(self, key: int, clock: int, chains: slice, total: int, out: NDArray[np.uint8]) -> None:
        """Fill `out` with the states, and last the lineage, of `chains` out of `total`."""


class IndependentSites(Source):
    """The first rung has no weights, so one sweep from anywhere is an exact sample."""

    sweeps = 1

    def __init__(self, model: Rbm) -> None:
        self.model = model

    def draw(self, key: int, clock: int, chains: slice, total: int, out: NDArray[np.uint8]) -> None:
        out[:, :-1] = 0
        out[:, -1] = (np.arange(chains.start, chains.stop) + clock * (total | 1)) % LINEAGES


class Reservoir(Source):
    """Stored samples, drawn in shuffled passes, in which every row is equally likely."""

    sweeps = 0

    def __init__(self, model: Rbm, path: Path, anchors: Anchors | None = None) -> None:
        self.model, self._path, self.anchors = model, path, anchors
        self._reader: ReservoirReader | None = None

    def draw(self, key: int, clock: int, chains: slice, total: int, out: NDArray[np.uint8]) -> None:
        reader = self._reader = self._reader or ReservoirReader(self._path)
        window, turn = divmod(clock, ROUNDS_PER_CHUNK)
        all_bands = -(-total // BAND)
        bands = range(chains.start // BAND, (chains.stop - 1) // BAND + 1)

        def chunk(visit: int) -> int:
            epoch, place = divmod(visit, reader.chunks)
            return int(_cached_permutation(derive(key, 0, epoch), reader.chunks)[place])

        visits = [(window + ahead) * all_bands + band for ahead in (0, 1) for band in bands]
        chunks = [chunk(visit) for visit in visits]
        reader.request(chunks)
        for band, visit, index in zip(bands, visits, chunks, strict=False):
            order = _cached_permutation(derive(key, 1, visit), CHUNK_ROWS)[turn * BAND :]
            first, last = max(chains.start, band * BAND), min(chains.stop, (band + 1) * BAND)
            picked = order[first - band * BAND : last - band * BAND]
            target = out[first - chains.start : last - chains.start]
            reader.requested(index).take(picked, 0, target, "clip")
