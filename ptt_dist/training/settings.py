"""Every setting of `train`. docs/settings.md lists them with the descriptions given here."""

import difflib
import math
import os
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator

from ptt_dist.data.config import read_toml
from ptt_dist.data.options import ReadOptions
from ptt_dist.errors import InputError

MAX_ROWS = 131_071  # Of `kernels.interface`, which cannot be imported without torch.
Model = TypeVar("Model", bound=BaseModel)


class Settings(ReadOptions):
    """What decides the result. A resume keeps all of it; only `updates` may grow."""

    method: Literal["ptt", "pcd", "cd", "fpcd", "pt"] = Field(
        default="ptt", description="How negative samples are drawn; `pt` is temperature tempering"
    )
    hidden: int = Field(default=100, ge=1, le=65_536, description="Hidden units")
    updates: int = Field(default=2000, ge=1, description="Gradient updates")
    chains: int = Field(
        default=500, ge=16, le=MAX_ROWS, description="Chains per rung, over all ranks"
    )
    batch: int = Field(
        default=500, ge=1, le=MAX_ROWS, description="Rows per minibatch, over all ranks"
    )
    lr: float = Field(default=0.05, gt=0, le=1e6, description="Learning rate")
    l2: float | None = Field(
        default=None,
        ge=0,
        le=1e6,
        description="Adds −l2·W to the gradient; 0.001 for alignments, else 0",
    )
    l1: float = Field(
        default=0.0,
        ge=0,
        le=1e6,
        description="Squared-L1 penalty on each hidden unit's weights, for sparse units",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**63, description="Decides every random number of training"
    )
    holdout: float = Field(
        default=0.1,
        ge=0,
        lt=1,
        description="Share of rows held out, without --test; relatives stay on one side",
    )
    split_seed: int = Field(
        default=0,
        ge=0,
        lt=2**63,
        description="Decides the held-out rows, so that seeds can be compared",
    )
    weights: str | tuple[float, ...] = Field(
        default="auto",
        description="Row weights: `auto` (80% identity, for alignments only), `none`, or a file",
    )
    audit: Literal["on", "off"] = Field(
        default="on", description="With `off` the verdict is `unaudited`"
    )
    rounds: int = Field(default=2, ge=1, description="Swap rounds per update")
    sweeps: int | None = Field(
        default=None,
        ge=1,
        description="Gibbs sweeps per round, 1 by default; per update without a ladder, 10",
    )
    momentum: float = Field(default=0.9, ge=0, lt=1, description="Nesterov's momentum")
    centre: bool = Field(default=True, description="Centre the gradient on the data's means")
    shrink: int = Field(
        default=32, ge=0, le=256, description="Principal directions to shrink; 0 is off"
    )
    step_cap: float = Field(
        default=0.2, ge=0, description="Limits the deviation of an update's energy change; 0 is off"
    )
    pace_updates: int = Field(
        default=300,
        ge=0,
        description="PTT scales `step_cap` so that two links last about so long; 0 is off",
    )
    schedule: Literal["linear", "1/t", "constant"] = Field(
        default="linear", description="How the step falls: in a line to 0, as 1/t, or not at all"
    )
    decay: float = Field(
        default=0.3,
        ge=0,
        le=1,
        description="Last share of the updates, over which the step falls",
    )
    target_acceptance: float = Field(
        default=0.25, gt=0.1, lt=0.5, description="Swap acceptance at which a rung is frozen"
    )
    reservoir: int = Field(
        default=32_768, ge=1, description="Rows per reservoir, rounded up to a multiple of 2,048"
    )
    anchors: int = Field(
        default=128,
        ge=0,
        le=1024,
        description="Modes that the reservoir also proposes; 0 is off",
    )
    flips: bool = Field(
        default=True, description="Each round, offer to flip one hidden unit, v summed out"
    )
    jumps: int = Field(
        default=32, ge=0, le=1024, description="Data rows whose modes chains may jump to; 0 is off"
    )
    live_rungs: int | Literal["all"] = Field(
        default=2, description="Rungs simulated above the reservoir; `all` needs no reservoir"
    )
    max_rewinds: int = Field(default=6, ge=0, description="Halvings of the step before giving up")
    temperatures: int | None = Field(
        default=None, ge=2, le=1024, description="Of `pt`, with β = 0 and 1; by default 2√columns"
    )
    betas: Literal["auto", "even"] = Field(
        default="auto",
        description="Of `pt`: moved until all links swap equally often, or evenly spaced",
    )
    fast_lr: float | None = Field(
        default=None,
        gt=0,
        le=1e6,
        description="Of `fpcd`: the fast weights' constant rate; `lr` by default",
    )
    fast_decay: float = Field(
        default=0.05,
        gt=0,
        le=1,
        description="Of `fpcd`: the share of the fast weights lost in each update",
    )
    overfit: Literal["warn", "stop"] = Field(
        default="warn", description="What PTT does once the held-out likelihood is falling"
    )
    log_every: int = Field(
        default=25, ge=1, description="Updates between estimates of the likelihood"
    )

    @field_validator("weights", mode="wrap")
    @classmethod
    def _name_or_numbers(cls, value: Any, _: Any) -> str | tuple[float, ...]:
        """The numbers are checked with the data, where a fault can be given its row."""
        if isinstance(value, str | os.PathLike):
            return os.fsdecode(value)
        with suppress(TypeError, ValueError, OverflowError):
            if getattr(value, "ndim", 1) == 1 and not isinstance(value, Mapping | Set | bytes):
                return tuple(map(float, value))
        raise ValueError("give auto, none, a file, or a vector with one number per row")

    @field_validator("live_rungs")
    @classmethod
    def _at_least_two(cls, value: int | str) -> int | str:
        if isinstance(value, int) and value < 2:
            raise ValueError("the trained model and one frozen rung, so 2, must be live")
        return value

    @property
    def swaps(self) -> bool:
        return self.method in ("ptt", "pt")

    def temperature_count(self, sites: int) -> int:
        """The spread of the energy grows as √sites, and so must the rungs that bridge it."""
        return self.temperatures or min(1024, round(2 * math.sqrt(sites)))

    def completed(self, binary: bool) -> "Settings":
        """With the defaults that depend on the kind of data or the method filled in."""
        defaults = {"l2": 0.0 if binary else 0.001, "sweeps": 1 if self.swaps else 10}
        return self.model_copy(
            update={k: v for k, v in defaults.items() if getattr(self, k) is None}
        )


class Resources(BaseModel):
    """Where and for how long a job runs. A resume may change any of it."""

    model_config = Settings.model_config

    layout: str | None = Field(
        default=None, description="RxS or RxS+1; one group of shards by default"
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="`auto` takes a GPU if any"
    )
    threads: int | None = Field(
        default=None,
        ge=1,
        le=1024,
        description="Threads per rank; its share of the cores by default",
    )
    kernels: Literal["auto", "reference", "int16", "float32", "lookup"] = Field(
        default="auto",
        description="Plain PyTorch, or one of the CPU's products, instead of the fastest",
    )
    checkpoint_seconds: float = Field(default=120, ge=0, description="Seconds between saves")
    time_limit: float | None = Field(
        default=None, gt=0, description="Save and stop after [D-]HH:MM:SS, or so many seconds"
    )
    timeout: float = Field(
        default=600, gt=0, le=1e7, description="Seconds to wait for another rank"
    )

    @field_validator("time_limit", mode="before")
    @classmethod
    def _clock_to_seconds(cls, value: Any) -> Any:
        if isinstance(value, int | float | None) or ":" not in str(value):
            return value
        match = re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]?\d):([0-5]?\d)", str(value).strip())
        if not match:
            raise ValueError("write it as HH:MM:SS, such as 23:30:00")
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def known_names(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """`given` with hyphens as underscores, or an error that names the nearest setting."""
    names = [*Settings.model_fields, *Resources.model_fields]
    values = {key.replace("-", "_"): value for key, value in given.items()}
    for key in values.keys() - names:
        nearest = difflib.get_close_matches(key.lower(), names, 1, 0)[0]
        raise InputError(
            f"{where}: there is no setting {key!r}. Did you mean {nearest!r}? "
            f"The settings are {', '.join(names)}."
        )
    return values


def checked(kind: type[Model], values: Mapping[str, Any], where: str = "Setting") -> Model:
    try:
        return kind(**{key: value for key, value in values.items() if key in kind.model_fields})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InputError(
            f"{where} {name} = {first['input']!r} is refused: "
            f"{first['msg'].removeprefix('Value error, ')}. "
            f"({name}: {kind.model_fields[name].description}.)"
        ) from None


def resources_from(given: Mapping[str, Any]) -> Resources:
    """For the jobs other than training, which are one row of shards and have no checkpoints."""
    allowed = ("device", "threads", "kernels", "timeout")
    for key in given.keys() - allowed:
        raise InputError(f"There is no option {key!r} here. Choose from {', '.join(allowed)}.")
    return checked(Resources, {key: value for key, value in given.items() if value is not None})


def gather_settings(
    config: str | os.PathLike[str] | None, overrides: Mapping[str, Any]
) -> tuple[Settings, Resources]:
    """The file's settings, overridden. An override of None counts as not given."""
    values = {} if config is None else known_names(read_toml(config), str(config))
    given = {k: v for k, v in known_names(overrides, "train").items() if v is not None}
    for kind in (Settings, Resources):
        checked(kind, {k: v for k, v in values.items() if k not in given}, f"{config}:")
    return checked(Settings, values | given), checked(Resources, values | given)


def resumed_settings(saved: Settings, asked: Settings, run: Path) -> Settings:
    """The run's settings, perhaps extended. Those that were not asked for stay as they are."""
    differences = [
        f"{name} is {getattr(saved, name)!r} there and {getattr(asked, name)!r} here"
        for name in sorted(asked.model_fields_set)
        if getattr(asked, name) != getattr(saved, name)
        and not (name == "updates" and asked.updates > saved.updates)
    ]
    if differences:
        raise InputError(
            f"{run} was started with other settings: {'; '.join(differences)}. "
            "Only --updates may grow. Repeat its settings to resume it, or choose another --out."
        )
    return saved.model_copy(update=asked.model_dump(include={"updates"}, exclude_unset=True))
