"""`report`: refuses what it can before the slow work, then writes the figures and the page."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ptt_dist.analysis.report.figures import FIGURES
from ptt_dist.analysis.report.gathering import by_data, gather, picture_shape
from ptt_dist.analysis.report.page import render
from ptt_dist.analysis.run import Run
from ptt_dist.analysis.sample_request import Request
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.analysis.style import encode, styled
from ptt_dist.errors import InputError
from ptt_dist.storage.files import new_file, require_writable, writing
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.settings import resources_from

log = logging.getLogger("ptt_dist")
PathLike = str | os.PathLike[str]
FORMATS = ("png", "pdf")
MOST_SAMPLES = 100_000  # They are held in memory, and more would change no figure.


def _figure_paths(folder: Path, data_sets: int, kind: str) -> list[dict[str, Path]]:
    suffixes = [f"-{number + 1}" if data_sets > 1 else "" for number in range(data_sets)]
    return [{name: folder / f"{name}{suffix}.{kind}" for name in FIGURES} for suffix in suffixes]


def _load(runs: PathLike | Run | Iterable[PathLike | Run]) -> list[SavedModel]:
    given = [runs] if isinstance(runs, str | os.PathLike | Run) else runs
    paths = [run.path if isinstance(run, Run) else Path(run) for run in given]
    if not paths:
        raise InputError("There is no run to report on. Name at least one run folder.")
    distinct = {os.path.realpath(path): path for path in paths}
    return [SavedModel.load(RunFolder(path)) for path in distinct.values()]


def report(
    runs: PathLike | Run | Iterable[PathLike | Run],
    out: PathLike,
    *,
    figures: PathLike | None = None,
    figure_format: str = "png",
    samples: int = 2000,
    image_shape: tuple[int, int] | None = None,
    seed: int = 0,
    force: bool = False,
    **resources: Any,
) -> Path:
    """Write the self-contained page `out` about the last models of `runs`, and return its path.

    Each figure also goes into the folder `figures`, as "png" or "pdf". `image_shape` is the height
    and width of binary rows that are pictures. Only `force` replaces a file.
    """
    if figure_format not in FORMATS:
        raise InputError(f"--format {figure_format!r} is unknown. Choose png or pdf.")
    if figure_format != "png" and figures is None:
        raise InputError(f"--format {figure_format} is for files of figures. Add --figures DIR.")
    if not 1 <= samples <= MOST_SAMPLES:
        raise InputError(f"--samples {samples} is refused. Give 1 to {MOST_SAMPLES:,}.")
    out, request, machine = Path(out), Request(samples, seed), resources_from(resources)
    folder = None if figures is None else Path(figures)
    places = [] if folder is None else [folder.absolute(), *folder.absolute().parents]
    if out.absolute() in places:
        raise InputError(f"{out} cannot be both the page and a folder of figures. Rename one.")
    require_writable(out, force, making_folders=out.absolute().parent in places)
    models = _load(runs)
    if image_shape and not (
        min(image_shape) > 0 and any(picture_shape(m, image_shape) == image_shape for m in models)
    ):
        raise InputError(
            f"--image-shape {image_shape[0]}x{image_shape[1]} fits no run; {models[0].folder.path} "
            f"has {models[0].model.shape.sites} {models[0].alphabet.name} sites. Pictures need "
            "binary data, and a height and width whose product is the number of sites."
        )
    groups = by_data(models)
    paths = [] if folder is None else _figure_paths(folder, len(groups), figure_format)
    for path in (path for named in paths for path in named.values()):
        require_writable(path, force, making_folders=True)

    data_sets = gather(groups, request, image_shape, machine)
    images: list[dict[str, bytes]] = [{} for _ in data_sets]
    files: dict[Path, bytes] = {}
    with styled():
        for index, data in enumerate(data_sets):
            for name, draw in FIGURES.items():
                if figure := draw(data):
                    images[index][name] = png = encode(figure, "png")
                    if paths:
                        is_png = figure_format == "png"
                        files[paths[index][name]] = png if is_png else encode(figure, "pdf")
    files[out] = render(data_sets, images).encode()  # Last, so that a page means all is there.
    if folder:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        with new_file(path, force) as stream:
            stream.write(content)
    for run in (run for data in data_sets for run in data.runs):
        if run.evaluation.verdict == "unreliable":
            log.warning("The verdict of %s is `unreliable`; the report says why.", run.path)
    return out
