"""Times some updates of the real training loop, after its start-up, on every rank of a launch."""

import math
import resource
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ptt_dist.analysis.speed.clock import wait_for
from ptt_dist.data.table import Table
from ptt_dist.errors import Stopped
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.team import Team
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import Inputs, create_run
from ptt_dist.training.division import Division
from ptt_dist.training.loop import Trainer
from ptt_dist.training.settings import Settings
from ptt_dist.training.state import first_checkpoint

_GPU_STRIDE = 4  # Timing its parts stalls a GPU, so only one update in so many is taken apart.


@dataclass(frozen=True)
class Window:
    """Which updates are timed. `seconds` ends it early, and is for a single rank only."""

    warm: int = 3  # These load the kernels and first touch memory.
    updates: int = 100
    patience: int = 0  # Further updates to wait for PTT's first reservoir, and so its full work.
    seconds: float = math.inf


@dataclass(frozen=True)
class RankWork:
    """One rank's share of an average update. Times are seconds by `Meter` section."""

    inside: dict[str, float]
    between: dict[str, float]  # Builds of reservoirs and estimates of the likelihood.
    bytes_sent: float
    sweeps: float  # Of one chain.
    build_sweeps: float  # Likewise, between updates.
    peak_bytes: int  # Of the whole process, start-up included.
    device_peak_bytes: int


@dataclass(frozen=True)
class Trial:
    updates: int
    update_seconds: float  # The mean of an update alone.
    between_seconds: float  # The mean of what happens between two.
    builds: int
    live_rungs: float  # The mean number of simulated rungs.
    kernels: str
    ranks: list[RankWork]

    @property
    def seconds(self) -> float:
        """Per update, with everything."""
        return self.update_seconds + self.between_seconds

    def inside(self) -> dict[str, float]:
        """Rank 0's sections, scaled to add up to an update: timing them slows a GPU down."""
        sections = self.ranks[0].inside
        scale = self.update_seconds / sum(sections.values())
        return {name: seconds * scale for name, seconds in sections.items()}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Trial":
        return cls(**{**values, "ranks": [RankWork(**rank) for rank in values["ranks"]]})


def peak_bytes() -> int:
    """This process's largest resident size. On Linux, getrusage would count its parent's too."""
    with suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class _Laps:
    """Adds up what the meter gained over some stretches of time."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.counts: Counter[str] = Counter()
        self.laps = 0

    def add(self, before: dict[str, Any], after: dict[str, Any]) -> None:
        for kind, totals in (("seconds", self.seconds), ("counts", self.counts)):
            for name, value in after[kind].items():
                totals[name] += value - before[kind].get(name, 0)
        self.laps += 1

    def mean_seconds(self) -> dict[str, float]:
        return {name: total / self.laps for name, total in self.seconds.items()}

    def mean_count(self, name: str) -> float:
        return self.counts[name] / self.laps


class _TimedTrainer(Trainer):
    def __init__(self, team: Team, folder: RunFolder, settings: Settings, window: Window) -> None:
        super().__init__(team, folder, settings.model_copy(update={"audit": "off"}), math.inf)
        self.window, self.calls, self.live_rungs = window, 0, 0
        self.patience = window.patience if settings.method == "ptt" else 0
        self.whole, self.parts, self.between = _Laps(), _Laps(), _Laps()
        self._reading: dict[str, Any] | None = None

    def update(self) -> bool:
        meter, device = self.world.meter, self.world.device
        live_rungs = len(self.method.ladder.simulated)
        growing = (
            live_rungs == 1 if self.settings.live_rungs == "all" else not self.trajectory.update
        )
        if self.patience and growing:
            self.patience -= 1
            return super().update()
        number, on_gpu = self.calls - self.window.warm, device.type == "cuda"
        self.calls, self.patience = self.calls + 1, 0
        apart = not on_gpu or number % _GPU_STRIDE == 1
        meter.settle = partial(wait_for, device) if apart else None
        start = meter.reading()
        save_due = super().update()
        end, meter.settle = meter.reading(), None
        if number >= 0:
            self.between.add(self._reading or start, start)
            self.live_rungs += live_rungs
            if apart:
                self.parts.add(start, end)
            if not (apart and on_gpu):
                self.whole.add(start, end)
            spent = sum(self.whole.seconds.values()) + sum(self.between.seconds.values())
            enough = number + 1 >= self.window.updates or spent >= self.window.seconds
            if enough and self.whole.laps and self.parts.laps:
                raise Stopped  # The loop saves first, so the peak of memory includes a checkpoint.
        self._reading = end
        return save_due

    def trial(self) -> Trial:
        device, updates = self.world.device, self.between.laps
        mine = RankWork(
            self.parts.mean_seconds(),
            self.between.mean_seconds(),
            self.parts.mean_count("bytes_sent") + self.between.mean_count("bytes_sent"),
            self.parts.mean_count("chain_sweeps"),
            self.between.mean_count("chain_sweeps"),
            peak_bytes(),
            torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0,
        )
        return Trial(
            updates,
            sum(self.whole.mean_seconds().values()),
            sum(mine.between.values()),
            self.between.counts["reservoirs_built"],
            self.live_rungs / updates,
            self.team.kernels.name,
            self.world.gather_objects(mine),
        )


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def run_trial(
    team: Team,
    load: Callable[[], Table],
    settings: Settings,
    window: Window,
    scratch: Path,
    start: Rbm | None = None,
) -> tuple[Trial, Rbm]:
    """Train into the new folder `scratch`, which the caller removes; return the last model too.

    Every rank calls this with completed `settings`, and rank 0 alone calls `load`. `start`
    replaces the initial model, which suits only a method without a ladder.
    """
    assert team.world.size == 1 or window.seconds == math.inf, "Ranks must agree on the end."
    longest = window.patience + window.warm + window.updates + 2
    updates = max(settings.updates, 2 * longest)  # The run must not end, nor its step decay.
    settings, folder = settings.model_copy(update={"updates": updates}), RunFolder(scratch)

    def create() -> None:
        table = load()
        create_run(folder, Inputs(table, None), settings, Division.at_random(table, settings))
        first = first_checkpoint(folder, settings.seed)
        if start:
            first["last"].update(start.arrays())
        folder.save_checkpoint(first)

    team.world.on_root(create)
    trainer = _TimedTrainer(team, folder, settings, window)
    try:
        trainer.run(None)
    except Stopped:
        if team.world.stopping:
            raise
    return trainer.trial(), trainer.model
