"""The memory that a run needs, and the refusal of one that cannot have it.

The counts of copies below follow the training loop; benchmarks/growth.py checks them.
"""

import logging
import math
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import torch

from ptt_dist.data.table import Table
from ptt_dist.errors import InputError
from ptt_dist.model.rbm import Shape
from ptt_dist.parallel.launcher import Launch
from ptt_dist.parallel.layout import Layout
from ptt_dist.storage.reservoirs import CACHE_BYTES, SHARD_ROWS, whole_chunks
from ptt_dist.training.minibatch import DEVICE_BYTES
from ptt_dist.training.settings import Settings

log = logging.getLogger("ptt_dist")
MB = 1 << 20
PROGRAM_BYTES = 385 * MB  # Python with torch, Numba's kernels and Zarr.
CUDA_HOST_BYTES, CUDA_CONTEXT_BYTES = 1200 * MB, 600 * MB  # Typical figures, not measured here.
TOLERANCE = 1.25  # The model may be so much too high, so only a larger excess is refused.


def in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.{int(size < 1e7)}f} MB"


def total_rows(*tables: Table | None) -> int:
    return sum(len(table.rows) for table in tables if table)


def guess_rungs(hidden: int) -> int:
    """A guess: about 10 rungs at 16 hidden units, and slowly more with more."""
    return max(3, round(10 * (hidden / 16) ** 0.3))


def live_rungs(settings: Settings, sites: int) -> int:
    """The rungs that are simulated once the ladder is established."""
    if settings.method == "pt":
        return settings.temperature_count(sites) - 1
    if settings.method != "ptt":
        return 1
    return guess_rungs(settings.hidden) if settings.live_rungs == "all" else settings.live_rungs


@dataclass(frozen=True)
class Footprint:
    """One rank's bytes. Training holds all the parts at once, except `preparing`."""

    program: int
    rows: int  # Mapped from the run folder, so the ranks of a node share them.
    models: int
    chains: int
    reservoir: int
    checkpoint: int
    preparing: int  # Instead of all but `program`: rank 0 reads the data and stores them.
    device: int

    @property
    def training(self) -> int:
        held = self.rows + self.models + self.chains + self.reservoir + self.checkpoint
        return self.program + held

    @property
    def host(self) -> int:
        return max(self.training, self.program + self.preparing)


def _heap(copies: float, size: float) -> float:
    """The C library keeps freed blocks of under 32 MB, and the gaps between them add up."""
    return copies * size * (1.3 if size < 32 * MB else 1)


def _preparing(shape: Shape, rows: int, settings: Settings) -> int:
    """The rows as read and as stored, with the sample behind the principal directions."""
    cells = rows * shape.sites
    sample = 5 * min(cells, 20_000_000) if shape.is_binary else 13 * min(cells, 3_000_000)
    bases = 24 * (shape.units + min(rows, 20_000)) * (settings.shrink + 32)
    return 2 * cells + 16 * rows + (sample + bases if settings.shrink else 0)


def footprint(
    shape: Shape, rows: int, settings: Settings, layout: Layout, on_gpu: bool, root: bool = True
) -> Footprint:
    """Rank 0's memory, which is the largest; or with `root` off, that of any other rank."""
    model, live, has_ladder = (
        4 * shape.size,
        live_rungs(settings, shape.sites),
        settings.method == "ptt",
    )
    my_rungs, my_chains = math.ceil(live / layout.groups), -(-settings.chains // layout.shards)
    machine = 1.5 if shape.is_binary else 1.0  # Its weights in 16 bits, in two or three orders.

    # The model, its step, the sums, and two candidates for the next model with their machines.
    working = 3 + (settings.batch != settings.chains) + 2 * 1.5 + machine + root
    kept = 1.0  # The rung below the ladder.
    if has_ladder:
        working += (my_rungs + 3) * machine  # A reservoir's build has a ladder of its own.
        kept += live + 4  # The frozen rungs, one set aside, the best, and those being settled.
    elif settings.method in ("fpcd", "pt"):  # The fast weights and their sum; or β = 0.
        working += 2 + machine
    directions = 8 * settings.shrink * shape.units * root
    on_device = _heap(working, model) + directions

    # Chains come with their fields. A swap offers each a partner; a step evaluates them twice.
    chain = shape.sites + 4 * shape.hidden + 64
    populations = 3 + settings.swaps * (my_rungs + 4 + (layout.size > 1))
    populations += 2 * my_rungs * (settings.method == "pt")  # Every rung is offered a swap at once.
    chains = _heap(populations, chain * my_chains) + chain * settings.batch / layout.size / 2
    gathered = settings.chains * (shape.sites + 8) * (live + 1 + has_ladder)
    gathered += settings.chains * 2000 * has_ladder  # The swaps' record over some rounds.

    graphs = (root + 3 * bool(has_ladder and settings.jumps)) * model  # Their own copies.
    resident = rows * shape.sites * (rows * shape.sites <= DEVICE_BYTES)
    reservoir = 0
    if has_ladder and settings.live_rungs != "all":
        stored = whole_chunks(settings.reservoir) * (shape.sites + 1)
        reservoir = min(stored, CACHE_BYTES) + 3 * min(stored, SHARD_ROWS * (shape.sites + 1))
    return Footprint(
        program=PROGRAM_BYTES + CUDA_HOST_BYTES * on_gpu,
        rows=rows * shape.sites,
        # A GPU's host still reads whole checkpoints.
        models=round(_heap(kept, model) + (3 * model if on_gpu else on_device)),
        chains=round(gathered + chains * (not on_gpu)),
        reservoir=reservoir,
        checkpoint=min(model, 64 * MB) * root,
        preparing=max(_preparing(shape, rows, settings), 7 * model + rows * shape.sites) * root,
        device=round(CUDA_CONTEXT_BYTES + on_device + model + graphs + chains + resident) * on_gpu,
    )


def node_bytes(
    shape: Shape, rows: int, settings: Settings, layout: Layout, on_gpu: bool, ranks: int
) -> int:
    """The peak of rank 0's node, which holds `ranks` ranks. The others wait while it prepares."""
    first, other = (footprint(shape, rows, settings, layout, on_gpu, r) for r in (True, False))
    training = first.training + (ranks - 1) * (other.training - other.rows)
    return max(training, ranks * first.program + first.preparing)


@dataclass(frozen=True)
class Limit:
    bytes: int
    source: str


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Of this process's control group and of those above it, in either version."""
    lines = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, group in (line.split(":", 2) for line in lines if line.count(":") > 1):
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        inner = Path(group.lstrip("/"))
        for level in (inner, *inner.parents):
            with suppress(OSError, ValueError):  # No limit is written as "max".
                yield int((root / "sys/fs/cgroup" / mount / level / name).read_text())


def _slurm_limits(environment: Mapping[str, str]) -> Iterator[int]:
    def number(name: str) -> int:
        text = environment.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    granted = (
        number("MEM_PER_NODE"),
        number("MEM_PER_CPU") * number("CPUS_ON_NODE"),
        number("MEM_PER_GPU") * number("GPUS_ON_NODE"),
    )
    return (megabytes * MB for megabytes in granted if megabytes)


def host_limit(
    running: int = 1, environment: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> Limit:
    """What this node's ranks may use together, `running` of which have already started."""
    ours = psutil.Process().memory_info().rss + (running - 1) * PROGRAM_BYTES
    limits = [
        Limit(psutil.virtual_memory().available + ours, "free on this machine"),
        *(Limit(size, "allowed by the control group") for size in _cgroup_limits(root)),
        *(Limit(size, "granted by Slurm (--mem)") for size in _slurm_limits(environment)),
    ]
    return min(limits, key=lambda limit: limit.bytes)


def device_limit(device: torch.device) -> Limit:
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return Limit(free + CUDA_CONTEXT_BYTES, f"free on {device}")


def _remedies(
    fits: Callable[[Settings, Layout], bool], settings: Settings, layout: Layout, sites: int
) -> Iterator[str]:
    """The changes that are each enough alone."""
    flags = {"hidden": "--hidden", "chains": "--chains", "batch": "--batch"}
    if settings.method == "ptt" and settings.live_rungs != 2:
        flags["live_rungs"] = "live_rungs"
    if settings.method == "pt":
        flags["temperatures"] = "temperatures"
    for name, flag in flags.items():
        counts_rungs = name in ("live_rungs", "temperatures")
        now = live_rungs(settings, sites) if counts_rungs else getattr(settings, name)
        values = range(2 if counts_rungs else 16 if name == "chains" else 1, now)

        def too_large(value: int, name: str = name) -> bool:
            return not fits(settings.model_copy(update={name: value}), layout)

        if fitting := bisect_right(values, False, key=too_large):
            yield f"lower {flag} to {values[fitting - 1]} or less"
    wider = (replace(layout, shards=layout.shards << step) for step in range(1, 7))
    if enough := next(
        (w for w in wider if w.shards <= settings.chains and fits(settings, w)), None
    ):
        yield f"spread the chains over {enough.size} ranks, on more nodes or GPUs"


def require_memory(
    shape: Shape,
    rows: int,
    settings: Settings,
    layout: Layout,
    launch: Launch,
    device: torch.device,
    limit: Limit | None = None,
) -> None:
    """Raise InputError, with what to lower, if the run cannot fit; warn if it may not.

    `rows` counts training and held-out rows. `limit` replaces `host_limit`.
    """
    on_gpu, ranks = device.type == "cuda", launch.local_size

    def on_host(settings: Settings, layout: Layout, ranks: int = ranks) -> int:
        sized = replace(shape, hidden=settings.hidden)
        return node_bytes(sized, rows, settings, layout, on_gpu, ranks)

    def on_device(settings: Settings, layout: Layout, ranks: int = 1) -> int:
        sized = replace(shape, hidden=settings.hidden)
        return footprint(sized, rows, settings, layout, on_gpu).device

    whose = f"memory for this node's {ranks} ranks" if ranks > 1 else "memory"
    checks = [(whose, on_host, limit or host_limit(ranks))]
    if on_gpu:
        checks.append(("GPU memory per rank", on_device, device_limit(device)))

    def fits(settings: Settings, layout: Layout, ranks: int = ranks) -> bool:
        return all(need(settings, layout, ranks) <= room.bytes for _, need, room in checks)

    for kind, need, room in checks:
        if (needed := need(settings, layout)) <= room.bytes:
            continue
        remedies = list(_remedies(fits, settings, layout, shape.sites))
        if ranks > 1 and fits(settings, layout, 1):
            remedies.append("start fewer ranks on each node")
        if not remedies:
            remedies = ["lower --hidden and --chains together, or use fewer rows or columns"]
        message = (
            f"This run of {rows:,} rows × {shape.sites:,} columns needs about {in_words(needed)} "
            f"of {kind}, but {in_words(room.bytes)} is {room.source}. "
            f"Ask for more memory, or {', or '.join(remedies)}."
        )
        if needed > TOLERANCE * room.bytes:
            raise InputError(message)
        log.warning("%s", message)
