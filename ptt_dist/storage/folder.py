"""The run folder's layout, as documented in docs/run-folder.md. It holds no path to elsewhere."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import zarr

from ptt_dist.errors import DamagedRun, InputError
from ptt_dist.storage.files import flush_tree, remove, replace_json, writing
from ptt_dist.storage.lock import Lease, exclusive
from ptt_dist.storage.records import Record, read_record, reading, sealed, unsealed, write_record

FORMAT_VERSION = 1
_GROUPS = ("data", "rungs", "reservoirs", "checkpoints", "snapshots", "findings")


def _numbered(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.glob("*") if entry.name.isdecimal())


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._description = self.path / "run.json"
        self._lock = self.path / "ptt-dist.lock"
        self._metrics = self.path / "metrics.jsonl"
        self._status = self.path / "status.json"
        self._lease: Lease | None = None

    def data(self, name: str) -> Path:
        return self.path / "data" / name

    def rung(self, serial: int) -> Path:
        return self.path / "rungs" / f"{serial:010d}"

    def reservoir(self, serial: int) -> Path:
        return self.path / "reservoirs" / f"{serial:010d}"

    def snapshot(self, update: int) -> Path:
        return self.path / "snapshots" / f"{update:010d}"

    def snapshots_before(self, update: int) -> list[Path]:
        return [path for path in _numbered(self.path / "snapshots") if int(path.name) < update]

    def finding(self, kind: str, model_checksum: int) -> Path:
        """What was learned about one model after its training."""
        return self.path / "findings" / f"{kind}-{model_checksum:08x}"

    @property
    def is_run(self) -> bool:
        return os.path.isfile(self._description)  # noqa: PTH113 (Path raises if it may not look)

    def _lost(self, what: str) -> DamagedRun:
        return DamagedRun(
            f"{self.path} is damaged or incomplete (it has lost {what}). "
            "Copy the run folder again from its source, or train into a new one."
        )

    def _require_free_or_ours(self) -> None:
        if not self.path.exists() or self.is_run:
            return
        if not self._lock.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise InputError(
                f"{self.path} exists and is not a ptt-dist run. "
                "Give --out a new or empty folder; nothing is ever overwritten."
            )
        if self.has_checkpoint and not self.is_run:  # So this is no half-made run to start over.
            raise self._lost(self._description.name)

    @contextmanager
    def _changing(self, path: Path) -> Iterator[None]:
        if self._lease:
            self._lease.confirm()
        with writing(path):
            yield

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder for writing. It must be new, empty, or ours."""
        with ExitStack() as held:
            try:
                self._require_free_or_ours()
                self.path.mkdir(parents=True, exist_ok=True)
                self._lease = held.enter_context(exclusive(self._lock))
                held.callback(setattr, self, "_lease", None)
            except OSError as error:
                raise InputError(
                    f"Cannot use {self.path} as a run folder: {error.strerror}. "
                    "Give --out a place that you can write to."
                ) from None
            yield

    def lay_out(self) -> None:
        """Start a new run's groups. The folder is a run only once it is described."""
        with self._changing(self.path):
            for draft in self.path.glob("zarr.*"):
                draft.unlink()
            for name in _GROUPS:
                remove(self.path / name)
            for name in ("", *_GROUPS):
                zarr.open_group(self.path / name, mode="a")
            flush_tree(self.path)

    def describe(self, description: Record) -> None:
        content = sealed({**description, "format_version": FORMAT_VERSION})
        with self._changing(self._description):
            replace_json(self._description, content)

    def description(self) -> Record:
        if not self.is_run:
            cause = "has no run.json" if self.path.exists() else "does not exist"
            raise InputError(
                f"{self.path} is not a run folder: it {cause}. Give the --out folder of `train`."
            )
        with reading(self._description):
            description = dict(json.loads(self._description.read_text()))
            if "format_version" not in description and not self._lock.exists():
                raise InputError(
                    f"{self.path} is not a ptt-dist run: its run.json is another program's. "
                    "Name a run, or give `train` a new or empty folder."
                )
            if description["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format version {description['format_version']}, and this "
                    f"ptt-dist reads up to {FORMAT_VERSION}. Upgrade ptt-dist to open it."
                )
            return unsealed(description)

    def save_checkpoint(self, record: Record) -> None:
        """Publish a checkpoint, and only then drop the one before."""
        earlier = _numbered(self.path / "checkpoints")
        number = int(earlier[-1].name) + 1 if earlier else 0
        with self._changing(self._metrics):
            self._metrics.touch()
            flush_tree(self._metrics)
        record = {**record, "metrics_bytes": self._metrics.stat().st_size}
        write_record(self.path / "checkpoints" / f"{number:010d}", record)
        self.prune("checkpoints", {number})

    @property
    def has_checkpoint(self) -> bool:
        return bool(_numbered(self.path / "checkpoints"))

    @property
    def has_begun(self) -> bool:
        """Whether the first checkpoint was ever saved, even if none is left."""
        return self._status.exists() or self.has_checkpoint

    def checkpoint(self, *keys: str) -> Record:
        """The latest checkpoint, or its entries `keys`. A live job may be replacing it."""
        while True:
            latest = _numbered(self.path / "checkpoints")[-1:]
            if not latest and self._status.exists():
                if self.has_checkpoint:
                    continue
                raise self._lost("its checkpoint")
            if not latest:
                raise InputError(f"{self.path} has no checkpoint yet. Run `train` on it first.")
            try:
                return read_record(latest[0], *keys)
            except DamagedRun:
                if _numbered(self.path / "checkpoints")[-1:] == latest:
                    raise

    def prune(self, group: str, keep: Collection[int]) -> None:
        """Delete a group's drafts, and its numbered members other than `keep`."""
        with self._changing(self.path / group):
            for entry in sorted((self.path / group).glob("[0-9]*"), reverse=True):
                if not (entry.name.isdecimal() and int(entry.name) in keep):
                    remove(entry)

    def reservoir_serials(self) -> set[int]:
        return {int(path.name) for path in _numbered(self.path / "reservoirs")}

    def tidy(self, rungs: Sequence[int]) -> None:
        """Drop all that the latest checkpoint, whose ladder is `rungs`, does not need."""
        self.prune("checkpoints", [int(p.name) for p in _numbered(self.path / "checkpoints")[-1:]])
        self.prune("rungs", set(rungs))
        # The highest is the last rung's, or else as far as an interrupted repair has come.
        self.prune("reservoirs", sorted(self.reservoir_serials() & set(rungs))[-1:])

    def add_metrics(self, line: Record) -> None:
        with self._changing(self._metrics), self._metrics.open("a") as stream:
            stream.write(json.dumps(line) + "\n")

    def cut_metrics(self, size: int) -> None:
        """Drop the lines that a dead job wrote after its last checkpoint."""
        with self._changing(self._metrics):
            if self._metrics.exists():
                os.truncate(self._metrics, self._metrics.read_bytes().rfind(b"\n", 0, size) + 1)

    def metrics(self) -> list[Record]:
        with reading(self._metrics):
            text = self._metrics.read_text() if self._metrics.exists() else ""
            *whole_lines, _unfinished = text.split("\n")
            return [json.loads(line) for line in whole_lines]

    def record_work(self, layout: str, ranks: list[Record]) -> None:
        """What each rank did in the attempt that finished the run."""
        replace_json(self.path / "work.json", {"layout": layout, "ranks": ranks})

    def set_status(self, state: str, exit_status: int | None, message: str = "") -> None:
        status = {"state": state, "exit_status": exit_status, "message": message}
        with self._changing(self._status):
            replace_json(self._status, status)

    def status(self) -> dict[str, Any]:
        """How the last attempt ended. One that was killed still says `running`."""
        if not self._status.exists():
            return {"state": "running", "exit_status": None, "message": ""}
        with reading(self._status):
            return dict(json.loads(self._status.read_text()))
