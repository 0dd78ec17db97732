"""The commands that put questions to a trained model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ptt_dist
from ptt_dist.cli import display, options
from ptt_dist.cli.runs import end_with

Rows = Annotated[str, typer.Argument(metavar="FILE", help="Rows with the run's columns.")]
Out = Annotated[Path, typer.Option(metavar="OUT.tsv", help="The table to write; or OUT.csv.")]
Figure = Annotated[
    str | None,
    typer.Option(metavar="FILE|none", help="A .png or .pdf. Default: OUT.png, beside the table."),
]


def _figure_path(figure: str | None, out: Path) -> Path | None:
    if figure is None:
        return out.parent / f"{Path(out.name.removesuffix('.gz')).stem}.png"
    return None if figure == "none" else Path(figure)


def _verdict(run: Path, best: bool) -> str:
    """Of the model that answered, which `Run.verdict` is not with --best."""
    from ptt_dist.analysis.saved import SavedModel
    from ptt_dist.storage.folder import RunFolder

    return SavedModel.load(RunFolder(run), best).verdict


def _conclude(
    what: str, out: Path, figure: Path | None, verdict: str, as_json: bool, **more: Any
) -> None:
    if as_json:
        files = {"out": str(out), "figure": figure and str(figure)}
        display.print_json({**files, **more, "verdict": verdict})
    else:
        drawn = f", and their map to {figure}" if figure else ""
        print(display.printable(f"Wrote {what} to {out}{drawn}."))
        if "log_z" in more:
            log_z = display.with_error(more["log_z"], more["log_z_error"])
            print(f"log Z is {log_z}; all rows share that error.")
        print(f"The verdict is {verdict}.")
    end_with(verdict)


@options.with_flags_for_other_files
def score(
    run: options.RunPath,
    file: Rows,
    out: Out,
    best: options.Best = False,
    force: options.Force = False,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write the normalised log-likelihood of each row, in nats."""
    found = ptt_dist.Run(run).score(
        file, out, best=best, force=force, device=device, threads=threads, **reading
    )
    _conclude(
        f"{len(found.log_likelihood):,} scores", out, None, found.verdict, as_json,
        log_z=found.log_z, log_z_error=found.log_z_error,
    )  # fmt: skip


@options.with_flags_for_other_files
def mutations(
    run: options.RunPath,
    out: Out,
    sequence: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Its first sequence. Default: the first training row."),
    ] = None,
    figure: Figure = None,
    best: options.Best = False,
    force: options.Force = False,
    as_json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write the effect of every single substitution of a sequence, and a heat map."""
    path = _figure_path(figure, out)
    table = ptt_dist.Run(run).mutations(
        sequence, out, figure=path, best=best, force=force, **reading
    )
    _conclude(f"{len(table):,} substitutions", out, path, _verdict(run, best), as_json)


def contacts(
    run: options.RunPath,
    out: Out,
    separation: Annotated[
        int, typer.Option(metavar="N", help="Only pairs at least so many columns apart.")
    ] = 1,
    top: Annotated[int | None, typer.Option(metavar="N", help="Only the best N pairs.")] = None,
    figure: Figure = None,
    best: options.Best = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write the pairs of columns, the most strongly coupled first, and a contact map."""
    path = _figure_path(figure, out)
    pairs = ptt_dist.Run(run).contacts(
        out, separation=separation, top=top, figure=path, best=best, force=force
    )
    _conclude(f"{len(pairs):,} pairs", out, path, _verdict(run, best), as_json)


@options.with_flags_for_other_files
def activities(
    run: options.RunPath,
    file: Rows,
    out: Out,
    inputs: Annotated[
        bool, typer.Option("--inputs", help="Write the log-odds b + v·W, which do not saturate.")
    ] = False,
    best: options.Best = False,
    force: options.Force = False,
    as_json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Write the probability that each hidden unit is on, for each row."""
    ptt_dist.Run(run).activities(file, out, inputs=inputs, best=best, force=force, **reading)
    _conclude("the hidden units' activities", out, None, _verdict(run, best), as_json)


COMMANDS = score, mutations, contacts, activities
