"""The figures of one data set's runs. Each function gives None where it has nothing to show."""

from collections.abc import Callable

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ptt_dist.analysis.report.gathering import DataFacts, Floats, RunFacts
from ptt_dist.analysis.report.logos import logos
from ptt_dist.analysis.report.statistics import Rows
from ptt_dist.analysis.style import BLUE, GREEN, GREY, INK, ORANGE, PALETTE, SKY, VERMILION
from ptt_dist.sampling.equilibrium import MIN_ACCEPTANCE
from ptt_dist.storage.records import Record

AUDIT_MARKS = {
    "consistent": ("o", GREEN),
    "inconclusive": ("s", ORANGE),
    "unreliable": ("X", VERMILION),
}


def _panels(count: int, across: int, width: float, height: float) -> tuple[Figure, list[SubFigure]]:
    across = min(count, across)
    down = -(-count // across)
    figure = Figure((across * width, down * height), layout="constrained")
    return figure, list(figure.subfigures(down, across, squeeze=False).flat)[:count]


def _colour(data: DataFacts, run: RunFacts) -> str:
    return PALETTE[data.runs.index(run) % len(PALETTE)]


def _title(run: RunFacts) -> str:
    return f"Run {run.label} ({run.evaluation.verdict})"


def _column(lines: list[Record], key: str) -> Floats:
    return np.array([line[key] for line in lines], float)  # None becomes NaN, which is not drawn.


def _likelihood_of(axes: Axes, run: RunFacts, colour: str, clock: str, late: bool) -> None:
    curve, result = run.history.curve, run.evaluation
    held_out = result.log_likelihood if result.evaluated_on == "held-out" else None
    curve = curve[len(curve) // 2 :] if late else curve
    for key, dashes, last in (
        ("train_log_likelihood", "--", run.train_log_likelihood),
        ("test_log_likelihood", "-", held_out),
    ):
        if curve:
            x, y, band = _column(curve, clock), _column(curve, key), _column(curve, "log_z_error")
            axes.plot(x, y, dashes, color=colour, lw=1.2, marker="o", ms=3, markevery=[-1])
            axes.fill_between(x, y - 2 * band, y + 2 * band, color=colour, alpha=0.2, lw=0)
            if not late and (undone := run.history.undone):
                axes.plot(_column(undone, clock), _column(undone, key), "x", color=colour, ms=3)
        elif last is not None:
            margin = 2 * (result.log_z_error or 0)
            axes.axhline(last, ls=dashes, color=colour, lw=1.2)
            axes.axhspan(last - margin, last + margin, color=colour, alpha=0.2, lw=0)


def likelihood(data: DataFacts) -> Figure | None:
    if not any(run.history.curve for run in data.runs):
        return None
    figure = Figure((9, 5.6 + 0.06 * len(data.runs)), layout="constrained")
    for late, row in enumerate(figure.subplots(2, 2, sharey="row")):
        for axes, clock in zip(row, ("update", "seconds"), strict=True):
            for run in data.runs:
                _likelihood_of(axes, run, _colour(data, run), clock, bool(late))
            axes.set_title("Second half" if late else "Whole run")
            axes.set_xlabel("updates" if clock == "update" else "wall-clock time (s)")
        row[0].set_ylabel("log-likelihood (nats per row)")
    keys = [
        Line2D([], [], color=_colour(data, run), lw=5, label=_title(run))
        for run in data.runs
        if run.history.curve or run.train_log_likelihood is not None
    ]
    keys.append(Line2D([], [], color=INK, ls="--", label="training rows"))
    if data.test:
        keys.append(Line2D([], [], color=INK, label="held-out rows"))
    if any(run.history.undone for run in data.runs):
        keys.append(Line2D([], [], color=INK, ls="", marker="x", label="undone by a rewind"))
    figure.legend(handles=keys, loc="outside upper center", ncols=3)
    return figure


def moments(data: DataFacts) -> Figure | None:
    sets = [(_title(r), "samples", r.drawn.moments, _colour(data, r)) for r in data.runs if r.drawn]
    if not sets:
        return None
    if data.test:
        sets.insert(0, ("Held-out rows (the floor)", "held-out rows", data.test, INK))
    figure, panels = _panels(len(sets), 3, 3.5, 6.2)
    for panel, (title, what, own, colour) in zip(panels, sets, strict=True):
        panel.suptitle(title, fontsize=9)
        for axes, kind in zip(panel.subplots(2), ("means", "covariances"), strict=True):
            x, y = getattr(data.train, kind), getattr(own, kind)
            if not len(x):
                axes.set_title("One site has no covariances")
                axes.set_axis_off()
                continue
            every = np.concatenate([x, *(getattr(other, kind) for _, _, other, _ in sets)])
            margin = max(0.05 * np.ptp(every), 1e-3)
            limits = every.min() - margin, every.max() + margin
            size, alpha = (4, 0.35) if len(x) > 300 else (12, 0.8)
            axes.scatter(x, y, s=size, color=colour, alpha=alpha, lw=0, rasterized=True)
            axes.plot(limits, limits, color=GREY, lw=0.8)
            axes.set(xlim=limits, ylim=limits, xlabel=f"{kind}, training rows")
            axes.set_ylabel(f"{kind}, {own.rows:,} {what}")
            error = np.sqrt(np.square(x - y).mean())
            axes.text(0.04, 0.94, f"rms error {error:.2g}", transform=axes.transAxes)
    return figure


def _scatter_with_margins(panel: SubFigure, clouds: list[Floats], first: int, colour: str) -> None:
    """Components `first` and the next, of the data and then the samples."""
    grid = panel.add_gridspec(2, 2, width_ratios=(5, 1), height_ratios=(1, 5))
    axes = panel.add_subplot(grid[1, 0])
    margins = panel.add_subplot(grid[0, 0], sharex=axes), panel.add_subplot(grid[1, 1], sharey=axes)
    planes = [cloud[:, first : first + 2] for cloud in clouds]
    planes = [np.pad(plane, ((0, 0), (0, 2 - plane.shape[1]))) for plane in planes]
    for plane, shade, size, name in zip(
        planes, (GREY, colour), (9, 3), ("training rows", "samples"), strict=True
    ):
        size *= 1 if len(plane) > 300 else 3
        x, y = plane.T
        axes.scatter(x, y, s=size, color=shade, alpha=0.6, lw=0, rasterized=True, label=name)
    for axis, margin in enumerate(margins):
        edges = np.histogram_bin_edges(np.concatenate(planes)[:, axis].astype(float), 40)
        for plane, shade in zip(planes, (GREY, colour), strict=True):
            margin.stairs(
                np.histogram(plane[:, axis], edges)[0] / len(plane), edges, color=shade, lw=1.2,
                fill=shade == GREY, orientation="horizontal" if axis else "vertical",
            )  # fmt: skip
        margin.set_axis_off()
    axes.set(xlabel=f"principal component {first + 1}", ylabel=f"principal component {first + 2}")
    if not first:
        axes.legend(markerscale=2, handletextpad=0.1)


def components(data: DataFacts) -> Figure | None:
    sampled = [(run, run.drawn) for run in data.runs if run.drawn]
    if not (sampled and data.points.shape[1]):
        return None
    firsts = (0, 2) if data.points.shape[1] >= 4 else (0,)
    figure, panels = _panels(len(sampled), 2 // len(firsts), 4.4 * len(firsts), 4.3)
    for panel, (run, drawn) in zip(panels, sampled, strict=True):
        panel.suptitle(_title(run))
        for part, first in zip(
            panel.subfigures(1, len(firsts), squeeze=False)[0], firsts, strict=True
        ):
            _scatter_with_margins(part, [data.points, drawn.points], first, _colour(data, run))
    return figure


def shares(data: DataFacts) -> Figure | None:
    count = len(data.shares)
    if count == 1:
        return None
    figure, panels = _panels(len(data.runs), 1, 9, 2.9)
    for panel, run in zip(panels, data.runs, strict=True):
        bars: list[tuple[str, Floats, Floats | None, str]] = [("data", data.shares, None, GREY)]
        if run.chain_shares is not None:
            bars.append(("training chains", run.chain_shares, None, SKY))
        if (audited := run.audited_shares) and len(audited.model) == count:
            errors = 2 * np.array(audited.model_errors)
            bars.append(("model, by annealing", np.array(audited.model), errors, ORANGE))
        if drawn := run.drawn:
            variances = drawn.shares * (1 - drawn.shares) / (drawn.effective_count or drawn.count)
            bars.append(("samples", drawn.shares, 2 * np.sqrt(variances), BLUE))
        axes, width = panel.subplots(), 0.8 / len(bars)
        for place, (name, heights, error, colour) in enumerate(bars):
            x = np.arange(1, count + 1) + (place - (len(bars) - 1) / 2) * width
            axes.bar(x, heights, width, yerr=error, color=colour, label=name, error_kw={"lw": 1})
        axes.set(xticks=range(1, count + 1), xlabel="cluster of the training rows", ylabel="share")
        axes.set(title=_title(run), ylim=(0, None))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def ladder(data: DataFacts) -> Figure | None:
    runs = [r for r in data.runs if r.method == "ptt" and (r.history.scores or r.history.rewinds)]
    if not runs:
        return None
    figure, panels = _panels(len(runs), 1, 9, 2.9)
    for panel, run in zip(panels, runs, strict=True):
        axes, past = panel.subplots(), run.history
        updates, rates = _column(past.scores, "update"), _column(past.scores, "acceptance")
        axes.plot(updates, rates, ".-", color=BLUE, lw=1, ms=2, label="top link")
        if past.rungs:
            frozen, rates = _column(past.rungs, "frozen_at"), _column(past.rungs, "acceptance")
            axes.vlines(frozen, 0, 1, color=GREY, lw=0.5, zorder=0)
            axes.plot(frozen, rates, "D", color=INK, ms=3, label="frozen rung's link")
        axes.axhline(MIN_ACCEPTANCE, color=INK, ls=":", lw=0.8, label="least allowed")
        for index, rewind in enumerate(past.rewinds):
            span, name = (rewind["update"], rewind["from_update"]), None if index else "rewind"
            axes.axvspan(*span, color=VERMILION, alpha=0.2, label=name)
        for verdict, (mark, colour) in AUDIT_MARKS.items():
            if at := [audit["update"] for audit in past.audits if audit["verdict"] == verdict]:
                axes.plot(at, [1.05] * len(at), mark, color=colour, label=f"audit: {verdict}")
        axes.set(title=_title(run), xlabel="updates", ylabel="swap acceptance", ylim=(0, 1.1))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def replicas(data: DataFacts) -> Figure | None:
    travels = [(run, run.travel) for run in data.runs if run.travel]
    if not travels:
        return None
    figure, panels = _panels(len(travels), 1, 9, 2.9)
    for panel, (run, travel) in zip(panels, travels, strict=True):
        paths, links = panel.subplots(1, 2, sharey=True, width_ratios=(5, 1))
        for index, path in enumerate(travel.paths):  # Shifted, so that none hides another.
            paths.plot(path + 0.06 * (index - 1), color=PALETTE[index], lw=1)
        paths.set(title=_title(run), xlabel="swap rounds", ylabel="rung")
        paths.yaxis.set_major_locator(MaxNLocator(integer=True))
        links.barh(np.arange(len(travel.acceptances)) + 0.5, travel.acceptances, color=GREY)
        links.axvline(MIN_ACCEPTANCE, color=INK, ls=":", lw=0.8)
        links.set(xlim=(0, 1), xlabel="swap acceptance")
    return figure


def neighbours(data: DataFacts) -> Figure | None:
    found = [(run, run.drawn.neighbours) for run in data.runs if run.drawn]
    if not found:
        return None
    figure, panels = _panels(len(found), 1, 9, 2.9)
    real = "held-out to training rows" if data.test else "training to other training rows"
    for panel, (run, near) in zip(panels, found, strict=True):
        candidates = (
            (near.of_data, real, GREY, "-"),
            (near.to_train, "samples to training rows", BLUE, "-"),
            (near.to_test, "samples to held-out rows", VERMILION, "--"),
        )
        series = [(entry[0], *entry[1:]) for entry in candidates if entry[0] is not None]
        axes, most = panel.subplots(), max(int(values.max()) for values, *_ in series)
        step = 1 + most // 80
        edges = np.arange(0, most + step + 1, step) - 0.5
        for values, name, colour, dashes in series:
            heights, filled = np.histogram(values, edges)[0] / len(values), colour == GREY
            axes.stairs(heights, edges, color=colour, ls=dashes, lw=1.4, fill=filled, label=name)
        axes.set(title=_title(run), ylabel="share")
        axes.set_xlabel(f"sites that differ from the nearest of {near.reference_rows:,} rows")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def mosaic(rows: Rows | Floats, shape: tuple[int, int], across: int = 16) -> Floats:
    """Pictures side by side, with NaN between them."""
    down = -(-len(rows) // across)
    across = min(across, len(rows))
    tiles = np.full((down * across, shape[0] + 1, shape[1] + 1), np.nan)
    tiles[: len(rows), :-1, :-1] = rows.reshape(-1, *shape)
    return np.block([list(line) for line in np.split(tiles, down)])[:-1, :-1]


def pictures(data: DataFacts) -> Figure | None:
    if not data.image_shape:
        return None
    sheets: list[tuple[str, Rows | Floats, bool]] = [("Training rows", data.pictures, False)]
    for run in data.runs:
        if run.drawn:
            sheets.append((f"{_title(run)}: samples", run.drawn.pictures, False))
        if run.weights is not None:
            scaled = run.weights / np.abs(run.weights).max(1, keepdims=True).clip(min=1e-12)
            sheets.append((f"{_title(run)}: weights", scaled, True))
    height = min(3.0, 1.15 * data.image_shape[0] / data.image_shape[1]) + 0.4
    figure, panels = _panels(len(sheets), 1, 9, height)
    for panel, (title, rows, signed) in zip(panels, sheets, strict=True):
        colours = colormaps["RdBu_r" if signed else "gray"].with_extremes(bad=GREY)
        axes = panel.subplots()
        sheet = mosaic(rows, data.image_shape)
        axes.imshow(sheet, cmap=colours, vmin=-1 if signed else 0, vmax=1, interpolation="nearest")
        axes.set_title(title, loc="left")
        axes.set_anchor("W")
        axes.set_axis_off()
    return figure


FIGURES: dict[str, Callable[[DataFacts], Figure | None]] = {
    draw.__name__: draw
    for draw in (
        likelihood,
        moments,
        components,
        shares,
        ladder,
        replicas,
        neighbours,
        logos,
        pictures,
    )
}
