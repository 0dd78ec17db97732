"""Samples of a saved model: in equilibrium through a ladder, or by plainer means for comparison."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.partition import known_partition, scratch_trajectory
from ptt_dist.analysis.sample_request import Request
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.clusters import find_clusters
from ptt_dist.kernels.counters import chain_uniforms, derive
from ptt_dist.model.clamp import Clamp
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.chains import Population
from ptt_dist.sampling.equilibrium import Unsound
from ptt_dist.sampling.estimate import LINEAGES, Estimate
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.sampling.route import Route, climb
from ptt_dist.sampling.sources import IndependentSites
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.tempering import tempered_ladder
from ptt_dist.sampling.verdict import judge_log_z
from ptt_dist.storage.reservoirs import CHUNK_ROWS, ReservoirReader
from ptt_dist.storage.samples import Sink, sample_sink
from ptt_dist.training.dataset import stored_names
from ptt_dist.training.state import reservoir_key

log = logging.getLogger("ptt_dist")
Rows = NDArray[np.uint8]
BATCH_CHAINS = 1000
MAX_LOWER_ROWS = 262_144  # Of the reservoirs under the last, however many samples are wanted.
SPACINGS_PER_WARM_UP = 100  # Of temperature tempering.


@dataclass(frozen=True, eq=False)
class Samples:
    """What `Run.sample` drew."""

    count: int
    effective_count: int | None  # Of independent samples; None for methods that measure nothing.
    rows: Rows | None  # States, on rank 0, unless they went to a file.
    verdict: str  # The model's; `unreliable` too if the samples miss mass that an audit found.


def effective_count(table: NDArray[np.int64]) -> int:
    """From counts by (lineage, cluster): the independent samples that would fix the shares as well.

    Samples of one lineage may share an ancestor in some reservoir; others are independent.
    """
    count, shares = table.sum(), table.sum(0) / table.sum()
    actual = np.square(table - table.sum(1, keepdims=True) * shares).sum() / count**2
    return int(min(count, (shares * (1 - shares)).sum() / actual) if actual else count)


def _by_ladder(
    team: Team,
    saved: SavedModel,
    route: Route,
    request: Request,
    near: Path,
    emit: Callable[[Rows], Rows],
) -> tuple[int, Estimate]:
    """The samples are a reservoir of the model itself. Returns their worth, and log Z."""
    world, count = team.world, request.count
    with scratch_trajectory(team, route, saved.rows.train.sample, request.seed, near) as trajectory:
        here, needed = 0.0, max(trajectory.plan.rows, 2 * count)
        trusted = world.on_root(lambda: saved.verdict) != "unreliable"
        reusable = trusted and saved.is_last and saved.finished and request.clamp is None
        if reusable and saved.method == "ptt" and needed <= saved.settings.reservoir:
            if trajectory.borrow(saved.folder, saved.serials[-1], reservoir_key(saved.settings)):
                here = len(saved.serials) - 1
        else:  # Each reservoir on the long way up adds its own error to the shares.
            rows = min(max(needed, 6 * count), MAX_LOWER_ROWS)
            trajectory.plan = replace(trajectory.plan, rows=rows)
        try:
            climb(trajectory, route, here, saved.rows.train.sample, last_rows=count)
        except Unsound as cause:
            raise Unsound(
                f"No ladder to the model of {saved.folder.path} holds: {cause}. So it cannot be "
                "sampled in equilibrium; --method gibbs-data gives samples without that promise."
            ) from None
        clusters = world.on_root(lambda: find_clusters(saved.rows.train.sample, saved.alphabet))
        table = np.zeros((LINEAGES, clusters.count), np.int64)

        def copy_out(chunks: range) -> None:
            reader = ReservoirReader(trajectory.folder.reservoir(trajectory.serials[-1]))
            for chunk in chunks:
                block = reader.read(chunk)[: count - chunk * CHUNK_ROWS]
                written = emit(np.ascontiguousarray(block[:, :-1]))
                np.add.at(table, (block[:, -1], clusters.assign(written)), 1)

        chunks = range(-(-count // CHUNK_ROWS))
        for first in chunks[::64]:  # In parts, so that no rank waits long for rank 0.
            world.on_root(partial(copy_out, chunks[first : first + 64]))
            team.stop_if_agreed()
        if trajectory.log_z.closed_variance:
            log.warning("The samples descend from few ancestors, so their worth is an upper bound.")
        return world.on_root(lambda: effective_count(table)), trajectory.log_z


def _misses_mass(saved: SavedModel, log_z: Estimate) -> bool:
    """Test the samples' own ladder against the run's audit, if there is one."""
    audit = saved.audit
    if not audit or audit.log_z is None:
        return False
    verdict, _ = judge_log_z(audit.log_z, audit.log_z_error or 0, log_z.value, log_z.error)
    if verdict == "unreliable":
        gap = audit.log_z - log_z.value
        log.warning(
            "The samples' ladder misses %.1f nats that the audit found. Try another --seed.", gap
        )
    return verdict == "unreliable"


def _advance(ladder: Ladder, rounds: int, sweeps: int) -> None:
    for _ in range(rounds):
        ladder.advance(sweeps)
        ladder.team.world.combine()
        ladder.team.stop_if_agreed()


def _by_gibbs(team: Team, model: Rbm, data: Rows, request: Request) -> Iterator[Rows]:
    """One sample from each chain, after a fixed number of sweeps."""
    uniform = IndependentSites(Rbm(model.shape, model.values * 0))
    for first in range(0, request.count, BATCH_CHAINS):
        chains, key = min(BATCH_CHAINS, request.count - first), derive(request.seed, first)
        if request.method == "gibbs-data":
            picked = chain_uniforms(derive(key, -1), 0, chains) * len(data)
            start = Population(data[picked.astype(np.int64)], np.zeros(chains, np.int64))
        else:
            start = Ladder(team.flat(chains), uniform, [(model, None)], chains, key).population(1)
        ladder = Ladder(team.flat(chains), None, [(model, start)], chains, key)
        _advance(ladder, request.sweeps // 20, 20)
        _advance(ladder, request.sweeps % 20, 1)
        yield ladder.population(0).states


def _by_temperature(team: Team, model: Rbm, request: Request) -> Iterator[Rows]:
    """Rungs βW, βa, βb, evenly spaced from β = 0, after a fixed number of rounds."""
    chains = min(max(100, request.count // 40), BATCH_CHAINS, request.count)
    betas, key = np.linspace(0, 1, request.temperatures), derive(request.seed, 0)
    ladder = tempered_ladder(team.flat(chains), model, betas, chains, key)
    _advance(ladder, request.sweeps, 1)
    if stale := float((ladder.population(ladder.top).tags < 0).mean()):
        log.warning("%.0f%% of the chains at β = 1 were never renewed from β = 0.", 100 * stale)
    for first in range(0, request.count, chains):
        _advance(ladder, max(1, request.sweeps // SPACINGS_PER_WARM_UP), 1)
        yield ladder.population(ladder.top).states[: request.count - first]


def draw_samples(
    team: Team, saved: SavedModel, request: Request, out: Path | None, force: bool
) -> Samples:
    world, sites, letters = team.world, saved.model.shape.sites, saved.alphabet.letters
    clamp = None if request.clamp is None else Clamp.parse(request.clamp, letters, sites)
    partition = world.on_root(lambda: known_partition(saved))
    route = world.on_all(lambda: partition.route(saved) if partition else saved.route)
    route = route.mapped(clamp.condition) if clamp else route
    verdict = world.on_root(lambda: saved.verdict)
    blocks: list[Rows] = []
    sinks: list[Sink] = [blocks.append]

    def emit(rows: Rows) -> Rows:
        sinks[-1](rows := clamp.impose(rows) if clamp else rows)
        return rows

    def open_sink(path: Path) -> None:
        names = stored_names(saved.folder, "site")
        sink = sample_sink(path, request.count, sites, letters, names, force)
        sinks.append(held.enter_context(sink))

    with ExitStack() as held:
        if out:
            world.on_root(partial(open_sink, out))
        effective, model = None, route.at(route.end)
        if request.method == "ptt":
            near = out.parent if out else saved.folder.path
            effective, log_z = _by_ladder(team, saved, route, request, near, emit)
            if not clamp and world.on_root(lambda: _misses_mass(saved, log_z)):
                verdict = "unreliable"
        else:
            starts = saved.rows.train.sample if request.starts is None else request.starts
            gibbs = _by_gibbs(team, model, starts, request)
            for rows in _by_temperature(team, model, request) if request.method == "pt" else gibbs:
                world.on_root(partial(lambda block: len(emit(block)), rows))
        world.on_root(held.close)
    rows_kept = np.concatenate(blocks) if blocks else None
    return Samples(request.count, effective, rows_kept, verdict)
