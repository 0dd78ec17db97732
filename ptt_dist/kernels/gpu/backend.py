"""The GPU backend's Python side: memory, tiles and launches. Nothing here waits for the device.

Sizes are run-time arguments and tiles depend only on the kind of unit, so a model of any shape
runs the same binaries as a small one with as many letters.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ptt_dist.kernels.counters import derive
from ptt_dist.kernels.gpu import draws, gibbs, rows, statistics
from ptt_dist.kernels.gpu.weights import pack
from ptt_dist.kernels.interface import Kernels, Machine, Mixture, rounding_step
from ptt_dist.kernels.reference import ReferenceMachine

HIDDEN_DEPTH = 64  # Hidden units in one step of a product; fields are padded to a multiple.
VECTOR = 256  # Entries in one step of the kernels that multiply no matrices.


def _tiles(count: int, size: int) -> int:
    return -(-count // size)


def _padded(count: int, size: int) -> int:
    return _tiles(count, size) * size


def _current(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current CUDA device, wherever its arguments lie."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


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
        self.device = device

    def prepare(self, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> Machine:
        return TritonMachine(weights, visible_bias, hidden_bias)

    def uniform(self, key: int, first: int, count: int) -> Tensor:
        out = torch.empty(count, dtype=torch.float64, device=self.device)
        if count:
            with _current(self.device):
                draws.fill_uniform[(_tiles(count, VECTOR),)](out, key, first, count, VECTOR)
        return out

    def copy_rows(self, mask: Tensor, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        pairs, count = [], len(mask)
        for source, target in zip(sources, targets, strict=True):
            alike = source.shape == target.shape and source.dtype == target.dtype
            if not (alike and len(target) == count and target.is_contiguous()):
                super().copy_rows(mask, [source], [target])
            elif target.numel():
                pairs.append((source.contiguous(), target, target.numel() // count))
        pairs += [(mask, mask, 0)] * (-len(pairs) % rows.PAIRS)
        with _current(self.device):
            for start in range(0, len(pairs), rows.PAIRS):
                arguments = [item for pair in pairs[start : start + rows.PAIRS] for item in pair]
                rows.copy_rows[(count,)](mask.contiguous(), *arguments, VECTOR)


class TritonMachine(Machine):
    def __init__(self, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> None:
        self.device, self.binary = weights.device, weights.ndim == 2
        sites, hidden = weights.shape[0], weights.shape[-1]
        letters = 1 if self.binary else weights.shape[1]
        self.shape = sites, letters, hidden
        # Binary models are small: tiles of 32 cut 1,000 chains × 100 units into 128 programs.
        self.block, self.depth = (32, 128) if self.binary else (64, 64)
        self.span, self.width = _padded(sites, self.depth), _padded(hidden, HIDDEN_DEPTH)
        # Copies, because the optimiser goes on to change its parameters in place.
        self.visible_bias = visible_bias.reshape(sites * letters).clone()
        self.hidden_bias = hidden_bias.reshape(hidden).clone()
        self.step, self._weights = rounding_step(weights), weights
        self.to_hidden = self._empty(torch.int8, letters, self.width, 2, self.span)
        self.to_visible = self._empty(torch.int8, self.span, letters, 2, self.width)
        tables = self.step, self.to_hidden, self.to_visible
        with _current(self.device):
            grid = (self.span // self.block) * (self.width // self.block), letters
            sizes = *self.shape, self.span, self.width
            pack[grid](weights.contiguous(), *tables, *sizes, self.block)

    @cached_property
    def _plain(self) -> ReferenceMachine:
        """For the two operations that run once a round, in PyTorch on the same device."""
        return ReferenceMachine(self._weights, self.visible_bias, self.hidden_bias)

    def offer_flip(self, fields: Tensor, unit: int, key: int, first: int) -> None:
        self._plain.offer_flip(fields, unit, key, first)

    def mixed_energy(self, fields: Tensor, energy: Tensor, mixture: Mixture) -> Tensor:
        return self._plain.mixed_energy(fields, energy, mixture)

    def evaluate(self, states: Tensor) -> tuple[Tensor, Tensor]:
        fields = self._empty(torch.int32, len(states), self.width)
        self._check(states, fields)
        if not len(states):
            return fields, self._empty(torch.float64, 0)
        states = states.contiguous()
        with _current(self.device):
            self._to_hidden(states, fields, self._empty(torch.int8, 0), None, 0)
            return fields, self._energy(states, fields)

    def sweep(self, states: Tensor, fields: Tensor, key: int, first: int, count: int) -> Tensor:
        self._check(states, fields)
        if not len(states):
            return self._empty(torch.float64, 0)
        if not (states.is_contiguous() and fields.is_contiguous()):
            dense_states, dense_fields = states.contiguous(), fields.contiguous()
            energy = self.sweep(dense_states, dense_fields, key, first, count)
            states.copy_(dense_states)
            fields.copy_(dense_fields)
            return energy
        bits = self._empty(torch.int8, len(states), self.width)
        with _current(self.device):
            if count:
                self._draw_hidden(fields, bits, derive(key, 0), first)
            for index in range(count):
                self._to_visible(bits, states, derive(key, 2 * index + 1), first)
                next_key = derive(key, 2 * index + 2) if index + 1 < count else None
                self._to_hidden(states, fields, bits, next_key, first)
            return self._energy(states, fields)

    def add_statistics(self, states: Tensor, fields: Tensor, sign: int, sums: Tensor) -> None:
        (sites, letters, hidden), chains, block = self.shape, len(states), self.block
        self._check(states, fields)
        _require("sums", sums, torch.int32, sites * letters * (hidden + 1) + hidden)
        if not chains:
            return
        depth = _padded(chains, self.depth)
        down, across = _tiles(sites + 1, block), _tiles(hidden + 1, block)
        by_site = self._empty(torch.uint8, down * block, depth)
        by_unit = self._empty(torch.int8, across * block, 2, depth)
        inputs = states.contiguous(), fields.contiguous(), self.step, self.hidden_bias
        dense = sums.contiguous()
        with _current(self.device):
            statistics.transpose_factors[(max(down, across) * (depth // block),)](
                *inputs, by_site, by_unit, chains, sites, hidden, self.width, depth,
                self.binary, block,
            )  # fmt: skip
            statistics.add_sums[down * across, letters](
                by_site, by_unit, dense, sign, *self.shape, depth, self.binary, block, self.depth
            )
        if dense is not sums:
            sums.copy_(dense)

    def _empty(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def _check(self, states: Tensor, fields: Tensor) -> None:
        _require("states", states, torch.uint8, len(states), self.shape[0])
        _require("fields", fields, torch.int32, len(states), self.width)

    def _hidden_grid(self, chains: int) -> tuple[int]:
        return (_tiles(chains, self.block) * (self.width // self.block),)

    def _draw_hidden(self, fields: Tensor, bits: Tensor, key: int, first: int) -> None:
        sizes = len(bits), self.shape[2], self.width
        gibbs.draw_hidden[self._hidden_grid(len(bits))](
            fields, self.step, self.hidden_bias, bits, key, first, *sizes, self.block
        )

    def _to_hidden(
        self, states: Tensor, fields: Tensor, bits: Tensor, key: int | None, first: int
    ) -> None:
        """Draw `bits` with `key`; without a key, store the fields instead."""
        tensors = states, self.to_hidden, self.step, self.hidden_bias, fields, bits
        draw = (0, 0, 0) if key is None else (1, key, first)
        sizes = len(states), *self.shape, self.span, self.width
        gibbs.visible_to_hidden[self._hidden_grid(len(states))](
            *tensors, *draw, *sizes, self.binary, self.block, self.depth
        )

    def _to_visible(self, bits: Tensor, states: Tensor, key: int, first: int) -> None:
        sites, letters, _ = self.shape
        slots = 1 << (letters - 1).bit_length()
        # A tile holds whole sites. The widest take fewer chains, to stay within the registers.
        tile_sites = max(1, 64 // slots)
        tile_chains = 64 if slots <= 64 else 16
        tensors = bits, self.to_visible, self.step, self.visible_bias, states
        sizes = len(states), sites, letters, self.width
        gibbs.hidden_to_visible[(_tiles(len(states), tile_chains) * _tiles(sites, tile_sites),)](
            *tensors, key, first, *sizes, tile_chains, tile_sites, slots, HIDDEN_DEPTH
        )

    def _energy(self, states: Tensor, fields: Tensor) -> Tensor:
        out = self._empty(torch.float64, len(states))
        tensors = states, fields, self.step, self.visible_bias, self.hidden_bias, out
        gibbs.energy[(len(states),)](*tensors, *self.shape, self.width, self.binary, VECTOR)
        return out
