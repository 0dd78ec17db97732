"""The flags that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ptt_dist.errors import InputError
from ptt_dist.training.settings import Resources, Settings, known_names

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="Aligned FASTA, 0/1 text or .npy, gzipped or not; or builtin:family."
    ),
]
Test = Annotated[str | None, typer.Option(metavar="FILE", help="Held-out rows.")]
Best = Annotated[bool, typer.Option("--best", help="Use the best model on the held-out rows.")]
Force = Annotated[bool, typer.Option("--force", help="Replace output that exists.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Decides every random number.")]
Device = Annotated[str | None, typer.Option(metavar="auto|cpu|cuda", help="Default: auto.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Threads per rank.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings; flags override.")]

# The settings that have a flag of their own. All go through `Settings`, the one place that checks.
FLAGS = {
    "holdout": "FRACTION",
    "alphabet": "protein|rna|dna|binary",
    "method": "ptt|pcd",
    "hidden": "N",
    "updates": "N",
    "chains": "N",
    "batch": "N",
    "lr": "X",
    "l2": "X",
    "seed": "N",
    "rounds": "N",
    "sweeps": "N",
    "weights": "none",
    "audit": "on|off",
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


def _flag(name: str) -> inspect.Parameter:
    field = {**Settings.model_fields, **Resources.model_fields}[name]
    default = "" if field.default is None else f" Default: {field.default}."
    option = typer.Option(metavar=FLAGS[name], help=f"{field.description}.{default}")
    return _parameter(name, str | None, option)


def _assigned(pairs: list[str]) -> dict[str, Any]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--set {pair} has no value. Write --set KEY=VALUE.")
    split = (pair.partition("=") for pair in pairs)
    return known_names({key.strip(): value.strip() for key, _, value in split}, "--set")


def with_setting_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `train` and `--set`, gathered in its parameter `settings`."""

    @wraps(command)
    def gathering(**arguments: Any) -> None:
        flags = {name: value for name in FLAGS if (value := arguments.pop(name)) is not None}
        assigned = _assigned(arguments.pop("assignments") or [])
        for name in flags.keys() & assigned.keys():
            if flags[name] != assigned[name]:
                raise InputError(f"{name} has both a flag and a --set, which differ. Give one.")
        command(**arguments, settings=assigned | flags)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
    setter = typer.Option("--set", metavar="KEY=VALUE", help="Any setting; may be repeated.")
    parameters = [*own, *map(_flag, FLAGS), _parameter("assignments", list[str] | None, setter)]
    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {p.name: p.annotation for p in parameters}
    return gathering
