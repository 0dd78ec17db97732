"""What a ladder after the fact shows on its way up, so that it is climbed only once."""

import math
from dataclasses import asdict, dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.analysis.partition import build_partition
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.route import Route
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.trajectory import Trajectory
from ptt_dist.storage.reservoirs import CHUNK_ROWS, ReservoirReader


@dataclass(frozen=True, eq=False)
class _Rung:
    place: float
    model: Rbm
    log_z: float
    states: Tensor  # Some of its samples.


@dataclass(frozen=True, eq=False)
class Ascent:
    updates: list[int]  # Of the snapshots that the ladder passed.
    likelihoods: list[float]  # Theirs, of the held-out rows.
    samples: NDArray[np.uint8] | None  # Of the last model, if the ladder reached it.


def ascend(team: Team, saved: SavedModel, count: int, rows: int | None) -> Ascent:
    """Give a run without log Z its ladder, with `rows` in a reservoir, and draw `count` samples."""
    if record := saved.finding("ascent"):
        return Ascent(**record)
    climber = _Climber(team, saved, count)
    build_partition(team, saved, climber.see, rows and max(rows, count))
    ascent = Ascent(list(climber.likelihoods), list(climber.likelihoods.values()), climber.samples)
    saved.remember("ascent", asdict(ascent))
    return ascent


class _Climber:
    def __init__(self, team: Team, saved: SavedModel, count: int) -> None:
        self._team, self._saved, self._count = team, saved, count
        self._updates = [int(p.name) for p in saved.folder.snapshots_before(saved.score.update)]
        self._below: _Rung | None = None
        self.likelihoods: dict[int, float] = {}  # By update.
        self.samples: NDArray[np.uint8] | None = None

    def see(self, trajectory: Trajectory, route: Route, place: float) -> None:
        reader = ReservoirReader(trajectory.folder.reservoir(trajectory.serials[-1]))
        chunks = range(math.ceil(self._count / CHUNK_ROWS))
        if place == route.end and len(chunks) <= reader.chunks:
            self.samples = np.concatenate([reader.read(c)[:, :-1] for c in chunks])[: self._count]
        states = self._team.upload(reader.read(0)[:, :-1].copy())
        rung = _Rung(place, trajectory.source.model, trajectory.log_z.value, states)
        held_out, below = self._saved.rows.test, self._below
        for index, update in enumerate(self._updates[: route.end - 1], 1):
            if held_out is not None and (below.place if below else 0) < index <= place:
                model, near = route.at(index), [below, rung] if below else [rung]
                energy = self._team.mean_energy(model.prepare(self._team.kernels), held_out)
                self.likelihoods[update] = -energy - self._log_z(model, near)
        self._below = rung

    def _log_z(self, model: Rbm, rungs: list[_Rung]) -> float:
        """By importance sampling from an even mixture of the rungs next to `model`."""
        states = torch.cat([rung.states for rung in rungs])

        def log_weights(model: Rbm) -> Tensor:
            return -model.prepare(self._team.kernels).evaluate(states)[1]

        mixture = torch.stack([log_weights(rung.model) - rung.log_z for rung in rungs]).logsumexp(0)
        return float((log_weights(model) - mixture).logsumexp(0)) - math.log(len(rungs[0].states))
