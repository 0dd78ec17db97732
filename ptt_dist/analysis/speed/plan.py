"""What `train` would do and what it would cost, from a short calibration on this machine."""

import math
import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptt_dist.analysis.speed.clock import processor_name
from ptt_dist.analysis.speed.cost import CostModel, Load, split, sweep_work
from ptt_dist.analysis.speed.trial import Window, run_trial, using_threads
from ptt_dist.data.homologues import Workers, all_pairs_work, count_homologues
from ptt_dist.data.split import held_out_count
from ptt_dist.data.table import Table
from ptt_dist.data.weights import load_weights
from ptt_dist.errors import InputError
from ptt_dist.kernels.choice import choose_kernels
from ptt_dist.model.rbm import Shape
from ptt_dist.parallel.connect import choose_device
from ptt_dist.parallel.launcher import Launch, default_threads, detect_launch
from ptt_dist.parallel.layout import Layout, choose_layout, parse_layout
from ptt_dist.parallel.world import World
from ptt_dist.sampling.sources import BAND
from ptt_dist.sampling.team import Team
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.reservoirs import whole_chunks
from ptt_dist.training import memory
from ptt_dist.training.dataset import DataSource, Inputs, check_resume, reading_options
from ptt_dist.training.division import QUICK_WORK, divide, weights_kind
from ptt_dist.training.settings import Settings, gather_settings

# The largest calibration: parameters, and multiplications in the sweeps of one update.
CALIBRATION = {"cpu": (4e6, 2e10), "cuda": (5e7, 2e12)}
CALIBRATION_ROWS, FEWEST_COLUMNS = 2000, 128
SAMPLED_ROWS = 512  # Their homologues give the effective number of a large family.
WINDOW = Window(warm=2, updates=24, patience=300, seconds=1.5)
BUILD_WARM_UP, BUILD_SPACING = 80, 5  # Typical rounds; a run measures how many it needs.


@dataclass(frozen=True)
class Plan:
    """Memory and disk are in bytes. `guesses` says in words which figures are not measured."""

    rows: int
    effective_rows: float  # The sum of the training rows' weights.
    test_rows: int
    columns: int
    alphabet: str
    hidden: int
    parameters: int
    method: str
    layout: str
    ranks: int
    threads: int
    device: str
    processor: str
    kernels: str
    memory_per_rank: int  # Rank 0's, which is the largest.
    memory_parts: dict[str, int]
    memory_per_node: int
    memory_available: int
    device_memory_per_rank: int
    refusal: str | None  # What `train` would say here, if the run cannot fit.
    disk: int
    disk_available: int
    updates: int  # Those that are left to do.
    seconds_per_update: float  # With the ladder established, between builds of reservoirs.
    seconds_parts: dict[str, float]
    rungs: int
    seconds_per_build: float
    seconds: float
    guesses: list[str]


def _calibration_size(shape: Shape, settings: Settings, layout: Layout, device: str) -> Load:
    """As like one rank's work as is quick and fits: fewer columns, hidden units, then chains."""
    parameters, work = CALIBRATION[device]
    spare = memory.host_limit().bytes - memory.PROGRAM_BYTES
    parameters = min(parameters, max(spare / 200, 1e5))
    sites = min(shape.sites, max(FEWEST_COLUMNS, int(shape.sites * parameters / shape.size)))
    small = replace(shape, visible=(sites, *shape.visible[1:]))
    small = replace(small, hidden=min(small.hidden, math.ceil(parameters / small.units)))
    load = Load.of(small, settings, Layout(1, 1), 1)
    rows = max(settings.chains, settings.batch)
    share = min(
        1 / layout.shards,
        work / (load.sweeps * sweep_work(small)),
        max(spare, 1e8) / (30 * rows * (small.sites + 4 * small.hidden)),
    )
    chains = max(64, round(settings.chains * share))
    batch = max(1, min(round(settings.batch * chains / settings.chains), settings.batch * 4))
    return replace(load, chains=chains, batch=batch)


def _calibrate(team: Team, table: Table, settings: Settings, size: Load) -> CostModel:
    """Two numbers of chains tell the cost per chain from the cost per update."""
    stride = math.ceil(len(table.rows) / CALIBRATION_ROWS)
    sample = replace(table, rows=np.ascontiguousarray(table.rows[::stride, : size.shape.sites]))
    points = []
    for divisor in (4, 1):
        sizes = {"chains": size.chains // divisor, "batch": max(1, size.batch // divisor)}
        # The first reservoir should come soon and cost little.
        hurried = {"reservoir": 1, "target_acceptance": 0.49, "pace_updates": 0}
        run = {"hidden": size.shape.hidden, "updates": 10**6, "weights": "none"}
        small = settings.model_copy(update={**sizes, **hurried, **run})
        with tempfile.TemporaryDirectory(prefix="ptt-dist-") as scratch:
            trial, _ = run_trial(team, lambda: sample, small, WINDOW, Path(scratch))
        load = replace(Load.measured(size.shape, small, team.layout, trial), build_sweeps=0)
        points.append((load, split(trial.inside())))
    return CostModel.fit(team.world.device.type, points)


def _build_seconds(model: CostModel, load: Load, settings: Settings) -> float:
    """A round of a build sweeps the new rung and the rows drawn from below, and swaps them."""
    chains = max(settings.chains, BAND)
    layout = Layout(1, min(load.layout.size, chains))
    parts = model.predict(Load(load.shape, layout, chains, 0, 1, 1, 2 * chains))
    idle = model.predict(Load(load.shape, layout, 0, 0, 0, 1, 0))  # No new model is prepared.
    rounds = BUILD_WARM_UP + BUILD_SPACING * math.ceil(whole_chunks(settings.reservoir) / chains)
    busy = "sweeps", "swaps", "reservoir", "other"
    return rounds * sum(parts[part] - idle[part] for part in busy)


def _disk(shape: Shape, rows: int, settings: Settings, rungs: int) -> int:
    """Before compression, at the moment of a save and a build."""
    model, chains = 4 * shape.size, settings.chains * (shape.sites + 8)
    frozen = memory.live_rungs(settings, shape.sites) if rungs else 0
    checkpoint = (2 + bool(rungs)) * model + chains + frozen * (model + chains)
    reservoirs = 3 * whole_chunks(settings.reservoir) * (shape.sites + 1) if rungs else 0
    data = rows * shape.sites + 4 * settings.shrink * shape.units
    return data + max(1, rungs - frozen) * model + 2 * checkpoint + reservoirs


def _free_disk(out: Path) -> int:
    place = out.absolute()
    return shutil.disk_usage(next(filter(os.path.isdir, (place, *place.parents)))).free


def _sides(
    inputs: Inputs, settings: Settings, folder: RunFolder | None, threads: int
) -> tuple[int, float, list[str]]:
    """The held-out rows, the effective training rows, and what to say of them."""
    table, count = inputs.data, len(inputs.data.rows)
    tested = len(inputs.test.rows) if inputs.test else 0
    if folder:
        saved = folder.description()
        return saved["test_rows"], saved.get("effective_train_rows") or saved["train_rows"], []
    if tested:
        settings = settings.model_copy(update={"holdout": 0})
    if table.alphabet.is_binary or all_pairs_work(*table.rows.shape) <= QUICK_WORK:
        division = divide(table, None, settings)
        split, effective = division.split, division.described(0)["effective_train_rows"]
        return tested or len(split.test), effective, [split.warning] if split.warning else []
    held, kind, mean = held_out_count(count, settings.holdout), weights_kind(table, settings), 1.0
    guesses = ["The split is taken to be as asked; large clusters can change it."] * bool(held)
    if kind == "given":
        mean = load_weights(settings.weights, table).mean()
    elif kind == "auto":
        sample = np.random.default_rng(0).choice(count, min(count, SAMPLED_ROWS), replace=False)
        mean = (1 / count_homologues(table.rows, sample, Workers(threads))).mean()
        guesses.append(f"The effective number of rows is estimated from {len(sample)} of them.")
    if held or kind == "auto":
        guesses.append("The search for homologues, minutes at most, is left out of the times.")
    return tested or held, float(mean * (count - held)), guesses


def _launch(ranks: int | None, nodes: int | None, layout: str | None) -> Launch:
    if ranks is None and nodes is None and layout is None:
        return detect_launch()
    nodes = 1 if nodes is None else nodes
    if ranks is None:
        ranks = parse_layout(layout).size if layout else nodes
    if not 1 <= nodes <= ranks <= 1 << 16:
        raise InputError(
            f"Cannot plan for {ranks} rank(s) on {nodes} node(s). Give --ranks from 1 to 65,536, "
            "and --nodes from 1 to the number of ranks."
        )
    return Launch(size=ranks, local_size=math.ceil(ranks / nodes))


def plan(
    data: DataSource,
    out: str | os.PathLike[str] | None = None,
    *,
    test: DataSource | None = None,
    config: str | os.PathLike[str] | None = None,
    ranks: int | None = None,
    nodes: int | None = None,
    **settings: Any,
) -> Plan:
    """What `train` would do with these arguments, on `ranks` ranks over `nodes` such machines.

    Takes some seconds, and leaves no file behind.
    """
    asked, resources = gather_settings(config, settings)
    launch = _launch(ranks, nodes, resources.layout)
    folder = RunFolder(out) if out is not None and RunFolder(out).is_run else None
    inputs = Inputs.read(data, test, reading_options(folder, asked))
    table, rows = inputs.data, memory.total_rows(inputs.data, inputs.test)
    chosen, done = asked.completed(table.alphabet.is_binary), 0
    if folder:
        chosen = check_resume(folder, inputs, asked)
        done = folder.checkpoint("counters")["counters"]["update"] if folder.has_checkpoint else 0
    shape = inputs.shape(chosen.hidden)
    layout = choose_layout(resources.layout, launch.size, chosen.chains)
    device = choose_device(resources.device, Launch())
    threads, on_gpu = resources.threads or default_threads(launch), device.type == "cuda"

    limit, refusal = memory.host_limit(), None
    try:
        memory.require_memory(shape, rows, chosen, layout, launch, device, limit)
    except InputError as error:
        refusal = str(error)
    needs = memory.footprint(shape, rows, chosen, layout, on_gpu)

    with using_threads(threads):
        held_out, effective, guesses = _sides(inputs, chosen, folder, threads)
        kernels = choose_kernels(device, threads, resources.kernels)
        size = _calibration_size(shape, chosen, layout, device.type)
        model = _calibrate(Team(World(device=device), Layout(1, 1), kernels), table, chosen, size)
    load = Load.of(shape, chosen, layout, memory.live_rungs(chosen, shape.sites))
    parts, left = model.predict(load), chosen.updates - done
    rungs = memory.guess_rungs(chosen.hidden) if chosen.method == "ptt" else 0
    build = _build_seconds(model, load, chosen) if rungs else 0.0
    # The first and the live rungs need no build, and the last estimate of log Z costs about one.
    builds = max(1, rungs - load.live_rungs) * left / chosen.updates

    if rungs:
        guesses.append(
            f"The {rungs} rungs and the length of each build are guesses, and so are the total "
            "time and the disk: a run adds rungs as its data demand."
        )
    if chosen.audit == "on":
        guesses.append("The audit is left out of the times; it adds up to about a fifth.")
    if size.shape != shape:
        guesses.append(
            f"Times are scaled up from {size.shape.sites:,} columns and {size.shape.hidden:,} "
            "hidden units."
        )
    if launch.size > 1:
        guesses.append(
            "One rank was timed. Messages are priced for a typical network, and each rank is taken "
            "to have its own cores or GPU; `ptt-dist scale` measures both."
        )
    return Plan(
        rows=rows - held_out,
        effective_rows=effective,
        test_rows=held_out,
        columns=shape.sites,
        alphabet=table.alphabet.letters,
        hidden=shape.hidden,
        parameters=shape.size,
        method=chosen.method,
        layout=str(layout),
        ranks=launch.size,
        threads=threads,
        device=device.type,
        processor=processor_name(device),
        kernels=kernels.name,
        memory_per_rank=needs.host,
        memory_parts={name: size for name, size in vars(needs).items() if name != "device"},
        memory_per_node=memory.node_bytes(shape, rows, chosen, layout, on_gpu, launch.local_size),
        memory_available=limit.bytes,
        device_memory_per_rank=needs.device,
        refusal=refusal,
        disk=_disk(shape, rows, chosen, rungs),
        disk_available=_free_disk(Path(out or ".")),
        updates=left,
        seconds_per_update=sum(parts.values()),
        seconds_parts=parts,
        rungs=rungs,
        seconds_per_build=build,
        seconds=left * sum(parts.values()) + builds * build,
        guesses=guesses,
    )
