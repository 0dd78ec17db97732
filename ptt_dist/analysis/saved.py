"""One model of a run folder, with all that the folder knows about it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.reading import announced
from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.read import load_table
from ptt_dist.data.table import Table
from ptt_dist.errors import DamagedRun, InputError, PttError
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.route import Route
from ptt_dist.sampling.trajectory import FIRST
from ptt_dist.sampling.verdict import Audit
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import Record, checksum, read_record, write_record
from ptt_dist.training.dataset import IMPORTED, DataSource, StoredRows, stored_names
from ptt_dist.training.settings import Settings
from ptt_dist.training.state import Counters, Score


def _stored_model(path: Path) -> Rbm:
    return Rbm.from_arrays(read_record(path, "weights", "visible_bias", "hidden_bias"))


@dataclass(frozen=True, eq=False)
class SavedModel:
    folder: RunFolder
    method: str
    settings: Settings
    alphabet: Alphabet
    model: Rbm
    score: Score
    finished: bool
    is_last: bool
    _checkpoint: Record
    _found: dict[str, Record] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: RunFolder, best: bool = False) -> "SavedModel":
        description, which = folder.description(), "best" if best else "last"
        saved = folder.checkpoint(which, "counters", "rungs", "sampler", "audit")
        if saved[which] is None:
            raise InputError(
                f"{folder.path} has no best model, because no likelihood was estimated along the "
                "run (only PTT does that). Leave out --best to use the last model."
            )
        values, counters = dict(description["settings"]), saved["counters"]
        finished = Counters(**counters).complete(values["updates"])
        model, method = Rbm.from_arrays(saved[which]), values["method"]
        if method == IMPORTED:
            del values["method"], values["updates"]
        else:
            model = model.rounded()
        score, alphabet = Score(**saved[which]["score"]), Alphabet(description["alphabet"])
        is_last = score.update == counters["update"]
        return cls(
            folder, method, Settings(**values), alphabet, model, score, finished, is_last, saved
        )

    @cached_property
    def rows(self) -> StoredRows:
        return StoredRows.open(self.folder)

    def reading(self, options: ReadOptions) -> "SavedModel":
        """This model, reading other files with the `options` that are set in place of its own."""
        if options.named_alphabet not in (None, self.alphabet):
            raise InputError(
                f"{self.folder.path} is a model of {self.alphabet.name} data, but --alphabet says "
                f"{options.alphabet}. Leave out --alphabet."
            )
        changed = options.model_dump(exclude_unset=True)
        return replace(self, settings=self.settings.model_copy(update=changed))

    def read(self, source: DataSource) -> Table:
        """Other rows, read as the run's own were. An array may be a single row."""
        source = np.atleast_2d(source) if isinstance(source, np.ndarray) else source
        sites, names = self.model.shape.sites, stored_names(self.folder, "site")
        return announced(load_table(source, self.alphabet, sites, self.settings, names))

    @property
    def needs_ladder(self) -> bool:
        """Training knew no log Z, or chose this model by a rough one, which therefore flatters."""
        return self.score.log_z is None or (self.finished and not self.is_last)

    @property
    def serials(self) -> list[int]:
        """Of the settled rungs. The last has the run's reservoir."""
        return list(self._checkpoint["rungs"])

    @property
    def chains(self) -> NDArray[np.uint8] | None:
        """The training chains, once they have come to rest under this model."""
        chains = self._checkpoint["sampler"].get("chains")
        return chains["states"] if chains and self.finished and self.is_last else None

    @cached_property
    def route(self) -> Route:
        """From independent sites to the model, through the saved models that came before it."""
        folder, update = self.folder, self.score.update
        paths = [
            path
            for serial, path in ((serial, folder.rung(serial)) for serial in self.serials)
            if serial == FIRST or self.is_last or read_record(path, "update")["update"] < update
        ]
        waypoints: list[Callable[[], Rbm]] = [
            partial(_stored_model, path) for path in (*paths, *folder.snapshots_before(update))
        ]
        live = self._checkpoint["sampler"].get("live", [])
        waypoints += [partial(Rbm.from_arrays, rung) for rung in live if rung["update"] < update]
        return Route([*waypoints, self.model.rounded])

    def _finding_path(self, kind: str) -> Path:
        return self.folder.finding(kind, checksum(self.model.values.numpy()))

    def finding(self, kind: str) -> Record | None:
        """What `remember` kept. It can be worked out again, so damage only loses time."""
        if kind in self._found:
            return self._found[kind]
        with suppress(DamagedRun):
            if (path := self._finding_path(kind)).exists():
                return read_record(path)
        return None

    def remember(self, kind: str, record: Record) -> None:
        self._found[kind] = record
        with suppress(PttError):  # A folder that may only be read still gives its answers.
            write_record(self._finding_path(kind), record)

    @property
    def audit(self) -> Audit | None:
        """The latest audit, unless training ended `unreliable`: that stands for the whole run."""
        own, later = self._checkpoint["audit"], self.finding("audit")
        if not (own and own["verdict"] == "unreliable"):
            own = later or (own if self.is_last and self.finished else None)
        elif later and later["verdict"] == "unreliable" and self.method != "ptt":
            own = later  # Training's had no log Z to test.
        return Audit(**own) if own else None

    @property
    def verdict(self) -> str:
        return audit.verdict if (audit := self.audit) else "unaudited"
