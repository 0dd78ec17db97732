"""Configurations of one rung, in the forms that a ladder holds, saves and reports them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.kernels.interface import Machine
from ptt_dist.sampling.estimate import LINEAGES


@dataclass(frozen=True, eq=False)
class Population:
    """All the chains of one rung, on the host: the form in which they are saved and moved."""

    states: NDArray[np.uint8]
    tags: NDArray[np.int64]


@dataclass(eq=False)
class Chains:
    """One shard of one rung. A tag travels with its configuration: round of birth, and lineage."""

    states: Tensor
    tags: Tensor
    fields: Tensor
    energy: Tensor

    @classmethod
    def of(cls, machine: Machine, states: Tensor, tags: Tensor) -> "Chains":
        return cls(states, tags, *machine.evaluate(states))

    def tensors(self) -> tuple[Tensor, ...]:
        return self.states, self.tags, self.fields, self.energy


@dataclass(frozen=True)
class Trace:
    """What the swaps saw, as (links, …, rounds, chains), the same on every rank."""

    gaps: NDArray[np.float64]  # (links, 2, …): on the lower and on the upper rung's chains.
    tags: NDArray[np.int64]  # Likewise.
    accepted: NDArray[np.float64]

    @property
    def lineages(self) -> NDArray[np.int64]:
        return self.tags % LINEAGES

    @property
    def births(self) -> NDArray[np.int64]:
        return self.tags // LINEAGES
