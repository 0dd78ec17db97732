"""A grid file: families × hidden sizes × seeds, as the tasks of a job array."""

import hashlib
import itertools
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ptt_dist.data.config import read_toml
from ptt_dist.errors import InputError
from ptt_dist.training.settings import Resources, Settings, checked, known_names

AXES = {"hidden": "hidden", "seeds": "seed"}  # Key of the file: the setting that it varies.
_KEYS = ("families", *AXES, "settings")


@dataclass(frozen=True)
class Task:
    name: str  # Of its run folder. It stays the same when the grid grows or is reordered.
    data: str
    test: str | None
    settings: dict[str, Any]


def _source(text: str, grid: Path) -> str:
    return text if text.startswith("builtin:") else str(grid.parent / os.path.expanduser(text))  # noqa: PTH111 (Path raises on an unknown user)


def _default_name(data: str, test: str | None) -> str:
    """The file's name, and a digest of its path that keeps a/x.fa apart from b/x.fa."""
    stem = "builtin" if data.startswith("builtin:") else Path(data).name.partition(".")[0]
    words = re.sub(r"[^A-Za-z0-9_]+", "_", stem).strip("_")[:60] or "family"
    return f"{words}-{hashlib.sha256(repr((data, test)).encode()).hexdigest()[:6]}"


def _family(entry: Any, grid: Path) -> tuple[str, str, str | None]:
    """The name, the data and the test file of one entry of `families`."""
    fields = entry if isinstance(entry, dict) else {"data": entry}
    known = {"data"} <= fields.keys() <= {"data", "test", "name"}
    if not known or not all(isinstance(text, str) and text for text in fields.values()):
        raise InputError(
            f"{grid}: {entry!r} is not a family. Write a path in quotes, or "
            '{ data = "train.fa", test = "test.fa", name = "kinase" }; test and name are optional.'
        )
    data, test = fields["data"], fields.get("test")
    name = fields.get("name") or _default_name(data, test)
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise InputError(
            f"{grid}: the name {name!r} does not suit a folder. Use letters, digits and _ . + -"
        )
    return name, _source(data, grid), test and _source(test, grid)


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


def _shared_settings(content: dict[str, Any], grid: Path) -> dict[str, Any]:
    where = f"{grid}: [settings]"
    if not isinstance(table := content.get("settings", {}), dict):
        raise InputError(f"{where} is not a table. Write [settings], then one setting a line.")
    shared = known_names(table, where)
    refuse_axes(shared, where)
    checked(Settings, shared, where)
    checked(Resources, shared, where)
    return shared


def read_grid(path: str | os.PathLike[str]) -> list[Task]:
    """The tasks in the order of their array index. Data paths are relative to the file."""
    grid, content = Path(path), read_toml(path)
    for key in sorted(content.keys() - _KEYS):
        raise InputError(
            f"{grid}: a grid has no key {key!r}. Its keys are families, hidden and seeds; "
            "any other setting goes under [settings]."
        )
    families = [_family(entry, grid) for entry in _listed(content, "families", grid)]
    sizes, seeds = (
        [
            getattr(checked(Settings, {name: value}, f"{grid}:"), name)
            for value in _listed(content, key, grid)
        ]
        for key, name in AXES.items()
    )
    shared = _shared_settings(content, grid)
    tasks = [
        Task(f"{name}-h{hidden}-s{seed}", data, test, {**shared, "hidden": hidden, "seed": seed})
        for (name, data, test), hidden, seed in itertools.product(families, sizes, seeds)
    ]
    name, count = Counter(task.name for task in tasks).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{grid}: {count} tasks would share the folder {name}. "
            "List each family, name, hidden size and seed once."
        )
    return tasks


def require_files(tasks: list[Task], grid: str | os.PathLike[str]) -> None:
    """Find a mistyped path before the array waits in the queue."""
    for source in dict.fromkeys(source for task in tasks for source in (task.data, task.test)):
        if source and not source.startswith("builtin:") and not os.path.isfile(source):  # noqa: PTH113 (Path raises if it may not look)
            raise InputError(
                f"{grid}: there is no file {source}. Give a path that is absolute, "
                "or relative to the grid file's folder."
            )
