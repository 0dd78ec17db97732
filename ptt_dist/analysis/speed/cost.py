"""The cost model: each part of rank 0's update costs its work, and a fixed amount per parameter.

The coefficients are fitted to trials. docs/scaling.md gives the formulas.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ptt_dist.analysis.speed.trial import Trial
from ptt_dist.model.rbm import Shape
from ptt_dist.parallel.layout import Layout
from ptt_dist.training.settings import Settings

TALKING = ("broadcast", "waiting")
PARTS = ("sweeps", "swaps", "gradient", "optimiser", "step", "reservoir", *TALKING, "other")
DRAW = 64  # A random draw, or an exponential, costs about so many multiplications.
# Seconds per message and per byte that are assumed until several ranks have been measured.
NETWORK = {"cpu": (2e-4, 1e-9), "cuda": (3e-5, 1e-10)}


def split(*sections: Mapping[str, float]) -> dict[str, float]:
    """The sum of some of `Meter`'s readings, by part."""
    parts = dict.fromkeys(PARTS, 0.0)
    for name, seconds in (item for reading in sections for item in reading.items()):
        parts[name if name in parts else "other"] += seconds
    return parts


def field_work(shape: Shape) -> int:
    """Multiplications for one row's fields and energy. A q-state site adds a row of weights."""
    return (shape.sites * (1 if shape.is_binary else 4) + DRAW) * shape.hidden + DRAW * shape.sites


def sweep_work(shape: Shape) -> int:
    return shape.units * (shape.hidden + DRAW) + field_work(shape)


@dataclass(frozen=True)
class Load:
    """The work of an average update, over all ranks. Sweeps are those of one chain."""

    shape: Shape
    layout: Layout
    chains: int
    batch: int
    swap_rounds: int  # 0 without a ladder.
    live_rungs: float
    sweeps: float
    build_sweeps: float = 0

    @classmethod
    def of(cls, shape: Shape, settings: Settings, layout: Layout, live_rungs: float) -> "Load":
        assert settings.sweeps
        rounds = settings.rounds if settings.swaps else 0
        sweeps = max(rounds, 1) * settings.sweeps * live_rungs * settings.chains
        return cls(shape, layout, settings.chains, settings.batch, rounds, live_rungs, sweeps)

    @classmethod
    def measured(cls, shape: Shape, settings: Settings, layout: Layout, trial: Trial) -> "Load":
        load = cls.of(shape, settings, layout, trial.live_rungs)
        inside = sum(rank.sweeps for rank in trial.ranks)
        between = sum(rank.build_sweeps for rank in trial.ranks)
        return cls(**{**vars(load), "sweeps": inside, "build_sweeps": between})

    @property
    def _reduced_bytes(self) -> float:
        """The gradient's sums, the step cap's energies, and what a build records of its swaps."""
        sums = 4 * self.shape.size * (1 if self.batch == self.chains else 2)
        return sums + 8 * self.chains + 20 * self.build_sweeps

    @property
    def _swap_bytes(self) -> float:
        """What a rank sends to its neighbours in the ladder, if they are other ranks."""
        if self.layout.size == self.layout.shards:
            return 0
        return self.swap_rounds * self.chains / self.layout.shards * (self.shape.sites + 24)

    @property
    def bytes_sent(self) -> float:
        """By the busiest rank, as handed to torch.distributed."""
        return (self._reduced_bytes + self._swap_bytes) * (self.layout.size > 1)

    def work(self, device: str) -> dict[str, float]:
        """Rank 0's: multiplications, or for messages the seconds on the assumed network."""
        layout, (message, byte) = self.layout, NETWORK[device]
        sweep, fields = sweep_work(self.shape), field_work(self.shape)
        mine, groups = self.chains / layout.shards, min(layout.groups, self.live_rungs)
        link_ends = max(1, 2 * self.live_rungs / layout.groups)
        hops = math.ceil(math.log2(layout.size))  # Of a tree over the ranks.
        swapping = 4 * self.swap_rounds * message * bool(self._swap_bytes) + self._swap_bytes * byte
        return {
            "sweeps": self.sweeps / (layout.shards * groups) * sweep,
            "swaps": self.swap_rounds * link_ends * mine * fields,
            "gradient": (2 * self.batch / layout.size + mine) * fields,
            "optimiser": 0,
            "step": mine * fields,
            "reservoir": (self.build_sweeps / layout.size + self.swap_rounds * mine) * sweep,
            "broadcast": hops * (message + 4 * self.shape.size * byte),
            "waiting": hops * (3 * message + self._reduced_bytes * byte) + swapping,
            "other": self.swap_rounds * mine * fields,
        }


def _terms(load: Load, device: str, part: str) -> list[float]:
    """Work, parameters and a constant. Messages and builds have their work alone."""
    fixed = part not in (*TALKING, "reservoir")
    return [load.work(device)[part], load.shape.size * fixed, fixed]


@dataclass(frozen=True)
class CostModel:
    device: str
    coefficients: dict[str, list[float]]  # Seconds per unit of work, per parameter, per update.

    @classmethod
    def fit(cls, device: str, points: Sequence[tuple[Load, Mapping[str, float]]]) -> "CostModel":
        """Non-negative least squares for each part, with errors relative to the whole update."""
        several_ranks = any(load.layout.size > 1 for load, _ in points)
        totals = np.array([sum(parts.values()) for _, parts in points])
        coefficients = {}
        for part in PARTS:
            terms = np.array([_terms(load, device, part) for load, _ in points]) / totals[:, None]
            if len({load.shape.size for load, _ in points}) == 1:
                terms[:, 2] = 0  # One size cannot tell the constant from the cost per parameter.
                # With so little to go on, noise must not pass the largest cost off as fixed.
                if part == "sweeps" or (len(points) == 1 and terms[0, 0]):
                    terms[:, 1] = 0
            scale = np.where(terms.any(0), terms.max(0), 1)
            shares = np.array([parts[part] for _, parts in points]) / totals
            coefficients[part] = (nnls(terms / scale, shares)[0] / scale).tolist()
            if part in TALKING and not several_ranks:
                coefficients[part] = [1.0, 0.0, 0.0]
        return cls(device, coefficients)

    def predict(self, load: Load) -> dict[str, float]:
        """Seconds per update, by part."""
        return {
            part: float(np.dot(self.coefficients[part], _terms(load, self.device, part)))
            for part in PARTS
        }
