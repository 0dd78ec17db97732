"""An experiment's file: a grid, with a table that says what is measured."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from ptt_dist.analysis.grid import Task, read_grid, require_files
from ptt_dist.analysis.sample_request import SWEEPS
from ptt_dist.data.builtin import PREFIX, builtin_family
from ptt_dist.data.config import read_toml
from ptt_dist.errors import InputError
from ptt_dist.training.settings import Settings, checked, gather_settings

MAX_EXACT_COLUMNS = 20


class Method(BaseModel):
    model_config = Settings.model_config

    measure: Literal["exact", "samples", "isl"] = Field(
        description="What is measured of each model"
    )
    samples: int = Field(default=10_000, ge=1, description="Samples drawn from each model")
    images: str | None = Field(default=None, description="Grey test images, for isl")
    reference: str | None = Field(default=None, description="Grey training images, for isl")


class Budget(BaseModel):
    model_config = Settings.model_config

    minutes: float | None = Field(default=None, gt=0, description="Training time of each run")
    rate_factor: float = Field(default=1, gt=0, description="Multiplies every learning rate")
    isl_sweeps: int = Field(default=SWEEPS, ge=1, description="Of ISL's samplers before a draw")
    ladder_rows: int | None = Field(
        default=None, ge=1, description="Least rows per reservoir of a ladder after the fact"
    )


@dataclass(frozen=True)
class Description:
    method: Method
    budget: Budget
    tasks: list[Task]


def _method(file: Path, data: Path) -> Method:
    table = read_toml(file).get("experiment")
    if not (
        isinstance(table, dict)
        and "measure" in table
        and table.keys() <= Method.model_fields.keys()
    ):
        raise InputError(
            f"{file} needs a table [experiment] with the key measure, and no keys but "
            f"{', '.join(Method.model_fields)}. See configs/paper/ for examples."
        )
    method = checked(Method, table, f"{file}: [experiment]")
    if method.measure == "isl" and not method.images:
        raise InputError(f'{file}: measure = "isl" needs grey test images. Add images = "FILE".')
    files = {
        key: str(data / name) for key in ("images", "reference") if (name := getattr(method, key))
    }
    return method.model_copy(update=files)


def _require_enumerable(source: str, file: Path) -> None:
    table = builtin_family(source).table if source.startswith(PREFIX) else None
    if not (table and table.alphabet.is_binary and table.rows.shape[1] <= MAX_EXACT_COLUMNS):
        raise InputError(
            f'{file}: measure = "exact" needs built-in binary data of at most {MAX_EXACT_COLUMNS} '
            f'columns, such as {PREFIX}modes, and {source} is not. Use measure = "samples".'
        )


def _adjusted(task: Task, overrides: Mapping[str, Any], budget: Budget) -> Task:
    values = {**task.settings, **overrides}
    settings, _ = gather_settings(None, values)
    for name in ("lr", "fast_lr"):
        if (rate := getattr(settings, name)) is not None:
            values[name] = rate * budget.rate_factor
    if budget.minutes:
        values.pop("updates", None)
    return replace(task, settings=values)


def describe(
    file: str | os.PathLike[str], data: Path | None, budget: Budget, overrides: Mapping[str, Any]
) -> Description:
    """Everything that can be refused is, before any run starts."""
    if budget.minutes and "updates" in overrides:
        raise InputError("--minutes and --updates both set the length of a run. Give one.")
    tasks, method = read_grid(file, data, overrides), _method(Path(file), data or Path(file).parent)
    require_files(
        [*(s for t in tasks for s in (t.data, t.test)), method.images, method.reference], file
    )
    if method.measure == "exact":
        for source in {task.data for task in tasks}:
            _require_enumerable(source, Path(file))
    return Description(method, budget, [_adjusted(task, overrides, budget) for task in tasks])
