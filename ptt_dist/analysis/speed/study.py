"""A scaling study: what it varies, and the points that follow from that."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from ptt_dist.analysis.speed.trial import Window
from ptt_dist.analysis.speed.worker import Job
from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.builtin import PREFIX
from ptt_dist.model.rbm import Shape
from ptt_dist.parallel.layout import Layout, possible_layouts
from ptt_dist.training.dataset import model_shape
from ptt_dist.training.memory import live_rungs
from ptt_dist.training.settings import Resources, Settings, checked

Scan = Literal["strong", "weak", "layouts", "length", "hidden", "chains"]
SCANS: tuple[Scan, ...] = get_args(Scan)
SIZE_SCANS = {"length": "columns", "hidden": "hidden", "chains": "chains"}  # What each varies.
PATIENCE = 1000  # Updates; a first rung usually comes within 200.


class Scope(BaseModel):
    """What a study varies."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    scans: tuple[Scan, ...] = Field(SCANS, min_length=1, description=", ".join(SCANS))
    ranks: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        (1, 2), min_length=1, description="Numbers of ranks, as in 1,2,4"
    )
    factors: tuple[Annotated[float, Field(gt=0, le=1000)], ...] = Field(
        (0.5, 1, 2), min_length=1, description="Multiples of each size, as in 0.5,1,2"
    )


@dataclass(frozen=True)
class Point:
    layout: Layout
    columns: int
    hidden: int
    chains: int
    batch: int
    reservoir: int

    @property
    def name(self) -> str:
        sizes = (f"{name}{size}" for name, size in vars(self).items() if name != "layout")
        return "-".join([str(self.layout), *sizes])

    def __str__(self) -> str:
        sizes = f"{self.columns:,} columns, {self.hidden:,} hidden units, {self.chains:,} chains"
        return f"layout {self.layout}, {sizes}"

    def on(self, ranks: int, weak: bool = False) -> "Point":
        """On one row of shards. `weak` keeps each rank's chains, batch and share of a reservoir."""
        names = ("chains", "batch", "reservoir") if weak else ()
        grown = {name: max(1, getattr(self, name) * ranks // self.layout.size) for name in names}
        return replace(self, layout=Layout(1, ranks), **grown)


@dataclass(frozen=True)
class Entry:
    """A point in one scan. A point can serve several scans, and is measured once."""

    scan: Scan
    point: Point
    baseline: Point  # On the fewest ranks: efficiency is relative to it.


class Study(BaseModel):
    """`settings.updates` are timed at each point."""

    model_config = ConfigDict(frozen=True)

    data: str
    fingerprint: str
    rows: int
    columns: int
    letters: str
    scope: Scope
    settings: Settings
    resources: Resources

    @property
    def base(self) -> Point:
        sizes = (
            getattr(self.settings, name) for name in ("hidden", "chains", "batch", "reservoir")
        )
        return Point(Layout(1, min(self.scope.ranks)), self.columns, *sizes)

    def shape(self, point: Point) -> Shape:
        return model_shape(point.columns, Alphabet(self.letters), point.hidden)

    def settings_at(self, point: Point) -> Settings:
        """Raises InputError for a size that `train` would refuse."""
        return checked(Settings, self.settings.model_dump() | vars(point), f"At {point},")

    def job(self, point: Point) -> Job:
        data = self.data
        if data.startswith(PREFIX):
            data = re.sub(r",\s*columns\s*=[^,]*", "", data) + f",columns={point.columns}"
        resources = self.resources.model_copy(update={"layout": str(point.layout)})
        window = Window(updates=self.settings.updates, patience=PATIENCE)
        return Job(data, self.settings_at(point), resources, window, point.columns)

    def _resized(self, scan: Scan, factor: float) -> Point:
        if scan == "length" and not self.data.startswith(PREFIX):
            factor /= max(1, *self.scope.factors)  # A file has no more columns to give.
        names = ("chains", "batch") if scan == "chains" else (SIZE_SCANS[scan],)
        sizes = {name: max(1, round(getattr(self.base, name) * factor)) for name in names}
        return Point(**{**vars(self.base), **sizes})

    def _layouts(self, ranks: int) -> list[Layout]:
        """Those that leave no rank idle: a group needs a rung, and the last may hold the source."""
        most = live_rungs(self.settings, self.base.columns) + self.settings.swaps
        return [
            layout
            for layout in possible_layouts(ranks, self.settings.chains)
            if layout.groups + layout.reservoir_rank <= most
        ]

    def _entries(self, scan: Scan) -> Iterator[Entry]:
        base, ranks = self.base, sorted(self.scope.ranks)
        if scan in ("strong", "weak"):
            yield from (Entry(scan, base.on(size, scan == "weak"), base) for size in ranks)
        elif scan == "layouts":
            layouts = (layout for size in ranks for layout in self._layouts(size))
            yield from (Entry(scan, replace(base, layout=layout), base) for layout in layouts)
        else:
            for size in (ranks[0], ranks[-1]):
                for factor in sorted(self.scope.factors):
                    resized = self._resized(scan, factor)
                    yield Entry(scan, resized.on(size), resized)

    def entries(self) -> list[Entry]:
        every = (entry for scan in self.scope.scans for entry in self._entries(scan))
        return list(dict.fromkeys(every))

    def points(self) -> list[Point]:
        """Numbered as the tasks of a Slurm array."""
        return list(dict.fromkeys(entry.point for entry in self.entries()))
