"""The GPU backend's Python side: memory, tiles and launches. Nothing here waits for the device.

Sizes are run-time arguments and tiles depend only on the kind of unit, so a model of any shape
runs the same binaries as a small one with as many letters.
"""

import copy
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ptt_dist.kernels.counters import derive
from ptt_dist.kernels.gpu import draws, gibbs, moves, rows, statistics
from ptt_dist.kernels.gpu.graphs import Replayed
from ptt_dist.kernels.gpu.launcher import Launcher
from ptt_dist.kernels.gpu.weights import pack
from ptt_dist.kernels.interface import Kernels, Machine, Mixture, T, largest_integer

HIDDEN_DEPTH = 64  # Hidden units in one step of a product; fields are padded to a multiple.
VECTOR = 256  # Entries in one step of the kernels that multiply no matrices.


def _tiles(count: int, size: int) -> int:
    return -(-count // size)


def _padded(count: int, size: int) -> int:
    return _tiles(count, size) * size


class VisibleTile(NamedTuple):
    """Of the product towards the visible units. It holds whole sites, of `slots` columns each."""

    chains: int
    sites: int
    slots: int
    depth: int


@cache
def _visible_tile(letters: int) -> VisibleTile:
    slots = 1 << (letters - 1).bit_length()
    # The widest take fewer chains, to stay within the registers.
    return VisibleTile(64 if slots <= 64 else 16, max(1, 64 // slots), slots, HIDDEN_DEPTH)


def _require(name: str, tensor: Tensor, dtype: torch.dtype, *shape: int) -> None:
    """A kernel would read or write out of bounds without any error."""
    if tensor.dtype != dtype or tensor.shape != shape:
        raise ValueError(
            f"{name} must be {dtype} of shape {shape}, "
            f"not {tensor.dtype} of shape {tuple(tensor.shape)}."
        )


class TritonKernels(Kernels):
    name = "triton"

    def __init__(self, device: torch.device) -> None:
        self.device, self.launch = device, Launcher(device)

    def prepare(self, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> Machine:
        return TritonMachine(self.launch, weights, visible_bias, hidden_bias)

    def uniform(self, key: int, first: int, count: int) -> Tensor:
        out = torch.empty(count, dtype=torch.float64, device=self.device)
        if count:
            grid = _tiles(count, VECTOR), 1, 1
            self.launch(draws.fill_uniform, grid, (out, key, first, count), (VECTOR,))
        return out

    def unit_uniforms(self, key: int, chains: range, units: int) -> Tensor:
        out = torch.empty(len(chains), units, device=self.device)
        if out.numel():
            grid = _tiles(len(chains), 32) * _tiles(units, 32), 1, 1
            arguments = out, key, chains.start, chains.step, len(chains), units
            self.launch(draws.fill_unit_uniforms, grid, arguments, (32,))
        return out

    def replayed(self, function: Callable[[Tensor], T]) -> Callable[[Tensor], T]:
        return Replayed(function) if self.device.type == "cuda" else function

    def copy_rows(self, mask: Tensor, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        pairs, count = [], len(mask)
        for source, target in zip(sources, targets, strict=True):
            alike = source.shape == target.shape and source.dtype == target.dtype
            if not (alike and target.shape[0] == count and target.is_contiguous()):
                super().copy_rows(mask, [source], [target])
            elif target.numel():
                pairs.append((source.contiguous(), target, target.numel() // count))
        pairs += [(mask, mask, 0)] * (-len(pairs) % rows.PAIRS)
        for start in range(0, len(pairs), rows.PAIRS):
            some = pairs[start : start + rows.PAIRS]
            arguments = mask.contiguous(), *(item for pair in some for item in pair)
            types = tuple(source.dtype for source, _, _ in some)
            self.launch(rows.copy_rows, (count, 1, 1), arguments, (VECTOR,), types)


class TritonMachine(Machine):
    def __init__(
        self, launch: Launcher, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor
    ) -> None:
        self.launch, self.device, self.binary = launch, weights.device, weights.ndim == 2
        sites, hidden = weights.shape[0], weights.shape[-1]
        letters = 1 if self.binary else weights.shape[1]
        self.shape = sites, letters, hidden
        # Binary models are small: tiles of 32 cut 1,000 chains × 100 units into 128 programs.
        self.block, self.depth = (32, 128) if self.binary else (64, 64)
        self.span, self.width = _padded(sites, self.depth), _padded(hidden, HIDDEN_DEPTH)
        self._hold(self._empty(torch.float32, 4 + self.width + sites * letters))
        self.to_hidden = self._empty(torch.int8, letters, self.width, 2, self.span)
        self.to_visible = self._empty(torch.int8, self.span, letters, 2, self.width)
        given = weights.contiguous(), visible_bias.contiguous(), hidden_bias.contiguous()
        peak = torch.linalg.vector_norm(weights, math.inf)
        own = self.step, self.visible_bias, self.hidden_bias, self.to_hidden, self.to_visible
        sizes = largest_integer(weights), *self.shape, self.span, self.width
        grid = (self.span // self.block) * (self.width // self.block), letters, 1
        launch(pack, grid, (*given, peak, *own, *sizes), (self.block,))

    def _hold(self, numbers: Tensor) -> None:
        """The step and the biases, each aligned to 16 bytes."""
        self._numbers, sizes = numbers, [4, self.width, self.shape[0] * self.shape[1]]
        self.step, self.hidden_bias, self.visible_bias = numbers.split_with_sizes(sizes)

    def tempered(self, beta: float) -> Machine:
        machine = copy.copy(self)
        machine._hold(self._numbers * beta)
        return machine

    def evaluate(self, states: Tensor) -> tuple[Tensor, Tensor]:
        fields = self._empty(torch.int32, states.shape[0], self.width)
        if not self._count(states, fields):
            return fields, self._empty(torch.float64, 0)
        states = states.contiguous()
        self._to_hidden(states, fields, self.to_hidden, None, 0)  # No bits are written.
        return fields, self._energy(states, fields)

    def sweep(self, states: Tensor, fields: Tensor, key: int, first: int, count: int) -> Tensor:
        if not (chains := self._count(states, fields)):
            return self._empty(torch.float64, 0)
        if not (states.is_contiguous() and fields.is_contiguous()):
            dense_states, dense_fields = states.contiguous(), fields.contiguous()
            energy = self.sweep(dense_states, dense_fields, key, first, count)
            states.copy_(dense_states)
            fields.copy_(dense_fields)
            return energy
        bits, (grid, tile) = self._draw_hidden(fields, derive(key, 0), first), self._visible(chains)
        tensors = bits, self.to_visible, self.step, self.visible_bias, states
        sizes = first, chains, *self.shape[:2], self.width
        for index in range(count):
            arguments = *tensors, derive(key, 2 * index + 1), *sizes
            self.launch(gibbs.hidden_to_visible, grid, arguments, tile)
            next_key = derive(key, 2 * index + 2) if index + 1 < count else None
            self._to_hidden(states, fields, bits, next_key, first)
        return self._energy(states, fields)

    def offer_flip(self, fields: Tensor, unit: int, key: int, first: int) -> None:
        _require("fields", fields, torch.int32, chains := fields.shape[0], self.width)
        if not chains:
            return
        dense = fields.contiguous()
        bits, (grid, tile) = self._draw_hidden(dense, derive(key, 0), first), self._visible(chains)
        gains = self._empty(torch.int64, chains, tiles := _tiles(self.shape[0], tile.sites))
        tensors = bits, self.to_visible, self.step, self.visible_bias, gains
        sizes = chains, *self.shape[:2], self.width
        self.launch(moves.flip_gains, grid, (*tensors, unit, *sizes), tile)
        arguments = bits, gains, self.hidden_bias, dense, derive(key, 1), first, unit, tiles
        self.launch(moves.decide_flip, (chains, 1, 1), (*arguments, self.width), (VECTOR,))
        if dense is not fields:
            fields.copy_(dense)

    def mixed_energy(self, fields: Tensor, energy: Tensor, mixture: Mixture) -> Tensor:
        (components, hidden), chains = mixture.means.shape, fields.shape[0]
        _require("fields", fields, torch.int32, chains, self.width)
        _require("energy", energy, torch.float64, chains)
        _require("log_weights", mixture.log_weights, torch.float64, components)
        out = self._empty(torch.float64, chains)
        if chains:
            # Integers times multiples of 1/256 add up exactly in float64, so in any order.
            products = torch.nn.functional.linear(fields[:, :hidden].double(), mixture.means)
            inputs = fields.contiguous(), energy.contiguous(), products, mixture.log_weights
            sizes = math.log(mixture.own), components, hidden, self.width
            arguments = *inputs, self.step, self.hidden_bias, out, *sizes
            self.launch(moves.mix_energy, (chains, 1, 1), arguments, (VECTOR,))
        return out

    def add_statistics(self, states: Tensor, fields: Tensor, sign: int, sums: Tensor) -> None:
        (sites, letters, hidden), block = self.shape, self.block
        _require("sums", sums, torch.int32, sites * letters * (hidden + 1) + hidden)
        if not (chains := self._count(states, fields)):
            return
        depth = _padded(chains, self.depth)
        down, across = _tiles(sites + 1, block), _tiles(hidden + 1, block)
        by_site = self._empty(torch.uint8, down * block, depth)
        by_unit = self._empty(torch.int8, across * block, 2, depth)
        inputs = states.contiguous(), fields.contiguous(), self.step, self.hidden_bias
        dense = sums.contiguous()
        self.launch(
            statistics.transpose_factors,
            (max(down, across) * (depth // block), 1, 1),
            (*inputs, by_site, by_unit, chains, sites, hidden, self.width, depth),
            (self.binary, block),
        )
        self.launch(
            statistics.add_sums,
            (down * across, letters, 1),
            (by_site, by_unit, dense, sign, *self.shape, depth),
            (self.binary, block, self.depth),
        )
        if dense is not sums:
            sums.copy_(dense)

    def _empty(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def _count(self, states: Tensor, fields: Tensor) -> int:
        chains = states.shape[0]
        _require("states", states, torch.uint8, chains, self.shape[0])
        _require("fields", fields, torch.int32, chains, self.width)
        return chains

    def _hidden_grid(self, chains: int) -> tuple[int, int, int]:
        return _tiles(chains, self.block) * (self.width // self.block), 1, 1

    def _visible(self, chains: int) -> tuple[tuple[int, int, int], VisibleTile]:
        tile = _visible_tile(self.shape[1])
        return (_tiles(chains, tile.chains) * _tiles(self.shape[0], tile.sites), 1, 1), tile

    def _draw_hidden(self, fields: Tensor, key: int, first: int) -> Tensor:
        bits = self._empty(torch.int8, chains := fields.shape[0], self.width)
        tensors = fields, self.step, self.hidden_bias, bits
        arguments = *tensors, key, first, chains, self.shape[2], self.width
        self.launch(gibbs.draw_hidden, self._hidden_grid(chains), arguments, (self.block,))
        return bits

    def _to_hidden(
        self, states: Tensor, fields: Tensor, bits: Tensor, key: int | None, first: int
    ) -> None:
        """Draw `bits` with `key`; without a key, store the fields instead."""
        tensors, chains = (
            (states, self.to_hidden, self.step, self.hidden_bias, fields, bits),
            states.shape[0],
        )
        draw = (0, 0, 0) if key is None else (1, key, first)
        arguments = *tensors, *draw, chains, *self.shape, self.span, self.width
        tile = self.binary, self.block, self.depth
        self.launch(gibbs.visible_to_hidden, self._hidden_grid(chains), arguments, tile)

    def _energy(self, states: Tensor, fields: Tensor) -> Tensor:
        out = self._empty(torch.float64, chains := states.shape[0])
        tensors = states, fields, self.step, self.visible_bias, self.hidden_bias, out
        arguments = *tensors, *self.shape, self.width
        self.launch(gibbs.energy, (chains, 1, 1), arguments, (self.binary, VECTOR))
        return out
