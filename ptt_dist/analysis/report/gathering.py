"""All the numbers of a report, as plain arrays: nothing here draws, and figures compute nothing."""

import hashlib
import logging
import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.answers.units import (
    effective_sites,
    unit_moments,
    unit_name,
    zero_sum_weights,
)
from ptt_dist.analysis.drawing import draw_samples
from ptt_dist.analysis.evaluation import Evaluation, evaluate_saved
from ptt_dist.analysis.partition import known_partition, whole_ladder
from ptt_dist.analysis.report.history import History
from ptt_dist.analysis.report.statistics import (
    Integers,
    Moments,
    Neighbours,
    Rows,
    moments,
    neighbours,
    paired_units,
)
from ptt_dist.analysis.sample_request import Request
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.analysis.style import shortened
from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.clusters import find_clusters
from ptt_dist.data.summary import sample_rows
from ptt_dist.data.table import fingerprint
from ptt_dist.data.weighted import WeightedRows
from ptt_dist.sampling.chains import Trace
from ptt_dist.sampling.equilibrium import REFRESH_SWEEPS, Unsound
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.travel import replay
from ptt_dist.sampling.verdict import Shares
from ptt_dist.storage.outputs import printable
from ptt_dist.training.dataset import stored_names
from ptt_dist.training.settings import Resources
from ptt_dist.training.teams import joined_team

log = logging.getLogger("ptt_dist")
Floats = NDArray[np.floating]
POINTS = 5000  # Rows in a scatter plot.
SHARE_ROWS = 20_000
PICTURES = 32
UNITS, UNIT_SITES = 16, 40  # The strongest hidden units, and the strongest sites of each.
REPLICAS, REPLICA_CHAINS = 3, 16
MOST_ROUNDS, RUNG_ROUNDS = 450, 8000  # Of the whole ladder, and summed over its rungs.
MOST_LADDER_PARAMETERS = 100_000_000  # All its rungs are in memory at once.
_STRIDE = 25  # Rounds between looks for a signal.


@dataclass(frozen=True, eq=False)
class Travel:
    paths: Integers  # (replicas, rounds): the rung that each is on.
    acceptances: Floats  # (links,)


@dataclass(frozen=True, eq=False)
class Drawn:
    """A run's samples, measured against its data."""

    count: int
    effective_count: int | None
    moments: Moments
    points: Floats
    shares: Floats
    neighbours: Neighbours
    closest_names: list[str]
    pictures: Rows


@dataclass(frozen=True, eq=False)
class Unit:
    """A hidden unit, by its strongest sites, the strongest first."""

    name: str
    norm: float
    mean_activity: float
    effective_sites: float
    columns: Integers  # From 0.
    site_names: list[str]  # Or the columns' numbers, from 1.
    weights: Floats  # (columns, letters)


@dataclass(eq=False)
class RunFacts:
    number: int
    path: str
    label: str
    method: str
    hidden: int
    evaluation: Evaluation
    train_log_likelihood: float | None
    history: History
    audited_shares: Shares | None
    weights: Floats | None  # (units shown, sites), of binary data.
    units: list[Unit]
    travel: Travel | None = None
    chain_shares: Floats | None = None
    drawn: Drawn | None = None
    omissions: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class DataFacts:
    """One split of one data set, and the runs on it: only those can be compared."""

    name: str
    alphabet: Alphabet
    sites: int
    first_name: str | None
    site_range: tuple[str, str] | None  # The names of the first and the last site.
    effective_rows: float | None  # The sum of the training rows' weights, if they have any.
    train: Moments
    test: Moments | None
    points: Floats  # (rows, components)
    shares: Floats
    image_shape: tuple[int, int] | None
    pictures: Rows
    runs: list[RunFacts]


def picture_shape(saved: SavedModel, asked: tuple[int, int] | None) -> tuple[int, int] | None:
    sites = saved.model.shape.sites
    side = math.isqrt(sites)
    shapes = [*([asked] if asked else []), *([(side, side)] if side >= 4 else [])]
    return next((s for s in shapes if saved.alphabet.is_binary and math.prod(s) == sites), None)


def _travel(team: Team, saved: SavedModel) -> Travel | None:
    partition = known_partition(saved)
    assert partition
    levels = len(partition.places) + 1
    if levels * saved.model.shape.size > MOST_LADDER_PARAMETERS:
        return None
    ladder, traces = whole_ladder(team, saved, partition, REPLICA_CHAINS), []
    for _ in range(max(3, min(MOST_ROUNDS, RUNG_ROUNDS // levels) // _STRIDE)):
        traces.append(ladder.trace(_STRIDE, 1, REFRESH_SWEEPS))
        team.stop_if_agreed()
    traces = traces[len(traces) // 3 :]  # All chains start from independent sites.
    parts = zip(*((trace.gaps, trace.tags, trace.accepted) for trace in traces), strict=True)
    whole = Trace(*(np.concatenate(part, axis=-2) for part in parts))
    history, starts = replay(whole), np.linspace(0, levels - 1, REPLICAS).round()
    paths = [(history[:, :, chain] == start).argmax(1) for chain, start in enumerate(starts)]
    return Travel(np.array(paths), whole.accepted.mean((1, 2)))


def _strongest_units(saved: SavedModel) -> list[Unit]:
    weights, names = zero_sum_weights(saved.model), stored_names(saved.folder, "site")
    means = unit_moments(saved.model, saved.alphabet, saved.rows.train)[0]
    squares, spreads, units = np.square(weights).sum(1).T, effective_sites(weights), []
    for unit in np.argsort(-squares.sum(1), kind="stable")[:UNITS]:
        columns = np.argsort(-squares[unit], kind="stable")[:UNIT_SITES]
        units.append(
            Unit(
                name=unit_name(unit),
                norm=math.sqrt(squares[unit].sum()),
                mean_activity=means[unit],
                effective_sites=spreads[unit],
                columns=columns,
                site_names=[printable(names[c]) if names else str(c + 1) for c in columns],
                weights=weights[columns, :, unit],
            )
        )
    return units


def _weighted_moments(data: WeightedRows, alphabet: Alphabet, units: Integers) -> Moments:
    found = moments(data.sample, alphabet, units)
    if data.weights is None:
        return found
    return replace(found, means=data.frequencies(alphabet), rows=len(data))


def _describe(team: Team, saved: SavedModel, number: int, several: bool) -> RunFacts:
    evaluation = evaluate_saved(team, saved, None, "auto")
    likelihood, weights = None, None
    if evaluation.log_z is not None:
        energy = team.mean_energy(saved.model.prepare(team.kernels), saved.rows.train)
        likelihood = -energy - evaluation.log_z
    if saved.alphabet.is_binary:
        weights = saved.model.weights.numpy().T
        weights = weights[np.argsort(-np.linalg.norm(weights, axis=1))[:PICTURES]]
    shares = audit.evidence.get("shares") if (audit := saved.audit) else None
    name = shortened(saved.folder.path.resolve().name)
    return RunFacts(
        number=number,
        path=printable(str(saved.folder.path)),
        label=f"{number}: {name}" if several else name,
        method=saved.method,
        hidden=saved.model.shape.hidden,
        evaluation=evaluation,
        train_log_likelihood=likelihood,
        history=History.of(saved.folder.metrics()),
        audited_shares=Shares(**shares) if shares else None,
        weights=weights,
        units=_strongest_units(saved),
    )


def _sample(
    team: Team, saved: SavedModel, run: RunFacts, request: Request
) -> tuple[Rows | None, int | None]:
    """Samples and their effective count; and, into `run`, its ladder's paths or why it has none."""
    if run.evaluation.log_z is not None:
        log.info("Drawing %s samples of %s.", f"{request.count:,}", saved.folder.path)
        try:
            samples = draw_samples(team, saved, request, None, False)
        except Unsound as cause:
            log.warning("%s", cause)
        else:
            run.travel = _travel(team, saved)
            if run.travel is None:
                run.omissions.append("Paths of replicas are left out: the ladder is too large.")
            return samples.rows, samples.effective_count
    log.warning("No ladder to the model of %s holds, so it is not sampled.", saved.folder.path)
    run.omissions.append(
        "No ladder to this model holds, so it cannot be sampled in equilibrium. "
        "All that needs samples is left out."
    )
    return None, None


def _on_one_data_set(
    members: dict[int, SavedModel],
    several: bool,
    request: Request,
    image_shape: tuple[int, int] | None,
    resources: Resources,
) -> DataFacts:
    first, rng = next(iter(members.values())), np.random.default_rng(request.seed)
    stored, alphabet = first.rows, first.alphabet
    train, test = stored.train.rows, stored.test.rows if stored.test else None
    typical = stored.train.sample
    clusters = find_clusters(typical, alphabet)  # As the audit finds them, so the numbers match.
    units, runs = paired_units(typical, alphabet, rng), []
    for number, saved in members.items():
        with joined_team(resources, alone=True) as team:
            runs.append(run := _describe(team, saved, number, several))
            rows, effective = _sample(team, saved, run, request)
        if saved.chains is not None:
            run.chain_shares = clusters.shares(saved.chains)
        if rows is None:
            continue
        rows = np.random.default_rng(request.seed).permutation(rows)  # So any part is a fair one.
        near = neighbours(rows, train, test, alphabet, request.seed)
        names = stored_names(saved.folder, "train")
        run.drawn = Drawn(
            count=len(rows),
            effective_count=effective,
            moments=moments(rows, alphabet, units),
            points=clusters.project(rows[:POINTS]),
            shares=clusters.shares(rows),
            neighbours=near,
            closest_names=[printable(names[row]) if names else "" for row, _ in near.closest],
            pictures=rows[:PICTURES].copy(),
        )
    names, sites = stored_names(first.folder, "train"), stored_names(first.folder, "site")
    return DataFacts(
        name=printable(first.folder.description()["data"]["name"]),
        alphabet=alphabet,
        sites=train.shape[1],
        first_name=printable(names[0]) if names else None,
        site_range=(printable(sites[0]), printable(sites[-1])) if sites else None,
        effective_rows=None if stored.train.weights is None else stored.train.total,
        train=_weighted_moments(stored.train, alphabet, units),
        test=None if stored.test is None else _weighted_moments(stored.test, alphabet, units),
        points=clusters.project(sample_rows(typical, POINTS, rng)),
        shares=clusters.shares(sample_rows(typical, SHARE_ROWS, rng)),
        image_shape=picture_shape(first, image_shape),
        pictures=np.array(sample_rows(train, PICTURES, rng)),
        runs=runs,
    )


def _identity(data: WeightedRows) -> tuple[str, bytes | None]:
    weights = None if data.weights is None else hashlib.sha256(data.weights.tobytes()).digest()
    return fingerprint(data.rows), weights


def by_data(models: list[SavedModel]) -> list[dict[int, SavedModel]]:
    """Runs, numbered from 1, in groups with the same training rows, held-out rows and weights."""
    groups: dict[tuple[object, ...], dict[int, SavedModel]] = {}
    for number, saved in enumerate(models, start=1):
        split = (rows for rows in (saved.rows.train, saved.rows.test) if rows is not None)
        groups.setdefault((saved.alphabet, *map(_identity, split)), {})[number] = saved
    return list(groups.values())


def gather(
    groups: list[dict[int, SavedModel]],
    request: Request,
    image_shape: tuple[int, int] | None,
    resources: Resources,
) -> list[DataFacts]:
    several = sum(map(len, groups)) > 1
    return [_on_one_data_set(group, several, request, image_shape, resources) for group in groups]
