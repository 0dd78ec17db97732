"""Proposals near the data, for modes that no chain has found yet.

A small, tight subfamily becomes a mode while the model still gives it a mass of 10⁻⁷. No chain is
there, so the gradient keeps raising it, unseen, far past its share. Such modes lie at data rows. An
*anchor* is the mean-field distribution that a data row relaxes to: independent sites, so exactly
normalised. A source draws a share of its rows from its anchors, and swaps use the density of that
mixture. The rungs above still sample their own models exactly; a poor anchor is only rejected.
"""

import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.kernels.counters import chain_uniforms, derive
from ptt_dist.kernels.interface import Kernels, Mixture
from ptt_dist.model.exact import independent_log_z
from ptt_dist.model.rbm import Rbm, Shape

SHARE = 1 / 8  # Of a source's draws.
LEVELS = 256  # An anchor's hidden means are multiples of 1 / LEVELS, so products are exact.
CANDIDATES, RELAXATIONS = 2048, 3
POOL_ROWS = 16_384
_DISTINCT = 0.25  # The squared distance in hidden means under which two anchors are one.


def find_anchors(model: Rbm, rows: NDArray[np.uint8], count: int, key: int) -> NDArray[np.int16]:
    """Up to `count` mean-field states, (anchors, hidden), as far apart as can be."""
    shape = model.shape
    weights, visible_bias, hidden_bias = shape.split(model.values)
    chosen = np.unique((chain_uniforms(key, 0, CANDIDATES).numpy() * len(rows)).astype(np.int64))
    relaxed = []
    for means in model.hidden_means(rows[chosen]).split(128):
        for _ in range(RELAXATIONS):
            logits = torch.addmm(visible_bias, means, weights.T).view(-1, *shape.visible)
            units = logits.sigmoid_() if shape.is_binary else logits.softmax(2).flatten(1)
            means = torch.addmm(hidden_bias, units, weights).sigmoid_()
        relaxed.append(means)
    points = (torch.cat(relaxed) * LEVELS).round().double().cpu()
    squares = points.square().sum(1)
    picked, distances = [0], torch.full_like(squares, math.inf)
    while len(picked) < count:
        last = picked[-1]
        distances = torch.minimum(distances, squares + squares[last] - 2 * points @ points[last])
        if distances.max() < _DISTINCT * LEVELS**2:
            break
        picked.append(int(distances.argmax()))
    return points[picked].numpy().astype(np.int16)


class Anchors:
    """The anchors of a rounded model whose log Z is known, ready to be mixed into its samples."""

    def __init__(
        self, model: Rbm, log_z: float, levels: NDArray[np.int16], kernels: Kernels, key: int
    ) -> None:
        self._model, self._log_z, self._kernels, self._key = model.to("cpu"), log_z, kernels, key
        self._means = torch.tensor(levels).double() / LEVELS

    @cached_property
    def _profiles(self) -> list[Rbm]:
        """Each anchor as a model without weights."""
        shape = Shape(self._model.shape.visible, 1)
        weights, visible_bias, _ = self._model.shape.split(self._model.values.double())
        profiles = []
        for logits in self._means @ weights.T + visible_bias:
            profiles.append(Rbm(shape, torch.zeros(shape.size)))
            profiles[-1].visible_bias.copy_(logits.view(shape.visible))
        return profiles

    @cached_property
    def mixture(self) -> Mixture:
        """The density of the source's draws. It has the model's own log Z."""
        norms = [independent_log_z(profile) - math.log(2) for profile in self._profiles]
        log_weights = math.log(SHARE / len(norms)) + self._log_z - torch.from_numpy(np.array(norms))
        device = self._kernels.device
        return Mixture(1 - SHARE, self._means.to(device), log_weights.to(device))

    @cached_property
    def _pool(self) -> NDArray[np.uint8]:
        each, parts = POOL_ROWS // len(self._profiles), []
        for number, profile in enumerate(self._profiles):
            machine = profile.prepare(self._kernels)
            shape, device = (each, profile.shape.sites), self._kernels.device
            states = torch.zeros(shape, dtype=torch.uint8, device=device)
            machine.sweep(states, machine.evaluate(states)[0], self._key, number * each, 1)
            parts.append(states)
        return torch.cat(parts).cpu().numpy()

    def draw(
        self, key: int, chains: slice
    ) -> tuple[NDArray[np.integer], ...]:
        """Which of `chains` draw from an anchor, the numbers of their rows, and the rows."""
        uniform = chain_uniforms(derive(self._key, key), chains.start, chains.stop - chains.start)
        scaled = uniform.numpy() / SHARE
        places = np.flatnonzero(scaled < 1)
        numbers = (scaled[places] * len(self._pool)).astype(np.int64)
        return places, numbers, self._pool[numbers]
