"""An experiment's figures, by what it measures. Pictures of samples are of the first seed."""

import math
from collections.abc import Callable, Iterator
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ptt_dist.analysis.experiments.summary import Results
from ptt_dist.analysis.report.figures import mosaic
from ptt_dist.analysis.style import BLUE, GREY, INK, PALETTE

Named = Iterator[tuple[str, Figure]]


def _grid(
    down: int, across: int, width: float, height: float, share: bool = False
) -> tuple[Figure, list[list[Axes]]]:
    figure = Figure((across * width, down * height), layout="constrained")
    shared = {"sharex": "row", "sharey": "row"} if share else {}
    return figure, figure.subplots(down, across, squeeze=False, **shared).tolist()  # type: ignore[call-overload]


def _styles() -> Iterator[dict[str, str]]:
    return cycle(
        {"color": colour, "linestyle": line} for line in ("-", "--", ":") for colour in PALETTE
    )


def _plain_ticks(logarithmic: Axis) -> None:
    """Its own labels are mathematics, which the style does not parse."""
    logarithmic.set_major_locator(LogLocator(subs=(1, 3)))
    logarithmic.set_major_formatter("{x:g}")
    logarithmic.set_minor_formatter(NullFormatter())


def exact(results: Results) -> Named:
    most = max(map(len, results.values()))
    figure, (ends, along) = _grid(2, len(results), 5, max(3.2, 0.24 * most))
    for (family, variants), dots, curves in zip(results.items(), ends, along, strict=True):
        for place, ((variant, seeds), style) in enumerate(
            zip(variants.items(), _styles(), strict=False)
        ):
            gaps = [seed["curve"][-1][1] for seed in seeds]
            dots.plot(gaps, [place] * len(gaps), "o", color=style["color"], alpha=0.6)
            middle = seeds[np.argsort(gaps)[len(gaps) // 2]]
            curves.plot(*zip(*middle["curve"], strict=True), label=variant or "all", **style)  # type: ignore[arg-type]
        dots.set_yticks(range(len(variants)), list(variants))
        dots.invert_yaxis()
        dots.set(title=family, xscale="log", xlabel="nats under the generating distribution")
        curves.set(yscale="log", xlabel="updates", ylabel="nats under it, median seed")
        _plain_ticks(dots.xaxis)
        _plain_ticks(curves.yaxis)
    along[-1].legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    yield "likelihood", figure


def _likelihood(results: Results) -> Figure:
    figure, (panels,) = _grid(1, len(results), 7.5, 4)
    for (family, variants), axes in zip(results.items(), panels, strict=True):
        ends = []
        for (variant, seeds), style in zip(variants.items(), _styles(), strict=False):
            first = seeds[0]
            value, verdict = (first["figures"][key] for key in ("log-likelihood", "verdict"))
            points = [*first["curve"], (first["run"]["seconds"], value)]
            if curve := [point for point in points if point[1] is not None]:
                axes.plot(*zip(*curve, strict=True), linewidth=1, **style)  # type: ignore[arg-type]
            notes = [verdict if value is not None else "no ladder holds", first["run"]["ending"]]
            label = f"{variant} ({', '.join(note for note in notes if note != 'finished')})"
            marker = "o" if verdict == "consistent" else "X"
            axes.plot(
                first["run"]["seconds"],
                math.nan if value is None else value,
                marker,
                color=style["color"],
                label=label,
            )
            ends += [value] * (value is not None)
        if ends:  # The first updates are far below, and would flatten all differences.
            reach = max(max(ends) - min(ends), 0.05 * abs(max(ends)))
            axes.set_ylim(min(ends) - reach / 2, max(ends) + reach / 8)
        axes.set(title=family, xlabel="seconds of training", ylabel="held-out log-likelihood")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def samples(results: Results) -> Named:
    yield "likelihood", _likelihood(results)
    for number, variants in enumerate(results.values(), 1):
        figure, rows = _grid(3, len(variants), 2.3, 2.3, share=True)
        for (variant, (first, *_)), clouds, *scatters in zip(variants.items(), *rows, strict=True):
            for points, colour in zip(first["points"], (GREY, BLUE), strict=True):
                clouds.plot(*np.array(points).T[:2], ".", markersize=1.5, color=colour, alpha=0.5)
            clouds.set(title=variant, xlabel="component 1")
            for axes, name in zip(scatters, ("means", "covariances"), strict=True):
                axes.plot(*first[name], ".", markersize=1.5, color=BLUE)
                axes.axline((0, 0), slope=1, color=INK, linewidth=0.5)
                axes.set(xlabel=f"{name} of the data")
        for row, label in zip(
            rows, ("component 2; data in grey", "of the samples", "of the samples"), strict=True
        ):
            row[0].set_ylabel(label)
        yield "samples" + f"-{number}" * (len(results) > 1), figure


def isl(results: Results) -> Named:
    for number, variants in enumerate(results.values(), 1):
        samplers = next(iter(variants.values()))[0]["pictures"]
        figure, rows = _grid(len(variants), len(samplers), 3.6, 1.2)
        for (variant, (first, *_)), row in zip(variants.items(), rows, strict=True):
            for (sampler, pictures), axes in zip(first["pictures"].items(), row, strict=True):
                side = math.isqrt(sites := len(pictures[0]))
                shape = (side, side) if side**2 == sites else (1, sites)
                axes.imshow(mosaic(np.array(pictures), shape, 8), "gray", vmin=0, vmax=255)
                axes.set_title(f"{variant}, {sampler}: {first['figures'][sampler]:.0f}")
                axes.set_axis_off()
        yield "samples" + f"-{number}" * (len(results) > 1), figure


FIGURES: dict[str, Callable[[Results], Named]] = {"exact": exact, "samples": samples, "isl": isl}
