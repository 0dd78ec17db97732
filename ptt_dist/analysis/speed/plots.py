"""One figure for each scan of a study."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ptt_dist.analysis.speed.cost import PARTS
from ptt_dist.analysis.speed.results import Row
from ptt_dist.analysis.speed.study import SIZE_SCANS
from ptt_dist.analysis.style import encode, styled

TITLES = {
    "strong": "Strong scaling: the same work on more ranks",
    "weak": "Weak scaling: the same work for each rank",
    "layouts": "Layouts",
    "length": "Sequence length",
    "hidden": "Hidden units",
    "chains": "Chains, with the batch in proportion",
}
PANELS: dict[str, Callable[[Row], float | None]] = {
    "Updates per second": lambda row: row.updates_per_second,
    "Efficiency": lambda row: row.efficiency,
    "Memory per rank (MB)": lambda row: (row.device_memory_per_rank or row.memory_per_rank) / 1e6,
    "Sent by a rank per update (MB)": lambda row: row.bytes_sent / 1e6,
}
# Paul Tol's muted colours, which stay apart for colour-blind readers.
_COLOURS = "#332288 #88ccee #44aa99 #117733 #999933 #ddcc77 #cc6677 #882255 #bbbbbb".split()  # noqa: SIM905


def _ranks(count: int) -> str:
    return f"{count} rank{'s' * (count > 1)}"


def _label(row: Row) -> str:
    label = row.layout if row.scan == "layouts" else _ranks(row.ranks)
    if row.scan in SIZE_SCANS:
        label = f"{getattr(row, SIZE_SCANS[row.scan]):,}\n{label}"
    return label + "*" * bool(row.oversubscribed) + "\nprojected" * (row.kind == "projected")


def _curves(axes: Axes, rows: Sequence[Row], value: Callable[[Row], float | None]) -> None:
    varied = SIZE_SCANS.get(rows[0].scan, "ranks")
    rows = [row for row in rows if value(row) is not None]

    def draw(some: Sequence[Row], label: str, **style: str) -> None:
        if some:
            places = [getattr(row, varied) for row in some]
            axes.plot(places, np.array([value(row) for row in some]), "o-", label=label, **style)  # type: ignore[arg-type]

    measured = [row for row in rows if row.kind == "measured"]
    if varied == "ranks":
        draw(measured, "measured")
        projected = [row for row in rows if row.kind == "projected"]
        draw(projected, "projected by the cost model", color="C1", markerfacecolor="white")
        for line in axes.lines[bool(measured) :]:
            line.set_linestyle("--")
    else:
        for ranks in sorted({row.ranks for row in rows}):
            draw([row for row in rows if row.ranks == ranks], _ranks(ranks))
    if crowded := [row for row in rows if row.oversubscribed]:
        places, values = [getattr(r, varied) for r in crowded], np.array(list(map(value, crowded)))
        axes.plot(places, values, "kx", markersize=11, label="more threads than cores")
    ticks = sorted({getattr(row, varied) for row in rows})
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("hidden units" if varied == "hidden" else varied)


def _time_split(axes: Axes, rows: Sequence[Row]) -> None:
    places, bottom = np.arange(len(rows)), np.zeros(len(rows))
    for part, colour in zip(PARTS, _COLOURS, strict=True):
        shares = np.array([100 * row.seconds[part] * row.updates_per_second for row in rows])
        bars = axes.bar(places, shares, bottom=bottom, color=colour, label=part, edgecolor="white")
        bottom += shares
        for bar, row in zip(bars, rows, strict=True):
            bar.set_hatch("//" if row.kind == "projected" else "")
    for place, row in enumerate(rows):
        milliseconds = float(f"{1000 / row.updates_per_second:.3g}")
        axes.text(place, 101, f"{milliseconds:,g} ms", ha="center", va="bottom", fontsize="small")
    axes.set_xticks(places, list(map(_label, rows)), fontsize="small")
    axes.set(ylim=(0, 110), title="Rank 0's time per update (%)")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), reverse=True)


def _scan(rows: Sequence[Row], caption: str) -> Figure:
    figure = Figure(figsize=(11, 6.4), layout="constrained")
    halves = figure.add_gridspec(2)
    top, bottom = (figure.add_subfigure(half) for half in (halves[0], halves[1]))
    for axes, (title, value) in zip(top.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        if rows[0].scan == "layouts":
            axes.bar(list(map(_label, rows)), [value(row) or 0 for row in rows])
            axes.tick_params("x", labelrotation=90 * (len(rows) > 5))
        else:
            _curves(axes, rows, value)
        axes.set_title(title)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.yaxis.set_major_locator(MaxNLocator(6))
    if top.axes[0].lines:
        top.axes[0].legend()
    _time_split(bottom.subplots(), rows)
    if any(row.oversubscribed for row in rows):
        caption += "\n* more threads than cores: this shows crowding, not scaling"
    figure.suptitle(f"{TITLES[rows[0].scan]}\n{caption}")
    return figure


def plot_scan(rows: Sequence[Row], caption: str) -> bytes:
    """A PNG of the rows of one scan."""
    with styled():
        return encode(_scan(rows, caption), "png")
