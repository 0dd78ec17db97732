"""What every backend provides, and the fixed-point arithmetic that they share.

Visible states are uint8, (chains, sites). Weights are (sites, hidden) for binary units and
(sites, q, hidden) for q states. A *field* is v·W in units of the weights' rounding step: an exact
int32, the same in any order of summation and for any split of the chains.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
WEIGHT_LIMIT = 127 * 256 + 127  # The largest integer that splits into two signed bytes.
MEAN_SCALE = 1 << 14  # Hidden means enter the gradient as multiples of 1 / MEAN_SCALE.
MAX_ROWS = (1 << 31) // MEAN_SCALE - 1  # So many quantised means still add up within int32.
FLOAT_DEPTH = 512  # So many 16-bit integers add up exactly in float32: 512 · 2^15 = 2^24.
CERTAIN = 1 << 30  # A field of at least 1,024, which leaves a hidden unit no choice.


def largest_integer(weights: Tensor) -> int:
    """Of the rounded weights, so that no field overflows int32."""
    return min(WEIGHT_LIMIT, ((1 << 31) - 1) // max(weights.shape[0], weights.shape[-1]))


def step_for(peak: float, limit: int) -> float:
    """The power of two whose multiples, up to `limit`, cover weights as large as `peak`."""
    # The quarter keeps rounded weights on their step when they are rounded again.
    return 2.0 ** max(math.frexp(peak / (limit + 0.25))[1], -20)


def rounding_step(weights: Tensor) -> Tensor:
    """`step_for` as a scalar on the weights' device, which the host need not wait for."""
    low, high = torch.aminmax(weights)
    ratio = torch.maximum(-low, high).double() / (largest_integer(weights) + 0.25)
    exponent = torch.frexp(ratio).exponent.clamp(min=-20)
    return ((exponent + 127) << 23).view(torch.float32)


def round_weights(weights: Tensor) -> Tensor:
    """The weights as every backend samples them."""
    step = rounding_step(weights)
    return (weights / step).round_().mul_(step)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The weight own·exp(−H(v)) + Σₖ exp(log_weights[k] + a·v + v·W·means[k]), in float64."""

    own: float
    means: Tensor  # (components, hidden), multiples of 1/256.
    log_weights: Tensor


class Machine(ABC):
    """An RBM with rounded weights, laid out for one backend. It never changes."""

    @abstractmethod
    def tempered(self, beta: float) -> "Machine":
        """The model βW, βa, βb, which shares the rounded weights. It is not for `offer_flip`."""

    @abstractmethod
    def evaluate(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The fields, int32 (chains, ≥ hidden), and the energies H(v), float64 (chains,)."""

    @abstractmethod
    def sweep(self, states: Tensor, fields: Tensor, key: int, first: int, count: int) -> Tensor:
        """Run `count` Gibbs sweeps on `states` and their `fields` in place; return the energies.

        Row i is global chain `first + i`. Sweep s draws the hidden units from
        `derive(key, 2 * s)`, then the visible ones from `derive(key, 2 * s + 1)`.
        """

    @abstractmethod
    def offer_flip(self, fields: Tensor, unit: int, key: int, first: int) -> None:
        """Draw h, then flip its `unit` by Metropolis' rule with the visible layer summed out.

        A strong unit is held in place by the v that it generates, and only moves this way. The
        fields become ±CERTAIN, so that the sweep which must follow starts from this h. h comes from
        `derive(key, 0)`, and the decision from `derive(key, 1)`.
        """

    @abstractmethod
    def mixed_energy(self, fields: Tensor, energy: Tensor, mixture: Mixture) -> Tensor:
        """Minus the logarithm of the mixture's weight, from what `evaluate` gave."""

    @abstractmethod
    def add_statistics(self, states: Tensor, fields: Tensor, sign: int, sums: Tensor) -> None:
        """Add `sign` (±1) times the rows' sums of v·⟨h⟩, v and ⟨h⟩ to `sums`.

        `sums` is int32 in units of 1 / MEAN_SCALE: weights, visible and hidden biases, end to end.
        """


class Kernels(ABC):
    """One backend on one device."""

    name: str
    device: torch.device

    @abstractmethod
    def prepare(self, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> Machine:
        """Round and lay out float32 parameters that lie on this device."""

    @abstractmethod
    def uniform(self, key: int, first: int, count: int) -> Tensor:
        """One float64 in (0, 1) for each global chain from `first` on."""

    @abstractmethod
    def unit_uniforms(self, key: int, chains: range, units: int) -> Tensor:
        """`counters.unit_uniforms` on this device."""

    def replayed(self, function: Callable[[Tensor], T]) -> Callable[[Tensor], T]:
        """`function`, made cheaper to call again, if it always does the same work on the device.

        Other tensors that it uses must stay where they are. A result lasts until the next call.
        """
        return function

    def copy_rows(self, mask: Tensor, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        """Overwrite the rows of each target where `mask` holds with those of its source."""
        for source, target in zip(sources, targets, strict=True):
            rows = mask.view(-1, *[1] * (source.ndim - 1))
            torch.where(rows, source, target, out=target)
