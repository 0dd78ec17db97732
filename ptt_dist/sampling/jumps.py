"""Metropolis jumps of the top rung's chains to the modes where the data lie.

A small subfamily weighs too little to lower a link's acceptance, so no rung is frozen for it, and
the rungs below may not have its mode at all. Its share of the chains would then ignore its mass,
and the gradient would swing that mass between nothing and everything. A jump proposes a draw from
the profile that the current model gives one of a few *landmark* rows, so it needs no other rung.
"""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.kernels.counters import derive
from ptt_dist.kernels.interface import Machine, Mixture
from ptt_dist.model.mean_field import LEVELS, Profiles
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.sampling.chains import Chains
from ptt_dist.sampling.estimate import LINEAGES
from ptt_dist.sampling.team import Team

EVERY, STRIDE = 2, 4  # Every second round, every fourth chain.
# Of the profiles that are copied at once. Larger copies leave gaps in a processor's heap.
_BLOCK_ENTRIES = {"cpu": 1 << 18, "cuda": 1 << 26}


def _proposal(shape: Shape, landmarks: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The landmarks' hidden means, their weights in an even mixture, and a table to draw from."""
    model = Rbm(shape, values).rounded()
    means = (model.hidden_means(landmarks) * LEVELS).round() / LEVELS
    profiles = Profiles.given(model, means)
    # Scaled like the model's own weights, so that their ratio stays within floating point.
    log_weights = profiles.log_weights(model).max() - profiles.log_norms
    table = profiles.means.view(-1, *shape.visible)
    if not shape.is_binary:
        table = table.cumsum(2)[:, :, :-1].transpose(1, 2).contiguous()
    return means.double(), log_weights.double(), table


class Jumps:
    def __init__(self, team: Team, shape: Shape, landmarks: NDArray[np.uint8]) -> None:
        self._kernels = team.kernels
        self._proposal = team.kernels.replayed(partial(_proposal, shape, team.upload(landmarks)))
        self._model: Rbm | None = None

    def _aim_at(self, model: Rbm) -> None:
        if model is not self._model:
            values = model.values.to(self._kernels.device)
            means, log_weights, self._table = self._proposal(values)
            self._model, self._mixture = model, Mixture(1e-300, means, log_weights)

    def _propose(self, key: int, chains: range) -> Tensor:
        uniform = self._kernels.unit_uniforms(key, chains, self._table.shape[-1] + 1)
        size = max(1, _BLOCK_ENTRIES[self._kernels.device.type] // self._table[0].numel())
        return torch.cat([self._draw(block) for block in uniform.split(size)])

    def _draw(self, uniform: Tensor) -> Tensor:
        """Each row's first number picks a profile, and the others its sites."""
        table = self._table[(uniform[:, 0].double() * len(self._table)).long()]
        if table.ndim == 2:
            return (uniform[:, 1:] < table).view(torch.uint8)
        return (table < uniform[:, None, 1:]).sum(1, dtype=torch.uint8)

    def log_ratio(self, machine: Machine, fields: Tensor, energy: Tensor) -> Tensor:
        """Of the model's weight to the proposal's."""
        return machine.mixed_energy(fields, energy, self._mixture) - energy

    def offer(
        self, model: Rbm, machine: Machine, chains: Chains, span: slice, key: int, clock: int
    ) -> None:
        """Offer a jump to those of `chains`, the global chains `span`, whose turn it is."""
        chosen = slice((clock // EVERY - span.start) % STRIDE, None, STRIDE)
        numbers, kernels = range(span.start, span.stop)[chosen], self._kernels
        if clock % EVERY or not numbers:
            return
        self._aim_at(model)
        old = Chains(
            *(
                each[chosen].clone(memory_format=torch.contiguous_format)
                for each in chains.tensors()
            )
        )
        tags = torch.arange(numbers.start + clock, span.stop + clock, STRIDE, device=kernels.device)
        states = self._propose(derive(key, 0), numbers)
        new = Chains.of(machine, states, tags % LINEAGES + clock * LINEAGES)
        before, after = (self.log_ratio(machine, each.fields, each.energy) for each in (old, new))
        uniform = kernels.uniform(derive(key, 1), span.start, len(chains.states))[chosen]
        kernels.copy_rows(uniform.log() < after - before, new.tensors(), old.tensors())
        for tensor, rows in zip(chains.tensors(), old.tensors(), strict=True):
            tensor[chosen] = rows
