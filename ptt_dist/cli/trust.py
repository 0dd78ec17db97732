"""The commands that check a model and draw from it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import ptt_dist
from ptt_dist.analysis.sample_request import SWEEPS, TEMPERATURES
from ptt_dist.cli import display, options
from ptt_dist.cli.runs import conclude, end_with
from ptt_dist.errors import InputError
from ptt_dist.parallel.launcher import detect_launch


@options.with_reading_flags
def audit(
    model: Annotated[
        Path, typer.Argument(metavar="RUN|FILE", help="A run, an .npz, or an .h5 of rbms.")
    ],
    data: Annotated[
        str | None,
        typer.Option("--data", metavar="DATA", help="What the model file was trained on."),
    ] = None,
    claimed_log_z: Annotated[
        float | None, typer.Option(metavar="X", help="The model file's log Z, to be tested.")
    ] = None,
    best: options.Best = False,
    effort: Annotated[float, typer.Option(metavar="X", help="Multiplies the work.")] = 1,
    seed: options.Seed = 0,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Check log Z and the clusters' shares by evidence that does not come from training."""
    if data is not None and not (model.is_dir() or best):
        result = ptt_dist.audit(
            model,
            data,
            claimed_log_z=claimed_log_z,
            seed=seed,
            effort=effort,
            device=device,
            threads=threads,
            **reading,
        )
    elif data is None and claimed_log_z is None and not (reading or model.is_file()):
        run = ptt_dist.Run(model)
        result = run.audit(best=best, seed=seed, effort=effort, device=device, threads=threads)
    else:
        raise InputError(
            f"These options do not fit {model}. Write `audit RUN [--best]` for a run folder, or "
            "`audit FILE --data DATA --claimed-log-z X` for an .npz or .h5 model file."
        )
    if detect_launch().rank == 0 and as_json:
        display.print_json(asdict(result))
    elif detect_launch().rank == 0:
        display.print_audit(result)
    end_with(result.verdict)


def sample(
    run: options.RunPath,
    count: Annotated[int, typer.Option(metavar="N", help="How many samples.")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help=".fasta, .txt, .tsv, .csv, .npy or .zarr.")
    ],
    seed: options.Seed = 0,
    clamp: Annotated[
        str | None,
        typer.Option(metavar="SITES", help="12=W,30=GKS, or a whole row with ? at the free sites."),
    ] = None,
    best: options.Best = False,
    method: Annotated[
        str,
        typer.Option(metavar="ptt|gibbs-random|gibbs-data|pt", help="Only ptt measures mixing."),
    ] = "ptt",
    sweeps: Annotated[
        int, typer.Option(metavar="N", help="Warm-up of the other methods.")
    ] = SWEEPS,
    temperatures: Annotated[int, typer.Option(metavar="N", help="For --method pt.")] = TEMPERATURES,
    force: options.Force = False,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Draw equilibrium samples through the model's ladder."""
    drawn = ptt_dist.Run(run).sample(
        count, out, seed=seed, clamp=clamp, best=best, method=method, sweeps=sweeps,
        temperatures=temperatures, force=force, device=device, threads=threads,
    )  # fmt: skip
    if detect_launch().rank == 0 and as_json:
        display.print_json({key: value for key, value in vars(drawn).items() if key != "rows"})
    elif detect_launch().rank == 0:
        worth = "their equilibrium was not measured"
        if drawn.effective_count is not None:
            worth = f"they are worth about {drawn.effective_count:,} independent ones"
        print(display.printable(f"Wrote {count:,} samples to {out}; {worth}."))
        print(f"The verdict is {drawn.verdict}.")
    end_with(drawn.verdict)


@options.with_reading_flags
def import_(
    model: Annotated[
        Path, typer.Argument(metavar="FILE", help="An .npz of plain arrays, or an .h5 of rbms.")
    ],
    data: Annotated[str, typer.Option("--data", metavar="DATA", help="What it was trained on.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder to make.")],
    test: options.Test = None,
    weights: Annotated[
        str | None,
        typer.Option(
            metavar="auto|none|FILE", help="Row weights. Default: none, or as rbms had them."
        ),
    ] = None,
    seed: options.Seed = 0,
    audit: Annotated[str, typer.Option(metavar="on|off", help="Audit its log Z.")] = "on",
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Make a run of an outside model: find its log Z through a ladder, and audit it."""
    run = ptt_dist.import_model(
        model, data, out, test=test, weights=weights, seed=seed, audit=audit,
        device=device, threads=threads, **reading,
    )  # fmt: skip
    conclude(run, as_json, device=device, threads=threads)


COMMANDS = audit, sample, import_
