"""The ranks, their layout and their kernels: what every distributed computation needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.data.weighted import WeightedRows
from ptt_dist.errors import Stopped
from ptt_dist.kernels.interface import Kernels, Machine
from ptt_dist.parallel.layout import Layout, share
from ptt_dist.parallel.world import World

_ENERGY_GRID = 2.0**16  # Energies are added as integers, so that their sum ignores the layout.
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Team:
    world: World
    layout: Layout
    kernels: Kernels

    def flat(self, chains: int) -> "Team":
        """The same ranks as one row of shards: the fastest layout for a short ladder."""
        return replace(self, layout=Layout(1, min(self.world.size, chains)))

    def my_share(self, total: int) -> slice:
        return share(total, self.world.size, self.world.rank)

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.world.device)

    def upload(self, array: NDArray[np.number]) -> Tensor:
        """On a GPU the copy goes through pinned memory, so that the host does not wait."""
        tensor = torch.from_numpy(array)
        if self.world.device.type == "cpu":
            return tensor
        return tensor.pin_memory().to(self.world.device, non_blocking=True)

    def deal(self, task: Callable[[Tensor], Tensor], blocks: Sequence[Tensor]) -> Tensor:
        """`task` on each block, end to end, on the host. The ranks take turns, and all get all."""
        world = self.world
        mine = [task(block).cpu().numpy() for block in blocks[world.rank :: world.size]]
        results = world.gather_objects(mine)
        ordered = [results[n % world.size][n // world.size] for n in range(len(blocks))]
        return torch.from_numpy(np.concatenate(ordered))

    def stop_if_agreed(self) -> None:
        if self.world.stopping:
            raise Stopped

    def mean_energy(self, machine: Machine, data: WeightedRows) -> float:
        part, total = self.my_share(len(data)), self.zeros(1, dtype=torch.int64)
        for start in range(part.start, part.stop, _BLOCK_ROWS):
            block = slice(start, min(start + _BLOCK_ROWS, part.stop))
            energy = machine.evaluate(self.upload(np.ascontiguousarray(data.rows[block])))[1]
            if data.weights is not None:
                energy *= self.upload(data.weights[block] * (len(data) / data.total))
            total += (energy * _ENERGY_GRID).round().long().sum()
        self.world.add_up(total)
        return int(total) / _ENERGY_GRID / len(data)
