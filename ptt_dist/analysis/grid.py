"""A grid file: families × variants × hidden sizes × seeds, as the tasks of a job array."""

import hashlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ptt_dist.data.config import read_toml
from ptt_dist.errors import InputError
from ptt_dist.training.settings import Resources, Settings, checked, known_names

AXES = {"hidden": "hidden", "seeds": "seed"}  # Key of the file: the setting that it varies.
_KEYS = ("families", *AXES, "settings", "variants", "experiment")


@dataclass(frozen=True)
class Task:
    name: str  # Of its run folder. It stays the same when the grid grows or is reordered.
    data: str
    test: str | None
    settings: dict[str, Any]
    family: str
    variant: str  # Empty in a grid without variants.


def _source(text: str, folder: Path) -> str:
    return text if text.startswith("builtin:") else str(folder / os.path.expanduser(text))  # noqa: PTH111 (Path raises on an unknown user)


def _default_name(data: str, test: str | None) -> str:
    """The file's name, and a digest of its path that keeps a/x.fa apart from b/x.fa."""
    stem = "builtin" if data.startswith("builtin:") else Path(data).name.partition(".")[0]
    words = re.sub(r"[^A-Za-z0-9_]+", "_", stem).strip("_")[:60] or "family"
    return f"{words}-{hashlib.sha256(repr((data, test)).encode()).hexdigest()[:6]}"


def _folder_name(name: str, grid: Path) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise InputError(
            f"{grid}: the name {name!r} does not suit a folder. Use letters, digits and _ . + -"
        )
    return name


def _family(entry: Any, grid: Path, folder: Path) -> tuple[str, str, str | None]:
    """The name, the data and the test file of one entry of `families`."""
    fields = entry if isinstance(entry, dict) else {"data": entry}
    known = {"data"} <= fields.keys() <= {"data", "test", "name"}
    if not known or not all(isinstance(text, str) and text for text in fields.values()):
        raise InputError(
            f"{grid}: {entry!r} is not a family. Write a path in quotes, or "
            '{ data = "train.fa", test = "test.fa", name = "kinase" }; test and name are optional.'
        )
    data, test = fields["data"], fields.get("test")
    name = _folder_name(fields.get("name") or _default_name(data, test), grid)
    return name, _source(data, folder), test and _source(test, folder)


def _listed(content: dict[str, Any], key: str, grid: Path) -> list[Any]:
    values = content.get(key)
    if not isinstance(values, list) or not values:
        raise InputError(f"{grid}: {key} is missing, empty or no list. Write {key} = [..., ...].")
    return values


def refuse_axes(settings: dict[str, Any], where: str) -> None:
    for key, name in AXES.items():
        if name in settings:
            raise InputError(
                f"{where} sets {name}, which the grid varies. Put it in the grid's list `{key}`."
            )


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{where} is not a table. Write its name in [ ], then one key a line.")
    return dict(value)


def _settings(table: dict[str, Any], where: str) -> dict[str, Any]:
    values = known_names(table, where)
    checked(Settings, values, where)
    checked(Resources, values, where)
    return values


def _variants(content: dict[str, Any], grid: Path) -> dict[str, dict[str, Any]]:
    """Each one's settings: those of its `config` file, then the shared ones, then its own."""
    where = f"{grid}: [settings]"
    shared = _settings(_table(content.get("settings", {}), where), where)
    refuse_axes(shared, where)
    variants = {}
    for name, entry in _table(content.get("variants", {}), f"{grid}: [variants]").items():
        own, base = _table(entry, where := f"{grid}: [variants.{name}]"), {}
        if "config" in own:
            config = grid.parent / str(own.pop("config"))
            base = _settings(read_toml(config), f"{config}:")
        refuse_axes(own, where)
        variants[_folder_name(name, grid)] = base | shared | _settings(own, where)
    return variants or {"": shared}


def read_grid(
    path: str | os.PathLike[str], data: Path | None = None, fixed: Mapping[str, Any] | None = None
) -> list[Task]:
    """The tasks in the order of their array index.

    Data paths are relative to the folder `data`, or else to the file. A `hidden` or `seed` in
    `fixed` replaces the grid's list.
    """
    grid, content = Path(path), read_toml(path)
    content |= {key: [fixed[name]] for key, name in AXES.items() if fixed and name in fixed}
    for key in sorted(content.keys() - _KEYS):
        raise InputError(
            f"{grid}: a grid has no key {key!r}. Its keys are {', '.join(_KEYS)}; "
            "any other setting goes under [settings]."
        )
    families = [
        _family(entry, grid, data or grid.parent) for entry in _listed(content, "families", grid)
    ]
    sizes, seeds = (
        [
            getattr(checked(Settings, {name: value}, f"{grid}:"), name)
            for value in _listed(content, key, grid)
        ]
        for key, name in AXES.items()
    )
    points = itertools.product(families, _variants(content, grid).items(), sizes, seeds)
    tasks = [
        Task(
            "-".join(filter(None, (family, variant, f"h{hidden}", f"s{seed}"))),
            source,
            test,
            {**settings, "hidden": hidden, "seed": seed},
            family,
            variant,
        )
        for (family, source, test), (variant, settings), hidden, seed in points
    ]
    name, count = Counter(task.name for task in tasks).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{grid}: {count} tasks would share the folder {name}. "
            "List each family, name, hidden size and seed once."
        )
    return tasks


def require_files(sources: Iterable[str | None], grid: str | os.PathLike[str]) -> None:
    """Find a mistyped path before the array waits in the queue."""
    for source in dict.fromkeys(sources):
        if not source or source.startswith("builtin:"):
            continue
        # FILE:ARRAY names an array. os.path answers False where pathlib raises.
        if not any(map(os.path.exists, (source, source.rpartition(":")[0]))):
            raise InputError(
                f"{grid}: there is no file {source}. Give a path that is absolute, or relative to "
                "the grid file's folder or to --data FOLDER."
            )
