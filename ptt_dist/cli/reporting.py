"""The command that shows runs as a page."""

import re
from pathlib import Path
from typing import Annotated

import typer

import ptt_dist
from ptt_dist.cli import display, options
from ptt_dist.errors import InputError


def _image_shape(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,9})[xX×]([0-9]{1,9})", text)):
        raise InputError(f"--image-shape {text!r} is not a shape. Write it as in 28x28.")
    return int(match[1]), int(match[2])


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write each figure into this folder.")
    ] = None,
    figure_format: Annotated[
        str, typer.Option("--format", metavar="png|pdf", help="Of the files in --figures.")
    ] = "png",
    samples: Annotated[int, typer.Option(metavar="N", help="Samples to draw of each run.")] = 2000,
    image_shape: Annotated[
        str | None, typer.Option(metavar="HxW", help="Show binary rows as pictures of this shape.")
    ] = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Write one self-contained page: the verdict, likelihoods, samples and ladder of each run."""
    shape = None if image_shape is None else _image_shape(image_shape)
    page = ptt_dist.report(
        runs, out, figures=figures, figure_format=figure_format, samples=samples,
        image_shape=shape, seed=seed, force=force, device=device, threads=threads,
    )  # fmt: skip
    print(display.printable(f"Wrote the report to {page}"))


COMMANDS = (report,)
