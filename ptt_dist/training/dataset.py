"""Creates a run from data, or checks that data and settings are those of an existing one."""

import os
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.builtin import PREFIX
from ptt_dist.data.names import Names
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.read import load_table
from ptt_dist.data.table import Table, fingerprint
from ptt_dist.data.weighted import WeightedRows
from ptt_dist.errors import InputError
from ptt_dist.model.rbm import Rbm, Shape
from ptt_dist.sampling.trajectory import Trajectory
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import Record, read_record, write_record
from ptt_dist.storage.rows import map_rows, write_rows
from ptt_dist.training.division import Division, divide, require_same_weights, weights_name
from ptt_dist.training.optimiser import describe_data
from ptt_dist.training.settings import Settings, resumed_settings

DataSource = str | os.PathLike[str] | NDArray[np.generic]
IMPORTED = "imported"  # The method of a run that `import` made.


def model_shape(sites: int, alphabet: Alphabet, hidden: int) -> Shape:
    return Shape((sites,) if alphabet.is_binary else (sites, alphabet.states), hidden)


def _identity(table: Table) -> Record:
    rows, columns = table.rows.shape
    return {
        "name": table.source if table.source.startswith(PREFIX) else Path(table.source).name,
        "rows": rows,
        "columns": columns,
        "alphabet": table.alphabet.letters,
        "fingerprint": fingerprint(table.rows),
    }


def _in_words(identity: Record | None) -> str:
    if identity is None:
        return "none"
    return (
        f"{identity['name']} ({identity['rows']:,} × {identity['columns']:,} of "
        f"{identity['alphabet']}, fingerprint {identity['fingerprint'][:12]})"
    )


def _version() -> str:
    try:
        return version("ptt-dist")
    except PackageNotFoundError:
        return "unknown"


@dataclass(frozen=True)
class Inputs:
    data: Table
    test: Table | None

    @classmethod
    def read(cls, data: DataSource, test: DataSource | None, options: ReadOptions) -> "Inputs":
        return cls.beside(load_table(data, options=options), test, options)

    @classmethod
    def beside(cls, table: Table, test: DataSource | None, options: ReadOptions) -> "Inputs":
        alike = table.alphabet, table.rows.shape[1], options, table.site_names
        return cls(table, None if test is None else load_table(test, *alike))

    def identities(self) -> Record:
        return {"data": _identity(self.data), "test": self.test and _identity(self.test)}

    def shape(self, hidden: int) -> Shape:
        return model_shape(self.data.rows.shape[1], self.data.alphabet, hidden)


def reading_options(folder: RunFolder | None, asked: Settings) -> ReadOptions:
    """On a resume, the options that are left out are the run's own."""
    if not (folder and folder.is_run):
        return asked
    saved = folder.description()["settings"]
    left_out = ReadOptions.model_fields.keys() - asked.model_fields_set
    return asked.model_copy(update={name: saved[name] for name in left_out})


def check_resume(folder: RunFolder, inputs: Inputs, asked: Settings) -> Settings:
    """The settings to go on with. Refuses other data or settings, and changes nothing."""
    saved = folder.description()
    if saved["settings"]["method"] == IMPORTED:
        raise InputError(
            f"{folder.path} holds an imported model, not a training. Choose another --out."
        )
    for role, given in inputs.identities().items():
        old, new = (
            identity and (identity["fingerprint"], identity["alphabet"])
            for identity in (saved[role], given)
        )
        if old != new:
            raise InputError(
                f"{folder.path} was started with other {'--test ' * (role == 'test')}data: "
                f"{_in_words(saved[role])} there and {_in_words(given)} here. "
                "Give the same data to resume it, or choose another --out."
            )
    asked = require_same_weights(saved, inputs.data, asked, folder.path)
    return resumed_settings(Settings(**saved["settings"]), asked, folder.path)


def create_run(
    folder: RunFolder,
    inputs: Inputs,
    settings: Settings,
    division: Division | None = None,
    **described: object,
) -> None:
    """Store the rows, their weights, what the optimiser needs of them, and the first rung."""
    data, alphabet = inputs.data.rows, inputs.data.alphabet
    division = division or divide(inputs.data, inputs.test, settings)
    train, held = division.split.train, division.split.test
    test = inputs.test or inputs.data
    if inputs.test:
        held = np.arange(len(test.rows))
    folder.lay_out()
    write_rows(folder.data("train"), data, train)
    if len(held):
        write_rows(folder.data("test"), test.rows, held)
    for role, names, chosen in (("train", inputs.data.names, train), ("test", test.names, held)):
        if names is not None and len(chosen):
            write_record(folder.data(f"{role}_names"), {"text": names.take(chosen).text})
    for role, weights in (("train", division.train_weights), ("test", division.test_weights)):
        if weights is not None:
            write_record(folder.data(f"{role}_weights"), {"values": weights})
    if (site_names := inputs.data.site_names) is not None:
        write_record(folder.data("site_names"), {"text": site_names.text})
    if inputs.data.positions is not None:
        write_record(folder.data("positions"), {"values": inputs.data.positions})
    stored = _stored_rows(folder, "train")
    summary = describe_data(stored, alphabet, settings)
    write_record(folder.data("summary"), summary)
    # One pseudo-row keeps constant columns and unseen letters finite.
    frequencies = (summary["means"] * stored.worth + 1 / alphabet.states) / (stored.worth + 1)
    Trajectory.begin(folder, Rbm.independent(inputs.shape(settings.hidden), frequencies))
    folder.describe(
        {
            "written_by": f"ptt-dist {_version()}",
            "settings": settings.model_dump() | {"weights": weights_name(settings)} | described,
            "alphabet": alphabet.letters,
            **inputs.identities(),
            "train_rows": len(train),
            "test_rows": len(held),
            **division.described(len(held)),
        }
    )


def stored_names(folder: RunFolder, role: str) -> Names | None:
    """Of the "train" or the "test" rows, or of each "site"; None where the data have none."""
    path = folder.data(f"{role}_names")
    return Names(read_record(path)["text"]) if path.exists() else None


def stored_positions(folder: RunFolder) -> NDArray[np.int64] | None:
    """`Table.positions` of the data, whose first row is the first training row."""
    path = folder.data("positions")
    return read_record(path)["values"] if path.exists() else None


def _stored_rows(folder: RunFolder, role: str) -> WeightedRows:
    path = folder.data(f"{role}_weights")
    weights = read_record(path)["values"] if path.exists() else None
    return WeightedRows(map_rows(folder.data(role)), weights)


@dataclass(frozen=True)
class StoredRows:
    train: WeightedRows
    test: WeightedRows | None

    @classmethod
    def open(cls, folder: RunFolder) -> "StoredRows":
        has_test = folder.description()["test_rows"] > 0
        return cls(
            _stored_rows(folder, "train"), _stored_rows(folder, "test") if has_test else None
        )
