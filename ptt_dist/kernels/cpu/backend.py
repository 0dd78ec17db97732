"""The CPU backend's Python side: memory, threads and the choice of arithmetic."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.errors import PttError
from ptt_dist.kernels.cpu import arrays, draws, flips, gibbs, lookup, statistics
from ptt_dist.kernels.cpu.product import TILE_ROWS, pack
from ptt_dist.kernels.cpu.simd import LANES
from ptt_dist.kernels.interface import (
    MEAN_SCALE,
    WEIGHT_LIMIT,
    Kernels,
    Machine,
    Mixture,
    largest_integer,
    step_for,
)

WORDS = {"int16": np.int32, "float32": np.float32, "lookup": np.int32}
_LOOKUP_MARGIN = 1.3  # Its larger panels cost the draws some speed, which a bare product hides.
_TIMINGS = 12  # Of each arithmetic, at start-up.
WORK_PER_THREAD = 4_000_000  # Multiplications that repay waking another thread.
_STATISTICS_ROWS = 1024  # Rows whose packed means stay in the cache.


def _vectors(count: int) -> int:
    return -(-count // LANES)


def _depth(terms: int, word: Any) -> int:
    """The words that hold `terms` terms, padded to a whole pair."""
    return (terms + 1) // 2 * (1 if word == np.int32 else 2)


def _empty(dtype: Any, *shape: int) -> NDArray[Any]:
    """Aligned to cache lines, and from NumPy, which asks for huge pages where torch does not."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 1 << 13:  # Finding the address takes longer than alignment saves.
        return np.empty(shape, dtype)
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def _packed(matrix: NDArray[Any], word: Any) -> NDArray[Any]:
    packed = _empty(word, _vectors(matrix.shape[1]), _depth(len(matrix), word), LANES)
    pack(matrix, 0, packed)
    return packed


@lru_cache(4)
def _mixture_tables(mixture: Mixture) -> tuple[NDArray[Any], NDArray[Any]]:
    count, hidden = mixture.means.shape
    padded = -(-count // (4 * LANES)) * 4 * LANES
    means, log_weights = torch.zeros(hidden, padded), torch.full((padded,), -1e30)
    means[:, :count], log_weights[:count] = mixture.means.T, mixture.log_weights
    return means.numpy(), log_weights.numpy()


def _lookup_space(arithmetic: str) -> lookup.Lookup | None:
    if arithmetic == "float32":
        return None
    groups = lookup.GROUPS if arithmetic == "lookup" else 0
    sums = _empty(np.int32, groups, lookup.ENTRIES, LANES)
    return lookup.Lookup(sums, np.zeros((groups, lookup.ROWS), np.uint8))


def bare_product(
    arithmetic: str, bits: NDArray[np.int16], integers: NDArray[np.int16]
) -> Callable[[], NDArray[np.int32]]:
    """A task that multiplies as the sweeps do, a panel at a time, and returns the last panel."""
    word, (rows, terms) = WORDS[arithmetic], bits.shape
    padded = np.zeros((rows + TILE_ROWS, _vectors(terms) * LANES), np.int16)
    padded[:rows, :terms] = bits
    left = (padded.view(np.int32) if word == np.int32 else padded.astype(np.float32))[:rows]
    packed, space = _packed(integers, word), _lookup_space(arithmetic)
    out = _empty(np.int32, lookup.ROWS, gibbs.PANEL_VECTORS * LANES)

    def task() -> NDArray[np.int32]:
        for row in range(0, rows, lookup.ROWS):
            for first in range(0, len(packed), gibbs.PANEL_VECTORS):
                vectors = min(gibbs.PANEL_VECTORS, len(packed) - first)
                lookup.product(left[row : row + lookup.ROWS], packed, first, vectors, out, 0, space)
        return out

    return task


def product_seconds() -> dict[str, float]:
    """Each arithmetic's time for a small product with extreme entries; infinite if it is wrong.

    They take turns, because a shared machine has slow spells that outlast one's repeats.
    """
    terms, columns, generator = 600, 11 * LANES, np.random.default_rng(0)
    bits = generator.integers(0, 2, (lookup.ROWS, terms), dtype=np.int16)
    integers = generator.integers(-WEIGHT_LIMIT, WEIGHT_LIMIT + 1, (terms, columns), dtype=np.int16)
    bits[0], integers[:, 0] = 1, WEIGHT_LIMIT
    tasks = {name: bare_product(name, bits, integers) for name in WORDS}
    exact, best = bits.astype(np.float64) @ integers, dict.fromkeys(WORDS, math.inf)
    sound = [name for name, task in tasks.items() if np.array_equal(task()[:, :columns], exact)]
    for name in sound * _TIMINGS:
        start = time.thread_time()
        tasks[name]()
        best[name] = min(best[name], time.thread_time() - start)
    return best


@cache
def fastest_exact_arithmetic() -> str:
    """Time alone may choose among exact products, because they all give the same integers."""
    seconds, arithmetic = min(
        (seconds * (_LOOKUP_MARGIN if name == "lookup" else 1), name)
        for name, seconds in product_seconds().items()
    )
    if seconds == math.inf:
        raise PttError(
            "The compiled matrix products give wrong results on this processor. "
            "Run with --set kernels=reference, and please report the processor's model."
        )
    return arithmetic


class CpuKernels(Kernels):
    def __init__(self, threads: int = 1, arithmetic: str | None = None) -> None:
        arithmetic = arithmetic or fastest_exact_arithmetic()
        self.name, self.device = f"cpu-{arithmetic}", torch.device("cpu")
        self.arithmetic, self.word, self.threads = arithmetic, WORDS[arithmetic], threads
        self._pool = ThreadPoolExecutor(max(1, threads - 1))
        self._scratch: dict[tuple[int, ...], gibbs.Scratch] = {}

    def prepare(self, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> Machine:
        return CpuMachine(self, weights, visible_bias, hidden_bias)

    def uniform(self, key: int, first: int, count: int) -> Tensor:
        out = np.empty(count)
        draws.fill_uniform(key, first, out)
        return torch.from_numpy(out)

    def unit_uniforms(self, key: int, chains: range, units: int) -> Tensor:
        bits = np.empty((len(chains), units), np.int32)
        draws.fill_unit_uniforms(key, chains.start, chains.step, bits)
        return torch.from_numpy(bits.view(np.float32))

    def copy_rows(self, mask: Tensor, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        chosen = mask.numpy()
        for source, target in zip(sources, targets, strict=True):
            arrays.copy_rows(chosen, source.numpy(), target.numpy())

    def share(self, task: Callable[[int, slice], None], count: int, grain: int, work: int) -> None:
        """Call `task(thread, part)` on parts of `count` things, cut at multiples of `grain`."""
        threads = max(1, min(self.threads, work // WORK_PER_THREAD))
        if threads == 1 and count:
            task(0, slice(0, count))
            return
        size = max(1, -(-count // (threads * grain))) * grain
        parts = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        others = [self._pool.submit(task, *numbered) for numbered in list(enumerate(parts))[1:]]
        if parts:
            task(0, parts[0])
        for other in others:
            other.result()

    def scratch(self, thread: int, sites: int, letters: int, hidden: int) -> gibbs.Scratch:
        key = thread, sites, letters, hidden
        if key not in self._scratch:
            width = _vectors(hidden) * LANES
            tile = lookup.ROWS if self.arithmetic == "lookup" else TILE_ROWS
            # Weights that overflow the cache are streamed once for as many chains as possible.
            block = max(96, tile) if sites * letters * hidden < 1 << 19 else 1024
            shapes = (
                (self.word, block, _depth(_vectors(sites) * LANES * (letters == 1), self.word)),
                (self.word, block, _depth(width, self.word)),
                (np.int32, block, width),
                (np.int32, tile, max(letters, gibbs.PANEL_VECTORS) * LANES),
                (np.int32, sites),
            )
            parts = [_empty(*shape) for shape in shapes]
            for part in parts:
                part.fill(0)  # Rows that fill up a tile are multiplied too.
            self._scratch[key] = gibbs.Scratch._make([*parts, _lookup_space(self.arithmetic)])
        return self._scratch[key]


class CpuMachine(Machine):
    def __init__(
        self, kernels: CpuKernels, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor
    ) -> None:
        self.kernels = kernels
        sites, hidden = weights.shape[0], weights.shape[-1]
        letters = weights.shape[1] if weights.ndim == 3 else 1
        self.shape, self.width = (sites, letters, hidden), _vectors(hidden) * LANES
        self.row_work = sites * letters * (hidden + 64)  # A draw costs about 64 multiplications.
        matrix = weights.contiguous().numpy().reshape(-1, hidden)
        step = step_for(max(-float(matrix.min()), float(matrix.max())), largest_integer(weights))
        # Rows that are summed span an odd number of cache lines, so that they use all its sets.
        stride = self.width if letters == 1 or self.width < 64 else (-(-self.width // 32) | 1) * 32
        integers = _empty(np.int16, len(matrix), stride)
        kernels.share(
            lambda _, rows: arrays.round_rows(matrix[rows], 1 / step, integers[rows]),
            len(matrix),
            1,
            16 * matrix.size,
        )
        padded_bias = np.full(self.width, -1e4, np.float32)
        padded_bias[:hidden] = hidden_bias.numpy()
        self.tables = gibbs.Tables(
            letters,
            step,
            integers,
            _packed(integers if letters == 1 else integers[:0], kernels.word),
            self._by_vector(visible_bias.numpy()),
            padded_bias,
        )

    def _by_vector(self, per_unit: NDArray[Any]) -> NDArray[np.float32]:
        """One value per visible unit, as (vectors of sites, letters, LANES) padded with zeros."""
        sites, letters, _ = self.shape
        by_site = np.zeros((_vectors(sites) * LANES, letters), np.float32)
        by_site[:sites] = per_unit.reshape(sites, letters)
        return by_site.reshape(-1, LANES, letters).transpose(0, 2, 1).copy()

    @cached_property
    def to_visible(self) -> NDArray[Any]:
        """Packed only when first swept: many models are only evaluated."""
        (sites, letters, hidden), word = self.shape, self.kernels.word
        integers = self.tables.integers
        words = integers.view(np.int32) if word == np.int32 else integers.astype(np.float32)
        packed = _empty(word, _vectors(sites) * letters, _depth(hidden, word), LANES)

        def task(_: int, part: slice) -> None:
            target = packed[part.start // LANES * letters : _vectors(part.stop) * letters]
            units = words[part.start * letters : part.stop * letters]
            arrays.pack_transposed(units, letters, target)

        self.kernels.share(task, sites, LANES, 32 * integers.size)
        return packed

    def tempered(self, beta: float) -> Machine:
        machine, tables, factor = copy.copy(self), self.tables, np.float32(beta)
        hidden_bias = tables.hidden_bias.copy()
        hidden_bias[: self.shape[2]] *= factor
        machine.to_visible, machine.tables = (
            self.to_visible,
            tables._replace(
                step=float(np.float32(tables.step) * factor),
                visible_bias=tables.visible_bias * factor,
                hidden_bias=hidden_bias,
            ),
        )
        return machine

    def evaluate(self, states: Tensor) -> tuple[Tensor, Tensor]:
        rows = np.ascontiguousarray(states.numpy())
        out, energy = _empty(np.int32, len(rows), self.width), np.empty(len(rows))

        def task(thread: int, part: slice) -> None:
            work = self.kernels.scratch(thread, *self.shape)
            gibbs.evaluate(self.tables, rows[part], out[part], energy[part], work)

        sites, _, hidden = self.shape
        self.kernels.share(task, len(rows), TILE_ROWS, len(rows) * sites * hidden)
        return torch.from_numpy(out), torch.from_numpy(energy)

    def offer_flip(self, fields: Tensor, unit: int, key: int, first: int) -> None:
        column = self._by_vector(self.tables.integers[:, unit] * self.tables.step).ravel()
        boosts = np.exp(np.multiply.outer([1.0, -1.0], column).clip(-80, 80)).astype(np.float32)
        model, raw = (self.tables, self.to_visible), fields.numpy()

        def task(thread: int, part: slice) -> None:
            scratch = self.kernels.scratch(thread, *self.shape)
            block = len(scratch.fields)
            work = np.empty(block, np.int64), _empty(np.int32, block, 2 * LANES), scratch
            flips.offer_flip(*model, raw[part], unit, boosts, key, first + part.start, *work)

        self.kernels.share(task, len(raw), TILE_ROWS, len(raw) * self.row_work)

    def mixed_energy(self, fields: Tensor, energy: Tensor, mixture: Mixture) -> Tensor:
        (means, log_weights), raw, mixed = _mixture_tables(mixture), fields.numpy(), energy.clone()

        def task(_: int, part: slice) -> None:
            out = np.empty_like(log_weights), mixed.numpy()[part]
            gibbs.mix_energy(self.tables, raw[part], means, log_weights, mixture.own, *out)

        self.kernels.share(task, len(raw), 1, 2 * len(raw) * means.size)
        return mixed

    def sweep(self, states: Tensor, fields: Tensor, key: int, first: int, count: int) -> Tensor:
        rows, out, energy = states.numpy(), fields.numpy(), np.empty(states.shape[0])
        model = self.tables, self.to_visible

        def task(thread: int, part: slice) -> None:
            work = self.kernels.scratch(thread, *self.shape)
            chains = rows[part], out[part], energy[part]
            gibbs.sweep(*model, *chains, key, first + part.start, count, work)

        self.kernels.share(task, len(rows), TILE_ROWS, count * len(rows) * self.row_work)
        return torch.from_numpy(energy)

    def add_statistics(self, states: Tensor, fields: Tensor, sign: int, sums: Tensor) -> None:
        sites, letters, hidden = self.shape
        flat, size = sums.numpy(), sites * letters * hidden
        pairs, counts, hidden_sums = flat[:size], flat[size:-hidden], flat[-hidden:]
        add = self._add_binary if letters == 1 else self._add_potts
        for start in range(0, states.shape[0], _STATISTICS_ROWS):
            rows = slice(start, start + _STATISTICS_ROWS)
            raw = fields.numpy()[rows]
            means = _empty(np.int16, *raw.shape)
            statistics.quantise_means(self.tables, raw, sign, means)
            statistics.add_columns(means, 0, 1, hidden_sums)
            add(states.numpy()[rows], means, sign * MEAN_SCALE, pairs, counts)

    def _add_binary(self, states: Any, means: Any, one: int, pairs: Any, counts: Any) -> None:
        packed_means, word = _packed(means, self.kernels.word), self.kernels.word
        pairs = pairs.reshape(len(counts), -1)

        def task(_: int, part: slice) -> None:
            work = _empty(word, 1, *packed_means.shape[1:])
            tile = _empty(np.int32, TILE_ROWS, self.width)
            statistics.add_binary_pairs(states, part.start, packed_means, pairs[part], work, tile)
            statistics.add_columns(states, part.start, one, counts[part])

        self.kernels.share(task, len(counts), LANES, len(states) * pairs.size)

    def _add_potts(self, states: Any, means: Any, one: int, pairs: Any, counts: Any) -> None:
        sites, letters, hidden = self.shape
        pairs, counts = pairs.reshape(self.shape), counts.reshape(sites, letters)

        def task(_: int, part: slice) -> None:
            group = _empty(np.int32, statistics.SITE_GROUP * letters, statistics.COLUMN_GROUP)
            sums = pairs[part], counts[part]
            statistics.add_potts_pairs(states, part.start, means, one, *sums, group)

        self.kernels.share(task, sites, statistics.SITE_GROUP, 4 * len(states) * sites * hidden)
