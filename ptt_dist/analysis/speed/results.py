"""A study's table: measured points, the cost model's check against them, and its projections."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Literal

from ptt_dist.analysis.speed.cost import TALKING, CostModel, Load, split
from ptt_dist.analysis.speed.study import Entry, Point, Scan, Study
from ptt_dist.analysis.speed.worker import Measurement
from ptt_dist.training.memory import footprint
from ptt_dist.training.settings import MAX_ROWS

PROJECTED_RANKS = (8, 64)
Sample = tuple[Load, dict[str, float]]


@dataclass(frozen=True)
class Row:
    """A line of the CSV; docs/scaling.md describes the columns. Times are per update."""

    scan: str
    kind: Literal["measured", "projected"]
    ranks: int
    layout: str
    threads: int
    columns: int
    hidden: int
    chains: int
    batch: int
    updates_per_second: float
    efficiency: float | None
    memory_per_rank: int
    device_memory_per_rank: int
    bytes_sent: int
    seconds: dict[str, float]
    nodes: int | None = None
    oversubscribed: bool | None = None
    builds: int | None = None
    idle_share: float | None = None
    model_residual: float | None = None


class _Table:
    def __init__(self, study: Study, measured: Mapping[Point, Measurement]) -> None:
        self.study, self.measured = study, measured
        self.device = next(iter(measured.values())).device
        self.samples = {point: self._sample(point) for point in measured}
        # Ranks that fight over cores say nothing about ranks that have their own.
        self.sound = [point for point in measured if not measured[point].oversubscribed]

    def _sample(self, point: Point) -> Sample:
        trial, study = self.measured[point].trial, self.study
        load = Load.measured(study.shape(point), study.settings_at(point), point.layout, trial)
        return load, split(trial.inside(), trial.ranks[0].between)

    def model(self, without: Point | None = None) -> CostModel | None:
        samples = [self.samples[point] for point in self.sound if point != without]
        return CostModel.fit(self.device, samples) if samples else None

    def _row(
        self,
        entry: Entry,
        kind: Literal["measured", "projected"],
        seconds: dict[str, float],
        *sizes: float,
    ) -> Row:
        point, whole, efficiency = entry.point, sum(seconds.values()), None
        if entry.baseline in self.measured:
            ideal = 1 if entry.scan == "weak" else point.layout.size / entry.baseline.layout.size
            efficiency = self.measured[entry.baseline].trial.seconds / whole / ideal
        host, device, sent = map(round, sizes)
        return Row(
            scan=entry.scan,
            kind=kind,
            ranks=point.layout.size,
            layout=str(point.layout),
            threads=self.study.resources.threads or 1,
            columns=point.columns,
            hidden=point.hidden,
            chains=point.chains,
            batch=point.batch,
            updates_per_second=1 / whole,
            efficiency=efficiency,
            memory_per_rank=host,
            device_memory_per_rank=device,
            bytes_sent=sent,
            seconds=seconds,
        )

    def measured_row(self, entry: Entry) -> Row:
        result, (load, seconds) = self.measured[entry.point], self.samples[entry.point]
        ranks, whole = result.trial.ranks, result.trial.seconds
        names = "peak_bytes", "device_peak_bytes", "bytes_sent"
        largest = (max(getattr(rank, name) for rank in ranks) for name in names)
        each = [split(rank.inside, rank.between) for rank in ranks]
        model = self.model(without=entry.point)
        return replace(
            self._row(entry, "measured", seconds, *largest),
            nodes=result.nodes,
            oversubscribed=result.oversubscribed,
            builds=result.trial.builds,
            idle_share=fmean(sum(map(s.__getitem__, TALKING)) / sum(s.values()) for s in each),
            model_residual=sum(model.predict(load).values()) / whole - 1 if model else None,
        )

    def projected_rows(self, scan: Scan) -> Iterator[Row]:
        study, base, model = self.study, self.study.base, self.model()
        if model is None or base not in self.measured:
            return
        for ranks in PROJECTED_RANKS:
            point = base.on(ranks, scan == "weak")
            possible = ranks <= point.chains and max(point.chains, point.batch) <= MAX_ROWS
            if ranks <= base.layout.size or point in self.sound or not possible:
                continue
            known, growth = self.samples[base][0], point.chains / base.chains
            sweeps = {"sweeps": known.sweeps * growth, "build_sweeps": known.build_sweeps * growth}
            sizes = {"layout": point.layout, "chains": point.chains, "batch": point.batch}
            load = Load(**{**vars(known), **sweeps, **sizes})
            on_gpu, settings = self.device == "cuda", study.settings_at(point)
            needs = footprint(load.shape, study.rows, settings, point.layout, on_gpu)
            figures = model.predict(load), needs.host, needs.device, load.bytes_sent
            yield self._row(Entry(scan, point, base), "projected", *figures)


def tabulate(study: Study, measured: Mapping[Point, Measurement]) -> list[Row]:
    """The rows of each scan: those measured so far, then any projections."""
    table = _Table(study, measured)
    rows: list[Row] = []
    for scan in dict.fromkeys(study.scope.scans):
        entries = (e for e in study.entries() if e.scan == scan and e.point in measured)
        rows += map(table.measured_row, entries)
        if scan in ("strong", "weak"):
            rows += table.projected_rows(scan)
    return rows


def as_csv(rows: Sequence[Row]) -> str:
    """It holds no text of the user's, so a spreadsheet finds no formula in it."""
    lines = []
    for row in rows:
        cells = asdict(row)
        cells |= {f"seconds_{part}": seconds for part, seconds in cells.pop("seconds").items()}
        lines.append({k: f"{v:.5g}" if isinstance(v, float) else v for k, v in cells.items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(lines[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()
