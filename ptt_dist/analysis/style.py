"""What all figures share: colours, the style, and encoding."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import style
from matplotlib.figure import Figure

from ptt_dist.storage.outputs import printable

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, GREY, INK = "#E69F00", "#56B4E9", "#A0A0A0", "#222222"
PALETTE = BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY
DPI = 130
_STYLE = {
    "text.parse_math": False,  # A `$` in a user's name is a dollar.
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
}


@contextmanager
def styled() -> Iterator[None]:
    """Around the making and the encoding of figures, whatever the user's own style."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page has the names in full.
        yield


def encode(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    undated = {"CreationDate": None} if kind == "pdf" else {"Software": None}
    figure.savefig(stream, format=kind, dpi=DPI if kind == "png" else 300, metadata=undated)
    return stream.getvalue()


def shortened(name: str, most: int = 24) -> str:
    """A user's name for a label, with its middle left out if it is long."""
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"
