"""Metropolis jumps of the top rung's chains to the modes where the data lie.

A small subfamily weighs too little to lower a link's acceptance, so no rung is frozen for it, and
the rungs below may not have its mode at all. Its share of the chains would then ignore its mass,
and the gradient would swing that mass between nothing and everything. A jump proposes a draw from
the profile that the current model gives one of a few *landmark* rows, so it needs no other rung.
"""

import torch
from torch import Tensor

from ptt_dist.kernels.counters import chain_keys, derive, unit_uniforms
from ptt_dist.kernels.interface import Machine, Mixture
from ptt_dist.model.mean_field import LEVELS, Profiles
from ptt_dist.model.rbm import Rbm


class Jumps:
    """The proposal for one model: an even mixture of its landmarks' profiles."""

    def __init__(self, model: Rbm, landmarks: Tensor) -> None:
        model = model.rounded()
        means = (model.hidden_means(landmarks) * LEVELS).round() / LEVELS
        profiles = Profiles.given(model, means)
        # Scaled like the model's own weights, so that their ratio stays within floating point.
        log_weights = profiles.log_weights(model).max().double() - profiles.log_norms
        self._mixture = Mixture(1e-300, means.double(), log_weights)
        self._binary = model.shape.is_binary
        self._table = profiles.means.view(-1, *model.shape.visible)
        if not self._binary:
            self._table = self._table.cumsum(2)[:, :, :-1].transpose(1, 2).contiguous()

    def propose(self, key: int, span: slice, chosen: slice) -> Tensor:
        """New states for the chains `chosen` out of `span`."""
        keys = chain_keys(derive(key, 0), span.start, span.stop - span.start, self._table.device)
        uniform = unit_uniforms(keys[chosen], self._table.shape[-1] + 1)
        table = self._table[(uniform[:, 0].double() * len(self._table)).long()]
        if self._binary:
            return (uniform[:, 1:] < table).byte()
        return (table < uniform[:, None, 1:]).sum(1, dtype=torch.uint8)

    def log_ratio(self, machine: Machine, fields: Tensor, energy: Tensor) -> Tensor:
        """Of the model's weight to the proposal's."""
        return machine.mixed_energy(fields, energy, self._mixture) - energy
