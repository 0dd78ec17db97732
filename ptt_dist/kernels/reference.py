"""The plain PyTorch backend: the oracle of the fast ones, and the fallback on any device.

Elementwise work is in float64, because torch's float32 functions round differently at different
positions of a tensor, which would make results depend on how the chains are split.
"""

import copy
import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ptt_dist.kernels.counters import chain_uniforms, derive, unit_uniforms
from ptt_dist.kernels.interface import (
    CERTAIN,
    FLOAT_DEPTH,
    MEAN_SCALE,
    Kernels,
    Machine,
    Mixture,
    rounding_step,
)

ENERGY_GRID = 2.0**-20  # Rounding to it hides the last bits, which may still vary with position.


def integer_product(bits: Tensor, integers: Tensor) -> Tensor:
    """The exact int32 product of float32 matrices that hold 0/1 and 16-bit integers."""
    total = torch.zeros(len(bits), integers.shape[1], dtype=torch.int32, device=bits.device)
    for left, right in zip(bits.split(FLOAT_DEPTH, 1), integers.split(FLOAT_DEPTH), strict=True):
        total += (left @ right).int()
    return total


def one_hot(states: Tensor, visible_shape: tuple[int, ...]) -> Tensor:
    """float32 (chains, units). Binary states are their own units."""
    if len(visible_shape) == 1:
        return states.float()
    letters = torch.arange(visible_shape[1], device=states.device)
    return (states[:, :, None] == letters).flatten(1).float()


class ReferenceMachine(Machine):
    def __init__(self, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> None:
        step = rounding_step(weights)
        self.visible_shape = weights.shape[:-1]
        self.integers = (weights / step).round().flatten(0, -2)
        self.step = step.double()
        self.visible_bias = visible_bias.flatten().double()
        self.hidden_bias = hidden_bias.double()

    def tempered(self, beta: float) -> Machine:
        machine = copy.copy(self)
        machine.step, machine.visible_bias = self.step * beta, self.visible_bias * beta
        machine.hidden_bias = self.hidden_bias * beta
        return machine

    def evaluate(self, states: Tensor) -> tuple[Tensor, Tensor]:
        units = one_hot(states, self.visible_shape)
        fields = integer_product(units, self.integers)
        return fields, self._energy(units, fields)

    def _energy(self, units: Tensor, fields: Tensor) -> Tensor:
        hidden_part = softplus(self._hidden_logits(fields), threshold=40).sum(1)
        energy = -(units.double() @ self.visible_bias) - hidden_part
        return (energy / ENERGY_GRID).round() * ENERGY_GRID

    def sweep(self, states: Tensor, fields: Tensor, key: int, first: int, count: int) -> Tensor:
        def uniform(half_sweep: int, units: int) -> Tensor:
            chains = range(first, first + len(states))
            return unit_uniforms(derive(key, half_sweep), chains, units, states.device)

        for index in range(count):
            means = self._hidden_logits(fields).sigmoid()
            hidden = uniform(2 * index, means.shape[1]) < means
            states.copy_(self._draw_visible(hidden, uniform(2 * index + 1, states.shape[1])))
            fields.copy_(integer_product(one_hot(states, self.visible_shape), self.integers))
        return self._energy(one_hot(states, self.visible_shape), fields)

    def offer_flip(self, fields: Tensor, unit: int, key: int, first: int) -> None:
        count, hidden_units = len(fields), len(self.hidden_bias)
        uniform = unit_uniforms(
            derive(key, 0), range(first, first + count), hidden_units, fields.device
        )
        hidden = uniform < self._hidden_logits(fields).sigmoid()
        change = 1 - 2 * hidden[:, unit].double()
        logits = self._visible_logits(hidden)
        flipped = logits + change[:, None] * (self.integers[:, unit].double() * self.step)
        gain = self._log_norm(flipped) - self._log_norm(logits) + change * self.hidden_bias[unit]
        decisive = torch.from_numpy(chain_uniforms(derive(key, 1), first, count)).to(fields.device)
        hidden[:, unit] ^= decisive.log() < gain
        fields[:, :hidden_units] = (2 * hidden.int() - 1) * CERTAIN

    def mixed_energy(self, fields: Tensor, energy: Tensor, mixture: Mixture) -> Tensor:
        inputs = fields[:, : len(self.hidden_bias)].double() * self.step
        components = (inputs @ mixture.means.T + mixture.log_weights).logsumexp(1)
        relative = components - softplus(inputs + self.hidden_bias, threshold=40).sum(1)
        own = math.log(mixture.own)
        gain = own + softplus(relative - own, threshold=40)
        return energy - (gain / ENERGY_GRID).round() * ENERGY_GRID

    def add_statistics(self, states: Tensor, fields: Tensor, sign: int, sums: Tensor) -> None:
        units = one_hot(states, self.visible_shape)
        means = (self._hidden_logits(fields).sigmoid() * MEAN_SCALE).round().float()
        pairs = integer_product(units.T, means).flatten()
        sums += sign * torch.cat([pairs, units.int().sum(0) * MEAN_SCALE, means.int().sum(0)]).int()

    def _hidden_logits(self, fields: Tensor) -> Tensor:
        return fields[:, : len(self.hidden_bias)].double() * self.step + self.hidden_bias

    def _visible_logits(self, hidden: Tensor) -> Tensor:
        fields = integer_product(hidden.float(), self.integers.T)
        return fields.double() * self.step + self.visible_bias

    def _log_norm(self, logits: Tensor) -> Tensor:
        if len(self.visible_shape) == 1:
            return softplus(logits, threshold=40).sum(1)
        return logits.view(-1, *self.visible_shape).logsumexp(2).sum(1)

    def _draw_visible(self, hidden: Tensor, uniform: Tensor) -> Tensor:
        logits = self._visible_logits(hidden)
        if len(self.visible_shape) == 1:
            return uniform < logits.sigmoid()
        cumulative = logits.view(-1, *self.visible_shape).softmax(2).cumsum(2)
        return (cumulative[:, :, :-1] < uniform[:, :, None]).sum(2)


class ReferenceKernels(Kernels):
    name = "reference"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def prepare(self, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> Machine:
        return ReferenceMachine(weights, visible_bias, hidden_bias)

    def uniform(self, key: int, first: int, count: int) -> Tensor:
        return torch.from_numpy(chain_uniforms(key, first, count)).to(self.device)

    def unit_uniforms(self, key: int, chains: range, units: int) -> Tensor:
        return unit_uniforms(key, chains, units, self.device)
