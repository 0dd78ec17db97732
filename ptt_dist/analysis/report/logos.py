"""Sequence logos of hidden units' weights. One collection of glyphs each keeps them quick."""

from functools import cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from ptt_dist.analysis import style
from ptt_dist.analysis.report.gathering import DataFacts, Unit
from ptt_dist.data.alphabet import PROTEIN, Alphabet

_AMINO_ACIDS = {
    "KRH": style.BLUE,
    "DE": style.VERMILION,
    "STNQ": style.GREEN,
    "FWY": style.PURPLE,
    "C": style.ORANGE,
    "GP": style.SKY,
    "AVLIM": style.INK,
}
_BASES = {"A": style.GREEN, "C": style.BLUE, "G": style.ORANGE, "TU": style.VERMILION}
_LEAST_HEIGHT = 0.004  # Of a logo's own height: under half a pixel.
_WIDTH, _STRIP, _HEADING = 9, 1.45, 0.35  # Inches.


def _colour(letter: str, alphabet: Alphabet) -> str:
    if letter == "-":
        return style.GREY
    groups = _AMINO_ACIDS if alphabet == PROTEIN else _BASES
    other = style.PALETTE[alphabet.letters.index(letter) % len(style.PALETTE)]
    return next((colour for group, colour in groups.items() if letter in group), other)


@cache
def _glyph(letter: str) -> Path:
    """The outline, from 0 to 1 in height and centred on 0. A narrow letter stays narrow."""
    font = FontProperties(family="DejaVu Sans", weight="bold")
    path = TextPath((0, 0), "□" if letter == "-" else letter, size=1, prop=font)
    box = path.get_extents()
    origin, size = (box.x0 + box.width / 2, box.y0), (max(box.width, 0.55) / 0.92, box.height)
    return Path((np.asarray(path.vertices) - origin) / size, path.codes)


def _logo(axes: Axes, unit: Unit, alphabet: Alphabet) -> None:
    order = np.argsort(unit.columns)
    weights = unit.weights[order]
    reach = max(float(weights.clip(min=0).sum(1).max()), 1e-6)  # Zero-sum, so the same below.
    paths, colours = [], []
    for place, column in enumerate(weights):
        above = below = 0.0
        for state in np.argsort(abs(column)):  # The tallest letters end up outermost.
            height, letter = abs(float(column[state])), alphabet.letters[state]
            if column[state] > 0:
                base, above = above, above + height
            else:
                base = below = below - height
            if height > _LEAST_HEIGHT * 2 * reach:
                glyph = _glyph(letter)
                vertices = np.asarray(glyph.vertices) * (1, 0.97 * height) + (place, base)
                paths.append(Path(vertices, glyph.codes))
                colours.append(_colour(letter, alphabet))
    axes.add_collection(PathCollection(paths, facecolors=colours, linewidths=0), autolim=False)
    axes.axhline(0, color=style.INK, lw=0.5)
    axes.set(xlim=(-0.6, len(weights) - 0.4), ylim=(-1.03 * reach, 1.03 * reach), xticks=[])
    for place, column in enumerate(unit.columns[order]):  # Plain text costs a fraction of ticks.
        axes.text(
            place, -1.08 * reach, str(column + 1), size=6, ha="center", va="top",
            rotation=90 if column >= 999 else 0,
        )  # fmt: skip
    axes.tick_params(labelsize=7)
    axes.set_ylabel(unit.name)


def logos(data: DataFacts) -> Figure | None:
    if data.alphabet.is_binary:
        return None
    # Several runs share the room of one, so that the picture stays of a size that can be shown.
    shown = [(run, run.units[: max(2, 32 // len(data.runs))]) for run in data.runs]
    height = sum(_HEADING + _STRIP * len(units) for _, units in shown)
    figure, top = Figure((_WIDTH, height)), height
    for run, units in shown:
        title = f"Run {run.label}: weights, by alignment column"
        figure.text(0.5, (top - 0.1) / height, title, ha="center", va="top", size=10)
        top -= _HEADING
        for unit in units:
            top -= _STRIP
            place = 0.07, (top + 0.28) / height, 0.92, (_STRIP - 0.3) / height
            _logo(figure.add_axes(place), unit, data.alphabet)
    return figure
