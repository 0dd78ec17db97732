"""The flags that several commands share."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from ptt_dist.data.options import FOR_OTHER_FILES, ReadOptions
from ptt_dist.errors import InputError
from ptt_dist.training.settings import Resources, Settings, known_names

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="An alignment, VCF, table or array; or builtin:family or builtin:modes.",
    ),
]
Test = Annotated[str | None, typer.Option(metavar="FILE", help="Held-out rows.")]
Best = Annotated[bool, typer.Option("--best", help="Use the best model on the held-out rows.")]
Force = Annotated[bool, typer.Option("--force", help="Replace output that exists.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Decides every random number.")]
Device = Annotated[str | None, typer.Option(metavar="auto|cpu|cuda", help="Default: auto.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Threads per rank.")]
IslSweeps = Annotated[
    int, typer.Option(metavar="N", min=1, help="Warm-up of ISL's Gibbs and tempered samplers.")
]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings; flags override.")]


def _metavar(field: FieldInfo) -> str:
    assert isinstance(field.json_schema_extra, dict)
    return str(field.json_schema_extra["metavar"])


# The settings that have a flag of their own. All go through `Settings`, the one place that checks.
FLAGS = {
    "holdout": "FRACTION",
    **{name: _metavar(field) for name, field in ReadOptions.model_fields.items()},
    "method": "ptt|pcd|cd|fpcd|pt",
    "hidden": "N",
    "updates": "N",
    "chains": "N",
    "batch": "N",
    "lr": "X",
    "l2": "X",
    "l1": "X",
    "seed": "N",
    "rounds": "N",
    "sweeps": "N",
    "weights": "auto|none|FILE",
    "audit": "on|off",
    "overfit": "warn|stop",
    "checkpoint_seconds": "X",
    "time_limit": "HH:MM:SS",
    "layout": "RxS[+1]",
    "device": "auto|cpu|cuda",
    "threads": "N",
}


def _parameter(name: str, kind: Any, option: Any) -> inspect.Parameter:
    annotation = Annotated[kind, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _flag(name: str, default: str | None = None) -> inspect.Parameter:
    field = {**Settings.model_fields, **Resources.model_fields}[name]
    default = default or field.default
    more = "" if default is None else f" Default: {default}."
    option = typer.Option(metavar=FLAGS[name], help=f"{field.description}.{more}")
    return _parameter(name, str | None, option)


def _assigned(pairs: list[str]) -> dict[str, Any]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--set {pair} has no value. Write --set KEY=VALUE.")
    split = (pair.partition("=") for pair in pairs)
    return known_names({key.strip(): value.strip() for key, _, value in split}, "--set")


Command = Callable[..., None]


def _with_parameters(
    command: Command, wrapper: Command, replaced: str, new: list[inspect.Parameter]
) -> Command:
    own = [p for p in inspect.signature(command).parameters.values() if p.name != replaced]
    wrapper = wraps(command)(wrapper)
    wrapper.__signature__ = inspect.Signature([*own, *new])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in (*own, *new)}
    return wrapper


def _take_given(arguments: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := arguments.pop(name)) is not None}


def with_setting_flags(command: Command) -> Command:
    """Give a command the flags of `train` and `--set`, gathered in its parameter `settings`."""

    def gathering(**arguments: Any) -> None:
        flags = _take_given(arguments, FLAGS)
        assigned = _assigned(arguments.pop("assignments") or [])
        for name in flags.keys() & assigned.keys():
            if flags[name] != assigned[name]:
                raise InputError(f"{name} has both a flag and a --set, which differ. Give one.")
        command(**arguments, settings=assigned | flags)

    setter = typer.Option("--set", metavar="KEY=VALUE", help="Any setting; may be repeated.")
    flags = [*map(_flag, FLAGS), _parameter("assignments", list[str] | None, setter)]
    return _with_parameters(command, gathering, "settings", flags)


def _with_reading(command: Command, flags: dict[str, inspect.Parameter]) -> Command:
    def gathering(**arguments: Any) -> None:
        reading = _take_given(arguments, flags)
        command(**arguments, reading=reading)

    return _with_parameters(command, gathering, "reading", list(flags.values()))


def with_reading_flags(command: Command) -> Command:
    """Give a command the flags that say how a file is read, gathered in its parameter `reading`."""
    return _with_reading(command, {name: _flag(name) for name in ReadOptions.model_fields})


def with_flags_for_other_files(command: Command) -> Command:
    """Likewise, but only those that can be said anew of a file that a run tests or scores."""
    return _with_reading(command, {name: _flag(name, "the run's") for name in FOR_OTHER_FILES})
