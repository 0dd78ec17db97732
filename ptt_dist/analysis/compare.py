"""Ranks runs by the held-out likelihood that each saved when it finished."""

import math
import os
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ptt_dist.analysis.partition import known_partition
from ptt_dist.analysis.run import Run
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.errors import InputError, PttError
from ptt_dist.storage.folder import RunFolder

TIE_ERRORS = 2  # A difference of at most so many of its standard errors decides nothing.
Folder = str | os.PathLike[str] | Run
State = Literal["unfinished", "failed", "unreadable", "unscored", "unreliable"]


@dataclass(frozen=True)
class RankedRun:
    run: str
    rank: int
    log_likelihood: float  # Of the held-out rows, in nats per row.
    error: float  # The standard error of log Z. The rows are the same for all, and add none.
    behind_best: float
    tied_with: list[int]  # The better ranks that are within the errors.
    hidden: int
    updates: int
    seed: int
    verdict: str


@dataclass(frozen=True)
class Ranking:
    data: str  # The data, the held-out rows and the weights, in words.
    runs: list[RankedRun]  # The best first.


@dataclass(frozen=True)
class UnrankedRun:
    run: str
    state: State
    cause: str


@dataclass(frozen=True)
class Comparison:
    """What `compare` made of some runs."""

    rankings: list[Ranking]  # One per data set.
    unranked: list[UnrankedRun]


@dataclass(frozen=True)
class _Scored:
    run: str
    log_likelihood: float
    error: float
    settings: dict[str, Any]
    data_key: Hashable
    data: str


def _data_of(description: dict[str, Any]) -> tuple[Hashable, str]:
    """What runs must share to be ranked together, and the same in words."""
    data, test, count = description["data"], description["test"], description["test_rows"]
    if test:
        source, shown = test["fingerprint"], f"{test['name']} [{test['fingerprint'][:8]}]"
    else:
        seed = description["settings"]["split_seed"]
        source, shown = description.get("split", {}).get("fingerprint", seed), f"split_seed {seed}"
    if weights := description.get("weights", {}).get("fingerprint"):
        shown += f", weights {description['settings']['weights']} [{weights[:8]}]"
    key = data["fingerprint"], data["alphabet"], data["columns"], count, source, weights
    return key, f"{data['name']} [{data['fingerprint'][:8]}], {count:,} held-out rows of {shown}"


def _unfinished(run: str, status: dict[str, Any], update: int, updates: int) -> UnrankedRun:
    if status["state"] == "failed":
        return UnrankedRun(run, "failed", status["message"])
    how = "Stopped" if status["state"] == "stopped" else "Still running, or killed"
    return UnrankedRun(run, "unfinished", f"{how}; saved at update {update} of {updates}.")


def _read(run: str) -> _Scored | UnrankedRun:
    folder = RunFolder(run)
    description = folder.description()
    settings = description["settings"]
    if not folder.has_checkpoint:
        return _unfinished(run, folder.status(), 0, settings["updates"])
    saved = SavedModel.load(folder)
    if not saved.finished:
        return _unfinished(run, folder.status(), saved.score.update, settings["updates"])
    partition = known_partition(saved)
    if not description["test_rows"]:
        return UnrankedRun(run, "unscored", "It has no held-out rows; use --test or --holdout.")
    if not partition or partition.error is None or partition.test_log_likelihood is None:
        advice = f"--method {saved.method} estimates no log Z; `ptt-dist evaluate` builds a ladder."
        return UnrankedRun(run, "unscored", (partition and partition.failure) or advice)
    if (audit := saved.audit) and audit.verdict == "unreliable":
        return UnrankedRun(run, "unreliable", " ".join(audit.reasons))
    shown = {name: settings[name] for name in ("hidden", "updates", "seed")}
    return _Scored(
        run,
        partition.test_log_likelihood,
        partition.error,
        {**shown, "verdict": saved.verdict},
        *_data_of(description),
    )


def _entry(run: str) -> _Scored | UnrankedRun:
    """One bad folder among hundreds must not hide the others."""
    try:
        return _read(run)
    except (PttError, OSError) as error:
        return UnrankedRun(run, "unreadable", str(error))
    except (KeyError, TypeError) as error:
        return UnrankedRun(run, "unreadable", f"Its records are incomplete ({error!r}).")


def _tied(one: _Scored, other: _Scored) -> bool:
    gap = abs(one.log_likelihood - other.log_likelihood)
    return gap <= TIE_ERRORS * math.hypot(one.error, other.error)


def _ranking(group: list[_Scored]) -> Ranking:
    order = sorted(group, key=lambda entry: -entry.log_likelihood)
    runs = [
        RankedRun(
            run=entry.run,
            rank=rank,
            log_likelihood=entry.log_likelihood,
            error=entry.error,
            behind_best=order[0].log_likelihood - entry.log_likelihood,
            tied_with=[r for r, better in enumerate(order[: rank - 1], 1) if _tied(entry, better)],
            **entry.settings,
        )
        for rank, entry in enumerate(order, 1)
    ]
    return Ranking(group[0].data, runs)


def _some_names(group: list[_Scored]) -> str:
    names = ", ".join(entry.run for entry in group[:3])
    return names + f" and {len(group) - 3} more" * (len(group) > 3)


def compare(runs: Folder | Iterable[Folder], *, by_data: bool = False) -> Comparison:
    """Rank the finished runs among the folders `runs`, and say why the others have no rank.

    Runs that differ in their data, held-out rows or weights are an `InputError`, unless `by_data`
    asks for one ranking per data set.
    """
    paths: dict[str, str] = {}
    for run in [runs] if isinstance(runs, str | os.PathLike | Run) else runs:
        path = run.path if isinstance(run, Run) else Path(run)
        paths.setdefault(os.path.realpath(path), str(path))
    entries = [_entry(run) for run in paths.values()]
    unranked = [entry for entry in entries if isinstance(entry, UnrankedRun)]
    if sum(entry.state == "unreadable" for entry in unranked) == len(entries):
        cause = unranked[0].cause if unranked else "Give at least one run folder."
        raise InputError(f"There is no readable run to compare. {cause}")
    groups: dict[Hashable, list[_Scored]] = {}
    for entry in entries:
        if isinstance(entry, _Scored):
            groups.setdefault(entry.data_key, []).append(entry)
    if len(groups) > 1 and not by_data:
        lines = "".join(f"\n  {group[0].data}: {_some_names(group)}" for group in groups.values())
        raise InputError(
            f"These runs differ in their data, held-out rows or weights, so their likelihoods "
            f"cannot be ranked together:{lines}\n"
            "Give the runs of one line, or add --by-data to rank each."
        )
    return Comparison([_ranking(group) for group in groups.values()], unranked)
