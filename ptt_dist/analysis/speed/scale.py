"""Runs a scaling study in its folder. A measured point is kept, and never measured again."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ptt_dist.analysis.speed.plots import plot_scan
from ptt_dist.analysis.speed.results import Row, as_csv, tabulate
from ptt_dist.analysis.speed.study import Point, Scope, Study
from ptt_dist.analysis.speed.worker import Measurement, measure, usable_cores
from ptt_dist.data.builtin import PREFIX
from ptt_dist.data.read import load_table
from ptt_dist.data.table import fingerprint
from ptt_dist.errors import InputError, PttError, Stopped
from ptt_dist.parallel.layout import choose_layout
from ptt_dist.parallel.stop import stop_on_signals
from ptt_dist.storage.files import new_file
from ptt_dist.training.settings import checked, gather_settings

log = logging.getLogger("ptt_dist")
BUILT_IN, TIMED_UPDATES = f"{PREFIX}family", 100
CSV = "scaling.csv"


def _write(path: Path, content: bytes, replace: bool = False) -> None:
    with new_file(path, replace) as stream:
        stream.write(content)


def _damaged(path: Path, remedy: str) -> InputError:
    return InputError(f"{path} cannot be read, or is not what `scale` wrote. {remedy}")


def _saved(out: Path) -> Study | None:
    path = out / "study.json"
    try:
        return Study.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError):
        raise _damaged(path, "Choose another --out.") from None


def _require_same(out: Path, saved: Study, data: str | None, given: dict[str, Any]) -> None:
    """Whatever was given must be what the study has; the rest is taken from it."""
    had = dict(saved.scope) | dict(saved.settings) | dict(saved.resources)
    differences = [
        f"{name} is {had[name]!r} there and {value!r} here"
        for name, value in given.items()
        if value != had[name]
    ]
    if data and fingerprint(load_table(data, options=saved.settings).rows) != saved.fingerprint:
        differences.append(f"the data are {saved.data} there, and {data} has other rows")
    if differences:
        raise InputError(
            f"{out} holds another study: {'; '.join(differences)}. "
            "Give only --out to continue it, or choose another --out."
        )


def _create(out: Path, study: Study) -> None:
    for point in study.points():
        choose_layout(str(point.layout), point.layout.size, study.settings_at(point).chains)
    try:
        if out.exists() and (out.is_file() or any(out.iterdir())):
            raise InputError(
                f"{out} exists and is not a scaling study. "
                "Give --out a new or empty folder; nothing is ever overwritten."
            )
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot use {out}: {error.strerror}. Give --out a place that you can write to."
        ) from None
    _write(out / "study.json", study.model_dump_json(indent=2).encode())


class ScalingStudy:
    """The study in the folder `out`, which is created unless it is there.

    `ranks` are numbers of ranks, and `factors` multiply the length, the hidden units and the
    chains. `settings` are those of `train`, where `updates` is how many are timed at each point.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        data: str | os.PathLike[str] | None = None,
        *,
        scans: Sequence[str] | None = None,
        ranks: Sequence[int | str] | None = None,
        factors: Sequence[float | str] | None = None,
        config: str | os.PathLike[str] | None = None,
        create: bool = True,
        **settings: Any,
    ) -> None:
        self.path, source = Path(out), None if data is None else os.fspath(data)
        lists = {"scans": scans, "ranks": ranks, "factors": factors}
        scope = checked(Scope, {k: v for k, v in lists.items() if v is not None}, "In")
        asked, resources = gather_settings(config, settings)
        if resources.layout:
            raise InputError("`scale` chooses the layouts. Give --ranks instead of --layout.")
        self._time_limit = resources.time_limit
        given = {k: getattr(m, k) for m in (scope, asked, resources) for k in m.model_fields_set}
        given.pop("time_limit", None)
        if saved := _saved(self.path):
            _require_same(self.path, saved, source, given)
            self._study = saved
            return
        if not create:
            raise InputError(f"{out} holds no study. Create it first, with `scale --range`.")
        source, threads = source or BUILT_IN, resources.threads or 1
        table = load_table(source, options=asked)
        if ranks is None:
            gpus = 0 if resources.device == "cpu" else torch.cuda.device_count()
            most = gpus or max(2, len(usable_cores()) // threads)
            scope = scope.model_copy(
                update={"ranks": tuple(2**n for n in range(most.bit_length()))}
            )
        updates = given.get("updates", TIMED_UPDATES)
        self._study = Study(
            data=source if source.startswith(PREFIX) else str(Path(source).absolute()),
            fingerprint=fingerprint(table.rows),
            rows=len(table.rows),
            columns=table.rows.shape[1],
            letters=table.alphabet.letters,
            scope=scope,
            settings=asked.completed(table.alphabet.is_binary).model_copy(
                update={"updates": updates}
            ),
            resources=resources.model_copy(update={"threads": threads, "time_limit": None}),
        )
        _create(self.path, self._study)

    def __len__(self) -> int:
        """The number of points, and so of tasks in a Slurm array."""
        return len(self._study.points())

    @property
    def most_ranks(self) -> int:
        return max(self._study.scope.ranks)

    def _file(self, point: Point) -> Path:
        return self.path / f"point-{point.name}.json"

    def missing(self) -> list[int]:
        """The numbers of the points that are not measured yet."""
        return [n for n, point in enumerate(self._study.points()) if not self._file(point).exists()]

    def measure(self, task: int | None = None, *, srun: bool = False) -> None:
        """Measure the missing points, or only number `task`: here, or as steps of a Slurm job.

        A point that fails does not hold up the others; PttError then names it at the end.
        """
        study, points, failures = self._study, self._study.points(), []
        if task is not None and not 0 <= task < len(points):
            raise InputError(
                f"{self.path} has no point {task}. Give --task, or --array, 0 to {len(points) - 1}."
            )
        if srun and "SLURM_JOB_ID" not in os.environ:
            raise InputError("--srun works inside a Slurm job only. Submit slurm/scaling.sbatch.")
        numbers = [number for number in self.missing() if task in (None, number)]
        if numbers:
            _require_same(self.path, study, study.data, {})
        with stop_on_signals() as stop:
            stop.time_limit = self._time_limit
            for number in numbers:
                point = points[number]
                log.info("Point %d of %d: %s.", number + 1, len(points), point)
                try:
                    result = measure(study.job(point), self.path, srun, stop)
                except Stopped as stopped:
                    raise Stopped(f"{stopped} The same command measures the rest.") from None
                except PttError as error:
                    failures.append(f"At {point}: {error}")
                    log.warning("%s", error)
                    continue
                if not self._file(point).exists():  # Another job may have been quicker.
                    _write(self._file(point), json.dumps(asdict(result), indent=2).encode())
        if failures:
            raise PttError(
                f"{len(failures)} point(s) of {self.path} failed. {failures[0]} The same command "
                "tries them again, and --collect reports on the others."
            )

    def _measured(self) -> dict[Point, Measurement]:
        measured = {}
        for point in self._study.points():
            if (path := self._file(point)).exists():
                try:
                    measured[point] = Measurement.from_json(json.loads(path.read_bytes()))
                except (OSError, ValueError, KeyError, TypeError):
                    raise _damaged(path, "Delete it, and the point is measured again.") from None
        return measured

    def collect(self) -> list[Row]:
        """Draw up the CSV and the plots anew from the points measured so far; return the rows."""
        if not (measured := self._measured()):
            raise InputError(f"{self.path} has no measured point yet. Run `scale` on it first.")
        if missing := self.missing():
            log.warning("These tasks are not measured yet: %s.", ",".join(map(str, missing)))
        study, rows = self._study, tabulate(self._study, measured)
        _write(self.path / CSV, as_csv(rows).encode(), replace=True)
        machines = dict.fromkeys(f"{m.processor}, {m.trial.kernels}" for m in measured.values())
        name = study.data if study.data.startswith(PREFIX) else Path(study.data).name
        name = "".join(letter if letter.isprintable() else "?" for letter in name[:60])
        caption = (
            f"{name}, {study.settings.method.upper()}; base: {study.base}\n"
            f"{' and '.join(machines)}, {study.resources.threads} thread(s) per rank"
        )
        for scan in dict.fromkeys(row.scan for row in rows):
            image = plot_scan([row for row in rows if row.scan == scan], caption)
            _write(self.path / f"{scan}.png", image, replace=True)
        return rows
