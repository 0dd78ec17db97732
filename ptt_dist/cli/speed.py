"""The commands that measure and predict speed. Heavy imports wait until a command needs them."""

from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ptt_dist.cli import display, options
from ptt_dist.errors import InputError
from ptt_dist.training.settings import gather_settings

if TYPE_CHECKING:
    from ptt_dist.analysis.speed.plan import Plan
    from ptt_dist.analysis.speed.results import Row


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def _ms(seconds: float | None) -> str:
    if seconds is None:
        return ""
    value = 1000 * seconds
    return f"{value:,.{(value < 100) + (value < 10)}f}"


def _duration(seconds: float) -> str:
    if seconds >= 1e9:
        return "decades"
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def _print_plan(result: "Plan") -> None:
    from ptt_dist.training.memory import in_words

    def ranked(parts: dict[str, int]) -> str:
        held = (name for name in parts if name != "preparing" and parts[name] >= 1e6)
        return ", ".join(f"{name} {in_words(parts[name])}" for name in held)

    effective = f" ({result.effective_rows:,.0f} effective)" * (
        result.effective_rows != result.rows
    )
    lines = {
        "data": f"{result.rows:,} rows{effective} and {result.test_rows:,} held out × "
        f"{result.columns:,} columns of {result.alphabet}",
        "model": f"{result.hidden:,} hidden units, {result.parameters:,} parameters, "
        f"by {result.method.upper()}",
        "layout": f"{result.layout}: {result.ranks} rank(s) of {result.threads} thread(s), "
        f"{result.kernels} kernels on {result.processor}",
        "memory per rank": f"{in_words(result.memory_per_rank)} at its peak",
        "  in training": ranked(result.memory_parts),
        "memory per GPU": result.device_memory_per_rank and in_words(result.device_memory_per_rank),
        "memory per node": f"{in_words(result.memory_per_node)}; "
        f"{in_words(result.memory_available)} is available here",
        "disk": f"up to {in_words(result.disk)}; {in_words(result.disk_available)} is free",
        "time per update": f"{_ms(result.seconds_per_update)} ms",
        "time per rung": result.rungs
        and f"{_duration(result.seconds_per_build)} for its reservoir; about {result.rungs} rungs",
        "total time": f"about {_duration(result.seconds)} for {result.updates:,} updates",
    }
    for name, text in lines.items():
        if text:
            print(f"{name:<18}{text}")
    print("".join(f"\n{guess}" for guess in result.guesses))


@options.with_setting_flags
def plan(
    data: options.Data,
    out: Annotated[Path | None, _option("RUN", "The run folder; nothing is written to it.")] = None,
    test: options.Test = None,
    config: options.Config = None,
    ranks: Annotated[int | None, _option("N", "Ranks in all. Default: as --layout, or 1.")] = None,
    nodes: Annotated[int | None, _option("N", "Machines like this one. Default: 1.")] = None,
    as_json: options.Json = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Say what `train` would do with the same flags: shape, layout, memory, disk and time."""
    gather_settings(config, settings)  # A typing error need not wait for torch.
    from ptt_dist.analysis.speed.plan import plan

    result = plan(data, out, test=test, config=config, ranks=ranks, nodes=nodes, **settings)
    if as_json:
        display.print_json(asdict(result))
    else:
        _print_plan(result)
    if result.refusal:
        display.say(f"Warning: here, `train` would refuse. {result.refusal}")
    if result.disk > result.disk_available:
        display.say("Warning: the run may fill the disk. Give --out a place with more space.")


def bench(
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="Time this run's model and rows.")
    ] = None,
    shapes: Annotated[
        list[str] | None,
        _option(
            "SITESx[LETTERSx]HIDDEN",
            "May be repeated. Default: 805x100, 784x500 and 272x21x1000.",
            "--shape",
        ),
    ] = None,
    chains: Annotated[int, _option("N", "Chains, and rows in a batch.")] = 1000,
    device: Annotated[str, _option("auto|cpu|cuda", "`auto` takes a GPU if any.")] = "auto",
    threads: Annotated[int | None, _option("N", "Default: all the cores.")] = None,
    reference: Annotated[bool, typer.Option(help="Time plain PyTorch too.")] = True,
    seconds: Annotated[float, _option("X", "Time to spend on each figure.")] = 0.5,
    as_json: options.Json = False,
) -> None:
    """Time each part of an update, beside plain PyTorch and the bare matrix products."""
    from ptt_dist.analysis.speed.bench import bench

    where: dict[str, Any] = {"chains": chains, "device": device, "threads": threads}
    result = bench(shapes, run, reference=reference, seconds=seconds, **where)
    if as_json:
        display.print_json(asdict(result))
        return
    print(f"{result.processor}, {result.threads} thread(s), {result.kernels} kernels.")
    print(f"Milliseconds for {result.chains:,} chains; the update is a whole one of PCD-10.\n")
    parts = "sweep", "swap", "gradient", "optimiser", "update"
    display.print_table(
        ("shape", "code", "model", *parts),
        (
            (
                timing.shape,
                timing.code,
                timing.model or "",
                *(_ms(getattr(timing, p)) for p in parts),
            )
            for timing in result.timings
        ),
    )


def _print_rows(rows: list["Row"]) -> None:
    def cells(row: "Row") -> list[str]:
        note = (
            "projected" if row.kind == "projected" else "oversubscribed" * bool(row.oversubscribed)
        )
        sizes = (f"{size:,}" for size in (row.columns, row.hidden, row.chains))
        efficiency = "" if row.efficiency is None else f"{row.efficiency:.0%}"
        miss = "" if row.model_residual is None else f"{row.model_residual:+.0%}"
        figures = f"{row.updates_per_second:.4g}", efficiency, f"{row.memory_per_rank / 1e6:,.0f}"
        return [row.scan, row.layout, *sizes, *figures, miss, note]

    sizes, figures = ("columns", "hidden", "chains"), ("updates/s", "efficiency", "MB", "residual")
    display.print_table(("scan", "layout", *sizes, *figures, ""), map(cells, rows))
    sound = [row for row in rows if row.kind == "measured" and not row.oversubscribed]
    # A point that serves several scans counts once.
    if misses := {abs(row.model_residual) for row in sound if row.model_residual is not None}:
        print(
            f"\nFitted without a point, the cost model misses its time by {median(misses):.0%} "
            f"in the median, and {max(misses):.0%} at most."
        )
    if any(row.kind == "projected" for row in rows):
        if all(row.ranks == 1 for row in sound):
            print("No point had several ranks on their own cores: projections guess the network.")
        elif all(row.nodes == 1 for row in sound):
            print("Projections assume that all ranks talk as fast as those on this one node.")


@options.with_setting_flags
def scale(
    out: Annotated[Path, _option("STUDY", "The study's folder. An existing one is continued.")],
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="A family. Default: builtin:family.")
    ] = None,
    scans: Annotated[
        str | None, _option("LIST", "Of strong,weak,layouts,length,hidden,chains. Default: all.")
    ] = None,
    ranks: Annotated[
        str | None, _option("LIST", "As in 1,2,4. Default: powers of 2 up to the cores.")
    ] = None,
    factors: Annotated[
        str | None, _option("LIST", "Multiples of length, hidden and chains. Default: 0.5,1,2.")
    ] = None,
    config: options.Config = None,
    array: Annotated[
        bool, typer.Option("--range", help="Only create the study; print the tasks left to do.")
    ] = False,
    task: Annotated[int | None, _option("N", "Only measure this point, counted from 0.")] = None,
    srun: Annotated[
        bool, typer.Option("--srun", help="Start the ranks in this Slurm job.")
    ] = False,
    collect: Annotated[
        bool, typer.Option("--collect", help="Only write the CSV and the plots.")
    ] = False,
    as_json: options.Json = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Measure how training scales; write a CSV and plots.

    Here --updates is the number timed at each point, 100 by default, and --threads is 1 by default.
    """
    gather_settings(config, settings)
    if array + collect + (task is not None) > 1:
        raise InputError("--range, --task and --collect are separate steps. Give one at a time.")
    from ptt_dist.analysis.speed.scale import CSV, ScalingStudy

    texts = {"scans": scans, "ranks": ranks, "factors": factors}
    lists: dict[str, Any] = {
        name: text.replace(",", " ").split() for name, text in texts.items() if text is not None
    }
    create = task is None and not collect
    study = ScalingStudy(out, data, config=config, create=create, **lists, **settings)
    result: dict[str, Any] = {}
    if not (array or collect):
        study.measure(task, srun=srun)
    if array:
        display.say(f"The largest of the {len(study)} points needs {study.most_ranks} rank(s).")
        if not as_json:
            left = study.missing()  # With none left, task 0 ends at once.
            print(
                f"0-{len(study) - 1}"
                if len(left) == len(study)
                else ",".join(map(str, left or [0]))
            )
    elif task is None:
        rows = study.collect()
        result["rows"] = list(map(asdict, rows))
        if not as_json:
            _print_rows(rows)
        display.say(f"Wrote {out / CSV} and a plot of each scan beside it.")
    if as_json:
        display.print_json({"points": len(study), "missing": study.missing(), **result})


COMMANDS = plan, bench, scale
