"""A search for a model's modes, as mean-field states: one hidden mean per unit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import softplus

from ptt_dist.kernels.counters import chain_uniforms, derive, unit_uniforms
from ptt_dist.model.rbm import Rbm

LEVELS = 256  # Hidden means are multiples of 1 / LEVELS, so that products with them are exact.
CANDIDATES, RELAXATIONS = 1024, 3
NEGLIGIBLE = 30  # Nats under the heaviest state, at which one far from the data is dropped.
Deal = Callable[[Callable[[Tensor], Tensor], Sequence[Tensor]], Tensor]


@dataclass(frozen=True)
class Profiles:
    """The visible layer's distributions, of independent sites, that some hidden means call up."""

    logits: Tensor  # (profiles, units)
    means: Tensor
    log_norms: Tensor

    @classmethod
    def given(cls, model: Rbm, hidden_means: Tensor) -> "Profiles":
        weights, visible_bias, _ = model.shape.split(model.values)
        logits = torch.addmm(visible_bias, hidden_means, weights.T)
        if model.shape.is_binary:
            norms, means = softplus(logits), logits.sigmoid()
        else:  # With the letters in the middle, torch works on whole vectors of sites.
            by_letter = (
                logits.view(-1, *model.shape.visible)
                .transpose(1, 2)
                .clone(memory_format=torch.contiguous_format)
            )
            top = by_letter.amax(1, keepdim=True)
            totals = by_letter.sub_(top).exp_().sum(1, keepdim=True)
            norms, means = (
                (totals.log() + top)[:, 0],
                by_letter.div_(totals).transpose(1, 2).flatten(1),
            )
        return cls(logits, means, norms.sum(1))

    def hidden_logits(self, model: Rbm) -> Tensor:
        weights, _, hidden_bias = model.shape.split(model.values)
        return torch.addmm(hidden_bias, self.means, weights)

    def log_weights(self, model: Rbm) -> Tensor:
        """Lower bounds on the weight that `model` has near each profile."""
        hidden_part = softplus(self.hidden_logits(model)).sum(1)
        entropies = self.log_norms - (self.means * self.logits).sum(1)
        return self.means @ model.visible_bias.flatten() + hidden_part + entropies


def _relax(model: Rbm, means: Tensor) -> Tensor:
    """The states that `means` lead to, in levels, with their `log_weights` as a last column."""
    for _ in range(RELAXATIONS):
        profiles = Profiles.given(model, means)
        means = profiles.hidden_logits(model).sigmoid_()
    return torch.cat([(means * LEVELS).round(), profiles.log_weights(model)[:, None]], 1)


def _in_turn(task: Callable[[Tensor], Tensor], blocks: Sequence[Tensor]) -> Tensor:
    return torch.cat([task(block) for block in blocks]).cpu()


def _scrambled(means: Tensor, key: int) -> Tensor:
    """Each row with some of its units, from none to all, set at random."""
    uniform = unit_uniforms(key, range(len(means)), means.shape[1], means.device)
    shares = torch.linspace(0, 1, len(means), device=means.device)[:, None]
    return torch.where(uniform < shares, (uniform < shares / 2).float(), means)


def find_modes(
    model: Rbm, rows: NDArray[np.uint8], count: int, key: int, deal: Deal = _in_turn
) -> NDArray[np.int16]:
    """Up to `count` distinct states in levels, (states, hidden), the heaviest first.

    Half are the heaviest that were found anywhere, which includes spurious modes. The others are
    spread over those that `rows` lead to, where training is about to add mass. `deal` may share
    the work among ranks.
    """
    chosen = (chain_uniforms(derive(key, 0), 0, CANDIDATES) * len(rows)).astype(np.int64)
    device = model.values.device
    near_data = deal(model.hidden_means, torch.tensor(rows[chosen], device=device).split(256))
    starts = torch.cat([near_data, _scrambled(near_data, derive(key, 1))]).to(device)
    relaxed = deal(partial(_relax, model), starts.split(128))
    points, bounds = relaxed[:, :-1].double(), relaxed[:, -1]
    distinct = max(0.25, model.shape.hidden / 100) * LEVELS**2
    squares, from_data = points.square().sum(1), torch.arange(len(points)) < CANDIDATES
    heavy = bounds >= bounds.max() - NEGLIGIBLE
    picked: list[int] = []
    distances = torch.full_like(squares, math.inf)
    while len(picked) < count:
        new_heavy, new_near = (kind & (distances >= distinct) for kind in (heavy, from_data))
        if new_heavy.any() and (len(picked) % 2 == 0 or not new_near.any()):
            last = int(torch.where(new_heavy, bounds, -math.inf).argmax())
        elif new_near.any():
            last = int(torch.where(new_near, distances, 0).argmax())
        else:
            break
        picked.append(last)
        distances = torch.minimum(distances, squares + squares[last] - 2 * points @ points[last])
    picked.sort(key=lambda index: -float(bounds[index]))
    return points[picked].numpy().astype(np.int16)
