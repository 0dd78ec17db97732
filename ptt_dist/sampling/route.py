"""A ladder after the fact: rungs are added along a route of models until every link holds."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.kernels.counters import derive
from ptt_dist.model.mean_field import LEVELS, Profiles, find_modes
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.equilibrium import Unsound
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.sampling.trajectory import Trajectory

log = logging.getLogger("ptt_dist")
MAX_GAP_DEVIATION = 1.5  # Between neighbouring rungs: an acceptance of about 0.29.
MAX_MODE_GROWTH, UNSEEN_MASS = 2.5, 1e-4  # Nats per link, counted from this mass.
MAX_FAILURES_IN_A_ROW, MAX_RUNGS = 6, 1000
_PROBES, _MODES = 512, 128


@dataclass(frozen=True)
class Route:
    """Straight lines through `waypoints`, loaded when needed. The first has no weights."""

    waypoints: Sequence[Callable[[], Rbm]]

    @property
    def end(self) -> int:
        return len(self.waypoints) - 1

    def at(self, place: float) -> Rbm:
        index, fraction = int(place), place % 1
        model = _loaded(self.waypoints[index])
        return model.towards(_loaded(self.waypoints[index + 1]), fraction) if fraction else model

    def straight(self) -> "Route":
        return Route([self.waypoints[0], self.waypoints[-1]])

    def mapped(self, change: Callable[[Rbm], Rbm]) -> "Route":
        return Route([partial(lambda load: change(load()), load) for load in self.waypoints])


OnRung = Callable[[Trajectory, Route, float], None]  # Sees each new rung, and its place.


@lru_cache(2)
def _loaded(load: Callable[[], Rbm]) -> Rbm:
    return load()


def _furthest(
    trajectory: Trajectory,
    route: Route,
    here: float,
    probes: NDArray[np.uint8],
    modes: NDArray[np.int16],
) -> float:
    """How far along the route the models stay close to the trajectory's last rung.

    `probes` are samples of that rung. They cannot see the final model's `modes` grow.
    """
    team, states = trajectory.team, trajectory.team.upload(probes)
    means = torch.from_numpy(modes).float() / LEVELS
    base = trajectory.source.model.prepare(team.kernels).evaluate(states)[1]

    def is_close(place: float) -> bool:
        model = route.at(place)
        gaps = model.prepare(team.kernels).evaluate(states)[1] - base
        log_z = trajectory.log_z.value + float((-gaps).logsumexp(0)) - math.log(len(gaps))
        profiles = Profiles.given(model, means)
        before = profiles.log_weights(trajectory.source.model) - trajectory.log_z.value
        growth = profiles.log_weights(model) - log_z - before.clamp(min=math.log(UNSEEN_MASS))
        return bool(gaps.std() <= MAX_GAP_DEVIATION) and bool(growth.max() <= MAX_MODE_GROWTH)

    low, high = here, int(here) + 1.0
    while is_close(high):
        if high == route.end:
            return high
        low, high = high, high + 1
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if is_close(middle) else (low, middle)
    return low if low > here else high


def climb(
    trajectory: Trajectory,
    route: Route,
    here: float,
    data: NDArray[np.uint8],
    last_rows: int = 0,
    on_rung: OnRung | None = None,
) -> list[float]:
    """Extend `trajectory`, whose last rung is at `here`, to the route's end, or raise `Unsound`.

    The last reservoir has at least `last_rows` rows. Returns the places of the new rungs.
    """
    team, plan = trajectory.team, trajectory.plan
    places: list[float] = []
    modes = team.world.on_root(lambda: find_modes(route.at(route.end), data, _MODES, plan.key))
    while here < route.end:
        if len(places) == MAX_RUNGS:
            raise Unsound(f"{MAX_RUNGS} rungs did not reach the model")
        source, key = trajectory.source, derive(plan.key, -1, len(places))
        probes = Ladder(team.flat(_PROBES), source, [(source.model, None)], _PROBES, key)
        search = partial(_furthest, trajectory, route, here, probes.population(1).states, modes)
        there = team.world.on_root(search)
        for failures in range(MAX_FAILURES_IN_A_ROW + 1):
            rows = max(plan.rows, last_rows) if there == route.end else plan.rows
            trajectory.plan = replace(plan, rows=rows)
            try:
                model = team.world.on_all(partial(route.at, there))
                trajectory.extend(model, 0, trajectory.serials[-1] + 1, data)
                break
            except Unsound:
                if failures == MAX_FAILURES_IN_A_ROW:
                    raise
                there = (here + there) / 2
        places.append(here := there)
        if on_rung:
            on_rung(trajectory, route, here)
        log.info(
            "Rung %d holds, %.0f%% of the way to the model.", len(places), 100 * here / route.end
        )
    return places
