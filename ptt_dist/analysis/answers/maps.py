"""The heat map of a mutational scan, and the contact map."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from ptt_dist.analysis.answers.mutations import Scan
from ptt_dist.analysis.style import INK, VERMILION, encode, shortened, styled
from ptt_dist.data.names import Names
from ptt_dist.storage.files import new_file

STRIP_COLUMNS, MOST_STRIPS = 100, 12
MAP_CELLS = 600  # Along a side. A larger map shows the best score of each cell.
NEIGHBOURS = 5  # Pairs closer than this along the chain touch in any fold.
_BY_CHEMISTRY = "GAVLIMFYWPCSTNQHKRDE"


def save(draw: Callable[[], Figure], path: Path, force: bool) -> None:
    with styled():
        content = encode(draw(), path.suffix[1:].lower())
    with new_file(path, force) as stream:
        stream.write(content)


def heat_map(scan: Scan) -> Figure:
    letters = _BY_CHEMISTRY if sorted(scan.letters) == sorted(_BY_CHEMISTRY) else scan.letters
    effects, count = scan.effects[:, [scan.letters.index(c) for c in letters]], len(scan.columns)
    strips = min(MOST_STRIPS, -(-count // STRIP_COLUMNS))
    across, numbered = -(-count // strips), scan.labels[0].isdecimal()
    height = max(0.45, 0.115 * len(letters)) + (0.4 if numbered else 1.0)
    figure = Figure((min(11, 3.5 + 0.1 * across), strips * height + 1.1), layout="constrained")
    low, high = np.quantile(effects, (0.01, 1))
    scale = TwoSlopeNorm(0, min(low, -1e-3), max(high, -low / 3, 1e-3))
    for strip, axes in enumerate(figure.subplots(strips, squeeze=False)[:, 0]):
        part = slice(strip * across, (strip + 1) * across)
        image = axes.imshow(
            effects[part].T, cmap="RdBu", norm=scale, aspect="auto", interpolation="nearest"
        )
        own, labels = [letters.index(c) for c in scan.original[part]], scan.labels[part]
        if across <= 2 * STRIP_COLUMNS:
            axes.plot(own, ".", color=INK, ms=3)
        ticks = range(0, len(labels), -(-across // 20))
        axes.set_xticks(ticks, [shortened(labels[t]) for t in ticks], fontsize=7)
        axes.tick_params("x", labelrotation=0 if numbered else 90)
        axes.set_yticks(range(len(letters)), letters, fontsize=7)
        axes.set(xlim=(-0.5, across - 0.5), ylabel="to")
    axes.set_xlabel("position (a dot marks the original)")
    label = "Δ log-likelihood (nats)"
    bar = figure.colorbar(image, ax=figure.axes, shrink=max(0.4, 1 / strips), label=label)
    bar.ax.set_yscale("linear")
    figure.suptitle(f"Single substitutions of {shortened(scan.query.name, 40)}")
    return figure


def _name_sites(axis: Axis, names: Names) -> None:
    def name(place: float, _: int) -> str:
        return shortened(names[int(place) - 1]) if 1 <= place <= len(names) else ""

    axis.set_major_formatter(FuncFormatter(name))


def contact_map(pairs: NDArray[Any], sites: int, names: Names | None) -> Figure:
    """Scores above the diagonal, and below it the best distant pairs, one for each site."""
    step = -(-sites // MAP_CELLS)
    cells = np.full((-(-sites // step),) * 2, np.nan)
    np.fmax.at(cells, ((pairs["i"] - 1) // step, (pairs["j"] - 1) // step), pairs["score"])
    best = pairs[np.flatnonzero(pairs["j"] - pairs["i"] >= NEIGHBOURS)[:sites]]
    ranked = (best if len(best) else pairs)["score"]
    top = max(ranked[len(ranked) // 10], 1e-12) if len(ranked) else 1
    figure = Figure((7.2, 6.4), layout="constrained")
    axes, edge = figure.subplots(), len(cells) * step + 0.5
    image = axes.imshow(
        cells, colormaps["Blues"].with_extremes(bad="white"), vmin=0, vmax=top,
        extent=(0.5, edge, edge, 0.5), interpolation="nearest",
    )  # fmt: skip
    label = f"the best {len(best):,} pairs that are {NEIGHBOURS} or more columns apart"
    size = np.clip(320 / sites, 1.5, 8)
    axes.plot(best["i"], best["j"], "o", color=VERMILION, ms=size, mew=0, label=label)
    limits = 0.5, sites + 0.5
    axes.plot(limits, limits, color=INK, lw=0.5)
    axes.set(xlim=limits, ylim=limits[::-1], xlabel="column", ylabel="column")
    axes.spines[:].set_visible(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
        if names is not None:
            _name_sites(axis, names)
            axis.set_label_text("site")
    axes.tick_params("x", labelrotation=0 if names is None else 90)
    figure.colorbar(image, shrink=0.7, extend="max", label="coupling score")
    figure.legend(loc="outside upper center", markerscale=6 / size)
    return figure
