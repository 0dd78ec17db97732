"""The commands that make and read a run. Heavy imports wait until a command needs them."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import ptt_dist
from ptt_dist.cli import display, options
from ptt_dist.parallel.launcher import detect_launch
from ptt_dist.parallel.stop import stop_on_signals
from ptt_dist.training.settings import gather_settings


def _show(result: "ptt_dist.Evaluation", as_json: bool) -> None:
    if as_json:
        display.print_json(asdict(result))
    else:
        display.print_evaluation(result)


@options.with_setting_flags
def train(
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder.")],
    test: options.Test = None,
    config: options.Config = None,
    as_json: options.Json = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Train a model. The same command resumes it, and a larger --updates extends it."""
    with stop_on_signals():  # From now on, as torch takes seconds to load.
        gather_settings(config, settings)  # A typing error need not wait for it.
        with display.progress_display() as progress:
            run = ptt_dist.train(data, out, test=test, config=config, progress=progress, **settings)
        if detect_launch().rank == 0:
            _show(run.evaluate(), as_json)


def evaluate(
    run: options.RunPath,
    test: options.Test = None,
    best: options.Best = False,
    as_json: options.Json = False,
) -> None:
    """Print log Z and the likelihood of --test, else of the held-out, else the training rows."""
    _show(ptt_dist.Run(run).evaluate(test, best=best), as_json)


def export(
    run: options.RunPath,
    file: Annotated[Path, typer.Argument(metavar="FILE.npz", help="The file to write.")],
    best: options.Best = False,
    force: options.Force = False,
) -> None:
    """Write the last model as plain arrays."""
    ptt_dist.Run(run).export(file, best=best, force=force)
    display.say(f"Wrote {file}.")


COMMANDS = train, evaluate, export
