"""What an experiment measures of each trained model. The results are plain JSON."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.analysis import isl
from ptt_dist.analysis.drawing import draw_samples
from ptt_dist.analysis.evaluation import evaluate_saved
from ptt_dist.analysis.grid import Task
from ptt_dist.analysis.partition import find_partition
from ptt_dist.analysis.report.history import History
from ptt_dist.analysis.report.statistics import moments, paired_units
from ptt_dist.analysis.sample_request import Request
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.builtin import builtin_family
from ptt_dist.data.clusters import find_clusters, share_error
from ptt_dist.model.exact import digits, energies
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.equilibrium import Unsound
from ptt_dist.sampling.team import Team
from ptt_dist.storage.records import Record, read_record
from ptt_dist.storage.reservoirs import CHUNK_ROWS, ReservoirReader

POINTS, PICTURES = 1500, 16  # Kept for the figures.
SAMPLERS = {"pt": "tempered", "gibbs-random": "Gibbs from noise", "gibbs-data": "Gibbs from test"}


@dataclass(frozen=True)
class Subject:
    team: Team
    task: Task
    saved: SavedModel
    samples: int
    images: str | None  # The grey test images of ISL.
    isl_sweeps: int


def _rounded(values: np.ndarray) -> list[float]:
    return list(values.astype(np.float64).round(4).tolist())


def _correlation(one: np.ndarray, other: np.ndarray) -> float | None:
    """None for a model that has collapsed onto one row."""
    return float(np.corrcoef(one, other)[0, 1]) if len(one) and one.std() and other.std() else None


def exact(subject: Subject) -> Record:
    """The mean log-likelihood under the generating distribution, by enumeration, along the run."""
    saved, folder = subject.saved, subject.saved.folder
    sites = saved.model.shape.sites
    states = digits(torch.arange(2**sites), 2, sites).byte()
    logs = torch.from_numpy(builtin_family(subject.task.data).log_likelihood(states.numpy()))
    best = float(logs.exp() @ logs)

    def gap(model: Rbm) -> float:
        return best - float(logs.exp() @ (-energies(model, states)).log_softmax(0))

    paths = {int(path.stem): path for path in folder.snapshots_before(saved.score.update)}
    paths |= {read_record(p, "update")["update"]: p for p in map(folder.rung, saved.serials)}
    curve = [(update, gap(Rbm.from_arrays(read_record(paths[update])))) for update in sorted(paths)]
    last = gap(saved.model)
    figures = {"log-likelihood": best - last, "under the generating distribution": last}
    return {"figures": figures, "curve": [*curve, (saved.score.update, last)]}


def _model_samples(subject: Subject) -> tuple[NDArray[np.uint8], str]:
    """In equilibrium if any ladder holds, and the name of the sampler."""
    team, saved, count = subject.team, subject.saved, subject.samples
    chunks: list[NDArray[np.uint8]] = []

    def keep(reservoir: Path) -> None:  # Climbing a second time would double the cost.
        reader, needed = ReservoirReader(reservoir), math.ceil(count / CHUNK_ROWS)
        if needed <= reader.chunks:
            chunks.extend(reader.read(chunk)[:, :-1] for chunk in range(needed))

    rows, sampler = None, "ladder"
    if find_partition(team, saved, keep).log_z is not None:
        if chunks:
            return np.concatenate(chunks)[:count], sampler
        with suppress(Unsound):
            rows = draw_samples(team, saved, Request(count), None, False).rows
    if rows is None:
        rows = draw_samples(team, saved, Request(count, method="gibbs-data"), None, False).rows
        sampler = "Gibbs from data"
    assert rows is not None
    return rows, sampler


def samples(subject: Subject) -> Record:
    """The held-out likelihood with its verdict, and the samples' shares and moments."""
    saved, data = subject.saved, subject.saved.rows.train.sample
    rows, sampler = _model_samples(subject)
    evaluation = evaluate_saved(subject.team, saved, None, "auto")
    rng, clusters = np.random.default_rng(0), find_clusters(data, saved.alphabet)
    units = paired_units(data, saved.alphabet, rng)
    theirs, ours = (moments(each, saved.alphabet, units) for each in (data, rows))
    pairs = {
        "means": (theirs.means, ours.means),
        "covariances": (theirs.covariances, ours.covariances),
    }
    figures = {
        "log-likelihood": evaluation.log_likelihood,
        "±": evaluation.log_z_error,
        "verdict": evaluation.verdict,
        "sampler": sampler,
        "share error": share_error(clusters, data, rows),
        **{f"r of {name}": _correlation(*pair) for name, pair in pairs.items()},
    }
    scores = History.of(saved.folder.metrics()).curve
    return {
        "figures": figures,
        "reasons": evaluation.reasons,
        "curve": [
            (s["seconds"], s["test_log_likelihood"]) for s in scores[:-1][:: 1 + len(scores) // 300]
        ],
        "points": [
            _rounded(
                clusters.project(rng.permutation(each[:: 1 + len(each) // 20_000])[:POINTS])[:, :2]
            )
            for each in (data, rows)
        ],
        **{
            name: [_rounded(side[:: 1 + len(side) // POINTS]) for side in pair]
            for name, pair in pairs.items()
        },
    }


def indirect(subject: Subject) -> Record:
    """ISL under each of the poster's three samplers."""
    assert subject.images
    images, pictures = isl.read_images(subject.saved, subject.images), {}
    figures: Record = {}
    for method, name in SAMPLERS.items():
        request = Request(subject.samples, method=method, sweeps=subject.isl_sweeps)
        grey = isl.grey_samples(subject.team, subject.saved, images, request)
        score = isl.parzen(grey, isl.intensities(images))
        figures |= {name: score.value, f"± ({name})": score.error}
        pictures[name] = (grey[:: max(1, len(grey) // PICTURES)][:PICTURES] * 255).byte().tolist()
    return {"figures": figures, "pictures": pictures}


MEASURES: dict[str, Callable[[Subject], Record]] = {
    "exact": exact,
    "samples": samples,
    "isl": indirect,
}
