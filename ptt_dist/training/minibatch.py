"""Which rows an update learns from."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.data.weighted import WeightedRows
from ptt_dist.kernels.counters import chain_uniforms
from ptt_dist.sampling.team import Team

DEVICE_BYTES = 1 << 30  # Rows up to this size are kept on a GPU, which saves copying each batch.


def minibatch_indices(data: WeightedRows, batch: int, part: slice, key: int) -> NDArray[np.int64]:
    """One random row from each of `batch` stretches of equal weight, for the stretches `part`."""
    offsets = chain_uniforms(key, part.start, part.stop - part.start)
    return data.pick(np.arange(part.start, part.stop) + offsets, batch)


class Minibatches:
    def __init__(self, team: Team, data: WeightedRows) -> None:
        self._team, self._data, self._on_device = team, data, None
        if team.world.device.type != "cpu" and data.rows.nbytes <= DEVICE_BYTES:
            self._on_device = torch.from_numpy(data.rows).to(team.world.device)

    def draw(self, batch: int, part: slice, key: int) -> Tensor:
        indices = minibatch_indices(self._data, batch, part, key)
        if self._on_device is None:
            return self._team.upload(self._data.rows[indices])
        return self._on_device.index_select(0, self._team.upload(indices))
