"""The commands for studies of many runs."""

import inspect
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ptt_dist.analysis.grid import read_grid, refuse_axes, require_files
from ptt_dist.cli import display, options, runs
from ptt_dist.parallel.launcher import detect_launch

if TYPE_CHECKING:
    from ptt_dist.analysis.compare import Comparison, RankedRun

GridFile = Annotated[Path, typer.Argument(metavar="GRID.toml", help="See configs/grid.toml.")]


def _ranked_row(run: "RankedRun") -> list[str]:
    ties = ", ".join(map(str, run.tied_with[:5])) + ", ..." * (len(run.tied_with) > 5)
    likelihood = display.with_error(run.log_likelihood, run.error)
    behind = f"{run.behind_best:.3f}" if run.rank > 1 else ""
    return list(
        map(
            str,
            (
                run.rank,
                run.run,
                run.hidden,
                run.updates,
                run.seed,
                likelihood,
                run.verdict,
                behind,
                ties,
            ),
        )
    )


def _print_comparison(comparison: "Comparison") -> None:
    headings = (
        "rank",
        "run",
        "hidden",
        "updates",
        "seed",
        "held-out likelihood",
        "verdict",
        "behind",
    )
    for index, ranking in enumerate(comparison.rankings):
        print("\n" * (index > 0) + display.printable(ranking.data))
        display.print_table((*headings, "within error of"), map(_ranked_row, ranking.runs))
    if comparison.unranked:
        print("\n" * bool(comparison.rankings) + "Not ranked")
        rows = ((run.run, run.state, run.cause) for run in comparison.unranked)
        display.print_table(("run", "state", "cause"), rows)


def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders.")],
    by_data: Annotated[bool, typer.Option("--by-data", help="One ranking per data set.")] = False,
    as_json: options.Json = False,
) -> None:
    """Rank finished runs by held-out likelihood, and list the others with their cause."""
    from ptt_dist.analysis import compare as analysis

    comparison = analysis.compare(folders, by_data=by_data)
    if as_json:
        display.print_json(asdict(comparison))
    else:
        _print_comparison(comparison)


def grid(
    file: GridFile,
    as_range: Annotated[
        bool, typer.Option("--range", help="Print only the indices, for sbatch --array.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Check a grid file and list its tasks."""
    tasks = read_grid(file)
    require_files(tasks, file)
    indices = f"0-{len(tasks) - 1}"
    if as_json:
        display.print_json({"range": indices, "tasks": [asdict(task) for task in tasks]})
    elif as_range:
        print(indices)
    else:
        rows = ((str(index), task.name, task.data) for index, task in enumerate(tasks))
        display.print_table(("task", "run", "data"), rows)


@options.with_setting_flags
def train_task(
    file: GridFile,
    task: Annotated[int, typer.Option(metavar="N", min=0, help="The task's index, from 0.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Gets one run folder per task.")],
    as_json: options.Json = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Train one task of a grid file. Flags override the file's shared settings."""
    tasks, speaks = read_grid(file), detect_launch().rank == 0
    refuse_axes(settings, "The command line")
    indices = f"{file} has tasks 0-{len(tasks) - 1}"
    if task >= len(tasks):  # An array that is too long has still done all its work.
        if speaks:
            display.say(f"{indices}, so task {task} has nothing to do.")
        if speaks and as_json:
            display.print_json({})
        return
    chosen = tasks[task]
    if speaks:
        display.say(f"{indices}. Task {task} trains into {out / chosen.name}.")
    last = os.environ.get("SLURM_ARRAY_TASK_MAX", "")
    if speaks and last.isdecimal() and int(last) < len(tasks) - 1:
        display.say(
            f"Warning: the array ends at {last}; the grid needs --array=0-{len(tasks) - 1}."
        )
    train = inspect.unwrap(runs.train)  # Without its flags, as the settings are gathered.
    train(
        chosen.data,
        out / chosen.name,
        chosen.test,
        as_json=as_json,
        settings=chosen.settings | settings,
    )


COMMANDS = compare, grid, train_task
