"""The gradient as integer sums, which add up to the same bits however the rows are shared."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.data.weighted import WeightedRows
from ptt_dist.kernels.counters import chain_uniforms
from ptt_dist.kernels.interface import MEAN_SCALE, Machine
from ptt_dist.model.rbm import Shape
from ptt_dist.sampling.ladder import Chains
from ptt_dist.sampling.team import Team
from ptt_dist.training.optimiser import Gradient


def minibatch_indices(data: WeightedRows, batch: int, part: slice, key: int) -> NDArray[np.int64]:
    """One random row from each of `batch` stretches of equal weight, for the stretches `part`."""
    offsets = chain_uniforms(key, part.start, part.stop - part.start).numpy()
    return data.pick(np.arange(part.start, part.stop) + offsets, batch)


class GradientSums:
    def __init__(self, team: Team, shape: Shape, batch: int, chains: int) -> None:
        self.team, self.batch, self.chains = team, batch, chains
        # With equal counts, data and chains share one sum, which halves what is sent.
        self._shared = batch == chains
        sizes = shape.size, 0 if self._shared else shape.size, shape.hidden
        self.integers = team.zeros(sum(sizes), dtype=torch.int32)
        self._data, self._model, self._data_hidden = self.integers.split(sizes)

    def collect(self, machine: Machine, data: WeightedRows, key: int, top: list[Chains]) -> None:
        """Sum over this rank's part of a minibatch of `data`, and of the top rung."""
        part = self.team.my_share(self.batch)
        self.integers.zero_()
        if part.stop > part.start:
            states = self.team.upload(data.rows[minibatch_indices(data, self.batch, part, key)])
            machine.add_statistics(states, machine.evaluate(states)[0], 1, self._data)
            self._data_hidden.copy_(self._data[-len(self._data_hidden) :])
        self.team.world.meter.counts["batch_rows"] += part.stop - part.start
        for chains in top:
            sums = self._data if self._shared else self._model
            machine.add_statistics(chains.states, chains.fields, -1, sums)

    def gradient(self, out: Tensor) -> Gradient:
        """On rank 0, once `integers` hold the sums over all ranks."""
        per_row = 1 / (self.batch * MEAN_SCALE)
        out.copy_(self._data).mul_(per_row)
        if not self._shared:
            out.add_(self._model, alpha=1 / (self.chains * MEAN_SCALE))
        return Gradient(out, self._data_hidden * per_row)
