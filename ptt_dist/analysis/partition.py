"""log Z after the fact: for models trained without a ladder, and as a second opinion."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.saved import SavedModel
from ptt_dist.errors import InputError
from ptt_dist.kernels.counters import derive
from ptt_dist.model.exact import independent_log_z
from ptt_dist.sampling.equilibrium import Unsound, measure_links, require_overlap, thermalise
from ptt_dist.sampling.estimate import Estimate
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.sampling.route import OnRung, Route, climb
from ptt_dist.sampling.sources import BAND, IndependentSites
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.trajectory import FIRST, Trajectory
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.settings import Settings
from ptt_dist.training.state import build_plan

log = logging.getLogger("ptt_dist")
_WHOLE_LADDER_DRAWS = 8


@dataclass(frozen=True)
class Partition:
    """log Z by some ladder, or the reason why no ladder holds."""

    log_z: float | None
    error: float | None
    places: list[float]  # Of the rungs above the first, along the route.
    straight: bool = False  # Whether that route leaves out the saved models.
    failure: str | None = None
    test_log_likelihood: float | None = None  # Of the run's held-out rows.

    def route(self, saved: SavedModel) -> Route:
        return saved.route.straight() if self.straight else saved.route


@contextmanager
def scratch_trajectory(
    team: Team, route: Route, data: NDArray[np.uint8], seed: int, near: Path
) -> Iterator[Trajectory]:
    """A trajectory on the route's first rung, in a temporary folder that all ranks see."""
    world = team.world

    def create() -> str:
        try:
            return tempfile.mkdtemp(prefix=".ptt-dist-", dir=near)
        except OSError as error:
            if world.size > 1:
                raise InputError(
                    f"Cannot make a working folder in {near}: {error.strerror}. "
                    "Use a place that all ranks can write to, or one process."
                ) from None
            return tempfile.mkdtemp(prefix="ptt-dist-")

    folder = RunFolder(world.on_root(create))
    try:
        world.on_root(lambda: Trajectory.begin(folder, route.at(0)))
        # The defaults, not the run's settings: those may be why there is no log Z yet.
        plan = build_plan(Settings(seed=seed), data)
        yield Trajectory(team, folder, replace(plan, key=derive(plan.key, -2)), [FIRST])
    finally:
        if world.is_root:
            shutil.rmtree(folder.path, ignore_errors=True)


def _climbed(
    team: Team, saved: SavedModel, straight: bool, on_rung: OnRung | None, rows: int | None
) -> Partition:
    route = saved.route.straight() if straight else saved.route
    with scratch_trajectory(
        team, route, saved.rows.train.sample, saved.settings.seed, saved.folder.path
    ) as trajectory:
        trajectory.plan = replace(trajectory.plan, rows=rows or trajectory.plan.rows)
        try:
            places = climb(trajectory, route, 0, saved.rows.train.sample, on_rung=on_rung)
        except Unsound as cause:
            return Partition(None, None, [], failure=f"No ladder to the model holds: {cause}.")
    log_z, likelihood = trajectory.log_z, None
    if saved.rows.test is not None:
        machine = saved.model.prepare(team.kernels)
        likelihood = -team.mean_energy(machine, saved.rows.test) - log_z.value
    return Partition(log_z.value, log_z.error, places, straight, None, likelihood)


def _built_partition(saved: SavedModel) -> Partition | None:
    record = saved.finding("ladder")
    return Partition(**record) if record else None


def known_partition(saved: SavedModel) -> Partition | None:
    """One that was worked out earlier, or else training's own estimate."""
    built, score = _built_partition(saved), saved.score
    if built or score.log_z is None:
        return built
    places = [float(place) for place in range(1, saved.route.end + 1)]
    return Partition(
        score.log_z, score.log_z_error, places, test_log_likelihood=score.test_log_likelihood
    )


def find_partition(team: Team, saved: SavedModel) -> Partition:
    look_up = _built_partition if saved.needs_ladder else known_partition
    return team.world.on_root(lambda: look_up(saved)) or build_partition(team, saved)


def build_partition(
    team: Team, saved: SavedModel, on_rung: OnRung | None = None, rows: int | None = None
) -> Partition:
    """Build a ladder through the saved models, or else straight to the model, and keep its result.

    Its reservoirs have `rows` rows, or the default.
    """
    log.info("Building a ladder to the model of %s, for its log Z.", saved.folder.path)
    partition = _climbed(team, saved, straight=False, on_rung=on_rung, rows=rows)
    if partition.failure and saved.route.end > 1:
        partition = _climbed(team, saved, straight=True, on_rung=on_rung, rows=rows)
    team.world.on_root(lambda: saved.remember("ladder", asdict(partition)))
    return partition


def whole_ladder(team: Team, saved: SavedModel, partition: Partition, chains: int) -> Ladder:
    """Every rung live, above exact samples of the first."""
    route = partition.route(saved)
    rungs = [(route.at(place), None) for place in partition.places]
    key = derive(saved.settings.seed, -3)
    return Ladder(team, IndependentSites(route.at(0)), rungs, chains, key, flips=True)


def rebuild_partition(team: Team, saved: SavedModel, partition: Partition) -> Partition:
    """Measure log Z again without reservoirs, so without what they pass on."""
    if partition.failure:
        return partition
    log.info("Bringing all %d rungs to equilibrium together.", len(partition.places) + 1)
    ladder = whole_ladder(team, saved, partition, BAND)
    try:
        spacing = thermalise(ladder, 1).spacing
        links = measure_links(ladder, 1, _WHOLE_LADDER_DRAWS, spacing)
        require_overlap(min(link.acceptance for link in links), BAND * spacing)
    except Unsound as cause:
        return Partition(None, None, [], failure=f"The whole ladder does not hold: {cause}.")
    log_z = sum((link.log_ratio for link in links), Estimate(independent_log_z(saved.route.at(0))))
    return Partition(log_z.value, log_z.error, partition.places, partition.straight)
