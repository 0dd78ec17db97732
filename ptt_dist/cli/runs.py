"""The commands that make and read a run. Heavy imports wait until a command needs them."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import ptt_dist
from ptt_dist.analysis.sample_request import SWEEPS
from ptt_dist.cli import display, options
from ptt_dist.errors import Unreliable
from ptt_dist.parallel.launcher import detect_launch
from ptt_dist.parallel.stop import stop_on_signals
from ptt_dist.training.settings import gather_settings


def show_evaluation(
    result: "ptt_dist.Evaluation", as_json: bool, isl: "ptt_dist.Isl | None" = None
) -> None:
    if as_json:
        more = {"isl": isl.value, "isl_error": isl.error} if isl else {}
        display.print_json(asdict(result) | more)
    else:
        display.print_evaluation(result, isl)


def end_with(verdict: str) -> None:
    if verdict == "unreliable":
        raise typer.Exit(Unreliable.exit_status)


def conclude(run: "ptt_dist.Run", as_json: bool, **resources: Any) -> None:
    """After a job on all ranks: rank 0 prints the figures, and every rank exits by the verdict."""
    if detect_launch().rank == 0:
        result = run.evaluate(ladder="saved", **resources)
        show_evaluation(result, as_json)
    end_with(run.verdict)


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
        _, resources = gather_settings(config, settings)  # A typing error need not wait for it.
        with display.progress_display() as progress:
            run = ptt_dist.train(data, out, test=test, config=config, progress=progress, **settings)
        conclude(
            run,
            as_json,
            device=resources.device,
            threads=resources.threads,
            kernels=resources.kernels,
        )


@options.with_flags_for_other_files
def evaluate(
    run: options.RunPath,
    test: options.Test = None,
    best: options.Best = False,
    ladder: Annotated[
        str,
        typer.Option(
            metavar="auto|saved|whole",
            help="auto builds a ladder if the run has none; whole measures log Z again through "
            "all rungs, without reservoirs.",
        ),
    ] = "auto",
    isl: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also the indirect sampling likelihood of grey images."),
    ] = None,
    isl_method: Annotated[
        str, typer.Option(metavar="ptt|pt|gibbs-random|gibbs-data", help="Its sampler.")
    ] = "ptt",
    isl_count: Annotated[int, typer.Option(metavar="N", min=1, help="Its samples.")] = 20_000,
    isl_sweeps: options.IslSweeps = SWEEPS,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Print log Z and the likelihood of --test, else of the held-out, else the training rows."""
    opened, score = ptt_dist.Run(run), None
    common: dict[str, Any] = {"best": best, "device": device, "threads": threads}
    if isl is not None:
        score = opened.isl(isl, method=isl_method, count=isl_count, sweeps=isl_sweeps, **common)
    result = opened.evaluate(test, ladder=ladder, **common, **reading)
    show_evaluation(result, as_json, score)
    end_with(result.verdict)


def export(
    run: options.RunPath,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An .npz, or an .h5 for rbms.")],
    best: options.Best = False,
    force: options.Force = False,
) -> None:
    """Write the last model as plain arrays, or as an archive of rbms."""
    ptt_dist.Run(run).export(file, best=best, force=force)
    display.say(f"Wrote {file}.")


COMMANDS = train, evaluate, export
