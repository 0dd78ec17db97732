"""Proposals in the model's modes, for those that no chain has found yet.

A small, tight subfamily becomes a mode while the model still gives it a mass of 10⁻⁷, and spurious
modes form far from any data. No chain is there, so nothing in the gradient holds them back, and
they can grow unseen. An *anchor* is a mode's mean-field distribution: independent sites, so exactly
normalised. A source draws a share of its rows from its anchors, and swaps use the density of that
mixture. The rungs above still sample their own models, and a poor anchor is only rejected. The
density uses the estimated log Z, so its error misweighs the modes that anchors feed by as much.
"""

import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.kernels.counters import chain_uniforms, derive
from ptt_dist.kernels.interface import Machine, Mixture
from ptt_dist.model.exact import independent_log_z
from ptt_dist.model.mean_field import LEVELS
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.sampling.chains import Chains
from ptt_dist.sampling.estimate import LINEAGES
from ptt_dist.sampling.team import Team

SHARE = 1 / 8  # Of a source's draws.
POOL_ROWS = 16_384


class Anchors:
    """The anchors of a rounded model whose log Z is known, ready to be mixed into its samples."""

    def __init__(
        self, model: Rbm, log_z: float, levels: NDArray[np.int16], team: Team, key: int
    ) -> None:
        self._model, self._log_z, self._team, self._key = model.to("cpu"), log_z, team, key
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
        device = self._team.world.device
        return Mixture(1 - SHARE, self._means.to(device), log_weights.to(device))

    @cached_property
    def _pool(self) -> torch.Tensor:
        each, parts = POOL_ROWS // len(self._profiles), []
        for number, profile in enumerate(self._profiles):
            machine = profile.prepare(self._team.kernels)
            shape, device = (each, profile.shape.sites), self._team.world.device
            states = torch.zeros(shape, dtype=torch.uint8, device=device)
            machine.sweep(states, machine.evaluate(states)[0], self._key, number * each, 1)
            parts.append(states)
        return torch.cat(parts)

    def mix_into(self, machine: Machine, drawn: Chains, span: slice, key: int, clock: int) -> None:
        """Replace a share of the source's draws, the global chains `span`, by anchors' draws."""
        scaled = chain_uniforms(derive(self._key, key), span.start, span.stop - span.start) / SHARE
        places = np.flatnonzero(scaled < 1)
        if not len(places):
            return
        numbers = (scaled[places] * len(self._pool)).astype(np.int64)
        picks = np.stack([places, numbers, numbers % LINEAGES + clock * LINEAGES])
        targets, sources, tags = self._team.upload(picks)
        anchored = Chains.of(machine, self._pool.index_select(0, sources), tags)
        for tensor, rows in zip(drawn.tensors(), anchored.tensors(), strict=True):
            tensor.index_copy_(0, targets, rows)
