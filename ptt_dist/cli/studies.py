"""The commands for studies of many runs."""

import inspect
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ptt_dist.analysis.grid import Task, read_grid, refuse_axes, require_files
from ptt_dist.analysis.sample_request import SWEEPS
from ptt_dist.cli import display, options, runs
from ptt_dist.errors import InputError
from ptt_dist.parallel.launcher import detect_launch
from ptt_dist.parallel.stop import stop_on_signals
from ptt_dist.training.settings import checked

if TYPE_CHECKING:
    from ptt_dist.analysis.compare import Comparison, RankedRun

GridFile = Annotated[Path, typer.Argument(metavar="GRID.toml", help="See configs/grid.toml.")]
DataFolder = Annotated[
    Path | None,
    typer.Option("--data", metavar="FOLDER", help="Where the file's data paths start from."),
]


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
    data: DataFolder = None,
    as_json: options.Json = False,
) -> None:
    """Check a grid file and list its tasks."""
    tasks = read_grid(file, data)
    require_files((source for task in tasks for source in (task.data, task.test)), file)
    indices = f"0-{len(tasks) - 1}"
    if as_json:
        display.print_json({"range": indices, "tasks": [asdict(task) for task in tasks]})
    elif as_range:
        print(indices)
    else:
        rows = ((str(index), task.name, task.data) for index, task in enumerate(tasks))
        display.print_table(("task", "run", "data"), rows)


def _array_task(tasks: list[Task], index: int, file: Path, as_json: bool) -> Task | None:
    """None past the last: an array that is too long has still done all its work."""
    chosen = tasks[index] if index < len(tasks) else None
    if detect_launch().rank > 0:
        return chosen
    indices, last = f"0-{len(tasks) - 1}", os.environ.get("SLURM_ARRAY_TASK_MAX", "")
    if not chosen:
        display.say(f"{file} has tasks {indices}, so task {index} has nothing to do.")
        if as_json:
            display.print_json({})
    elif last.isdecimal() and int(last) < len(tasks) - 1:
        display.say(f"Warning: the array ends at {last}; {file} needs --array={indices}.")
    return chosen


@options.with_setting_flags
def train_task(
    file: GridFile,
    task: Annotated[int, typer.Option(metavar="N", min=0, help="The task's index, from 0.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Gets one run folder per task.")],
    data: DataFolder = None,
    as_json: options.Json = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Train one task of a grid file. Flags override the file's shared settings."""
    tasks = read_grid(file, data)
    refuse_axes(settings, "The command line")
    if not (chosen := _array_task(tasks, task, file, as_json)):
        return
    if detect_launch().rank == 0:
        display.say(f"Task {task} trains into {out / chosen.name}.")
    train = inspect.unwrap(runs.train)  # Without its flags, as the settings are gathered.
    train(
        chosen.data,
        out / chosen.name,
        chosen.test,
        as_json=as_json,
        settings=chosen.settings | settings,
    )


def _figure(value: object) -> str:
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


@options.with_setting_flags
def experiment(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="See configs/paper/.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Gets runs, a table and figures.")],
    data: DataFolder = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="X", help="Train each run for so long, not to its end.")
    ] = None,
    rate_factor: Annotated[
        float, typer.Option(metavar="X", help="Multiply every learning rate, for shortened runs.")
    ] = 1,
    isl_sweeps: options.IslSweeps = SWEEPS,
    ladder_rows: Annotated[
        int | None, typer.Option(metavar="N", help="Least rows per reservoir of a later ladder.")
    ] = None,
    task: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only train and measure this task.")
    ] = None,
    as_json: options.Json = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Train and measure an experiment's runs, and write its table and figures. It resumes."""
    from ptt_dist.analysis.experiments.description import Budget, describe

    if detect_launch().size > 1:
        raise InputError(
            "An experiment's task is one process. Start it without a launcher, or as a job array."
        )
    training = {"minutes": minutes, "rate_factor": rate_factor}
    budget = {**training, "isl_sweeps": isl_sweeps, "ladder_rows": ladder_rows}
    description = describe(file, data, checked(Budget, budget, "Option"), settings)
    tasks = description.tasks
    if task is not None:
        if not (chosen := _array_task(tasks, task, file, as_json)):
            return
        tasks = [chosen]
    from ptt_dist.analysis.experiments.conduct import Experiment

    work = Experiment(description, out)
    with stop_on_signals():  # One clock for the time limit of all the runs.
        # Seed by seed, so that a change in the machine's speed falls on all variants alike.
        for each in sorted(tasks, key=lambda each: int(each.settings["seed"])):
            with display.progress_display() as progress:
                work.conduct(each, progress)
    if not all(map(work.result, description.tasks)):
        display.say("The task is done. The last one to end writes the table.")
        if as_json:
            display.print_json({})
        return
    from ptt_dist.analysis.experiments.writing import write_up

    table = write_up(work)
    display.say(f"Wrote {out / 'table.tsv'} and the figures beside it.")
    if as_json:
        display.print_json({"table": table})
    else:
        display.print_table(list(table[0]), ([*map(_figure, line.values())] for line in table))


COMMANDS = compare, grid, train_task, experiment
