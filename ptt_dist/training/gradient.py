"""The gradient as integer sums, which add up to the same bits however the rows are shared."""

import torch
from torch import Tensor

from ptt_dist.kernels.interface import MEAN_SCALE, Machine
from ptt_dist.model.rbm import Shape
from ptt_dist.sampling.chains import Chains
from ptt_dist.sampling.team import Team
from ptt_dist.training.optimiser import Gradient


class GradientSums:
    def __init__(self, team: Team, shape: Shape, batch: int, chains: int) -> None:
        self.batch, self.chains = batch, chains
        # With equal counts, data and chains share one sum, which halves what is sent.
        self._shared = batch == chains
        sizes = shape.size, 0 if self._shared else shape.size, shape.hidden
        self.integers = team.zeros(sum(sizes), dtype=torch.int32)
        self._data, self._model, self._data_hidden = self.integers.split(sizes)
        self._hidden_sums = self._data[-shape.hidden :]

    def begin(self, machine: Machine, rows: Tensor) -> None:
        """Start anew from this rank's part of a minibatch."""
        self.integers.zero_()
        if len(rows):
            machine.add_statistics(rows, machine.evaluate(rows)[0], 1, self._data)
            self._data_hidden.copy_(self._hidden_sums)

    def subtract(self, machine: Machine, chains: Chains) -> None:
        sums = self._data if self._shared else self._model
        machine.add_statistics(chains.states, chains.fields, -1, sums)

    def gradient(self, out: Tensor) -> Gradient:
        """On rank 0, once `integers` hold the sums over all ranks."""
        per_row = 1 / (self.batch * MEAN_SCALE)
        out.copy_(self._data).mul_(per_row)
        if not self._shared:
            out.add_(self._model, alpha=1 / (self.chains * MEAN_SCALE))
        return Gradient(out, self._data_hidden * per_row)
