"""A search for a model's modes, as mean-field states: one hidden mean per unit."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import softplus

from ptt_dist.kernels.counters import chain_keys, chain_uniforms, derive, unit_uniforms
from ptt_dist.model.rbm import Rbm

LEVELS = 256  # Hidden means are multiples of 1 / LEVELS, so that products with them are exact.
CANDIDATES, RELAXATIONS = 1024, 3
NEGLIGIBLE = 30  # Nats under the heaviest state, at which one far from the data is dropped.


def visible_response(model: Rbm, means: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Given hidden means: the visible logits, their log-normaliser, and the hidden logits back."""
    weights, visible_bias, hidden_bias = model.shape.split(model.values)
    logits = torch.addmm(visible_bias, means, weights.T)
    if model.shape.is_binary:
        norms, units = softplus(logits), logits.sigmoid()
    else:  # With the letters in the middle, torch works on whole vectors of sites.
        by_letter = logits.view(-1, *model.shape.visible).transpose(1, 2).contiguous()
        top = by_letter.amax(1, keepdim=True)
        totals = by_letter.sub_(top).exp_().sum(1, keepdim=True)
        norms, units = (totals.log() + top)[:, 0], by_letter.div_(totals).transpose(1, 2).flatten(1)
    return logits, norms.sum(1), torch.addmm(hidden_bias, units, weights)


def _relax(model: Rbm, starts: Tensor) -> tuple[Tensor, Tensor]:
    """The states that `starts` lead to, in levels, and a lower bound on each one's log-weight."""
    states, bounds = [], []
    for means in starts.split(128):
        for _ in range(RELAXATIONS):
            means = visible_response(model, means)[2].sigmoid_()
        entropy = (torch.special.entr(means) + torch.special.entr(1 - means)).sum(1)
        bounds.append(visible_response(model, means)[1] + means @ model.hidden_bias + entropy)
        states.append(means)
    return (torch.cat(states) * LEVELS).round().double().cpu(), torch.cat(bounds).cpu()


def _scrambled(means: Tensor, key: int) -> Tensor:
    """Each row with some of its units, from none to all, set at random."""
    uniform = unit_uniforms(chain_keys(key, 0, len(means), means.device), means.shape[1])
    shares = torch.linspace(0, 1, len(means), device=means.device)[:, None]
    return torch.where(uniform < shares, (uniform < shares / 2).float(), means)


def find_modes(model: Rbm, rows: NDArray[np.uint8], count: int, key: int) -> NDArray[np.int16]:
    """Up to `count` distinct states in levels, (states, hidden), the heaviest first.

    Half are the heaviest that were found anywhere, which includes spurious modes. The others are
    spread over those that `rows` lead to, where training is about to add mass.
    """
    chosen = (chain_uniforms(derive(key, 0), 0, CANDIDATES).numpy() * len(rows)).astype(np.int64)
    near_data = model.hidden_means(rows[chosen])
    points, bounds = _relax(model, torch.cat([near_data, _scrambled(near_data, derive(key, 1))]))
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
