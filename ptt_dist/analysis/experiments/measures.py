"""What an experiment measures of each trained model. The results are plain JSON."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ptt_dist.analysis import isl
from ptt_dist.analysis.drawing import draw_samples
from ptt_dist.analysis.evaluation import evaluate_saved
from ptt_dist.analysis.experiments.ascent import Ascent, ascend
from ptt_dist.analysis.experiments.description import Budget, Method
from ptt_dist.analysis.grid import Task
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

Rows = NDArray[np.uint8]
POINTS, PICTURES = 1500, 16  # Kept for the figures.
SAMPLERS = {"pt": "tempered", "gibbs-random": "Gibbs from noise", "gibbs-data": "Gibbs from test"}


@dataclass(frozen=True)
class Subject:
    team: Team
    task: Task
    saved: SavedModel
    method: Method
    budget: Budget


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


def _model_samples(team: Team, saved: SavedModel, count: int, holds: bool) -> tuple[Rows, str]:
    """In equilibrium if a ladder `holds`, and the name of the sampler."""
    drawn, sampler = None, "ladder"
    if holds:
        with suppress(Unsound):
            drawn = draw_samples(team, saved, Request(count), None, False)
    if drawn is None:
        sampler = "gibbs-data"
        drawn = draw_samples(team, saved, Request(count, method=sampler), None, False)
    elif drawn.verdict != saved.verdict:
        sampler = "ladder that misses mass"
    assert drawn.rows is not None
    return drawn.rows, sampler


def _curve(history: History, ascent: Ascent | None) -> list[tuple[float, float]]:
    """The held-out likelihood by the seconds of training, of snapshots or else as PTT saw it."""
    if ascent:
        updates, seconds = ([s[name] for s in history.scores] for name in ("update", "seconds"))
        times = np.interp(ascent.updates, updates, seconds).tolist()
        return list(zip(times, ascent.likelihoods, strict=True))
    # The last comes after the final estimate and the audit.
    scores = [s for s in history.curve[:-1] if s["test_log_likelihood"] is not None]
    return [(s["seconds"], s["test_log_likelihood"]) for s in scores[:: 1 + len(scores) // 300]]


def peak(curve: list[tuple[float, float]], last: float | None) -> float | None:
    """The height of a noisy curve's top, by running medians: its highest point would flatter."""
    if not curve:
        return last
    windows = sliding_window_view([height for _, height in curve], 1 + 2 * (len(curve) // 40))
    top = float(np.median(windows, axis=1).max())
    return top if last is None else max(top, last)


def samples(subject: Subject) -> Record:
    """The last model's held-out likelihood and verdict, and its samples' shares and moments."""
    team, saved, count = subject.team, subject.saved, subject.method.samples
    history, data, ascent = History.of(saved.folder.metrics()), saved.rows.train.sample, None
    if saved.score.log_z is None:
        ascent = ascend(team, saved, count, subject.budget.ladder_rows)
    evaluation = evaluate_saved(team, saved, None, "auto")
    rows, sampler = ascent.samples if ascent else None, "ladder"
    if rows is None:
        rows, sampler = _model_samples(team, saved, count, evaluation.log_z is not None)
    rng, clusters = np.random.default_rng(0), find_clusters(data, saved.alphabet)
    units = paired_units(data, saved.alphabet, rng)
    theirs, ours = (moments(each, saved.alphabet, units) for each in (data, rows))
    pairs = {
        "means": (theirs.means, ours.means),
        "covariances": (theirs.covariances, ours.covariances),
    }
    curve = _curve(history, ascent)
    figures = {
        "log-likelihood": evaluation.log_likelihood,
        "±": evaluation.log_z_error,
        "verdict": evaluation.verdict,
        "sampler": sampler,
        "share error": share_error(clusters, data, rows),
        **{f"r of {name}": _correlation(*pair) for name, pair in pairs.items()},
        "peak on the way": peak(curve, evaluation.log_likelihood),
    }
    return {
        "figures": figures,
        "reasons": evaluation.reasons,
        "curve": curve,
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
    assert subject.method.images
    images, pictures = isl.read_images(subject.saved, subject.method.images), {}
    figures: Record = {}
    for method, name in SAMPLERS.items():
        request = Request(subject.method.samples, method=method, sweeps=subject.budget.isl_sweeps)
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
