"""Results on standard output; progress and warnings on standard error. Users' text stays text."""

import json
import logging
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar
from rich.table import Table

from ptt_dist.storage import outputs

if TYPE_CHECKING:
    from ptt_dist.analysis.evaluation import Evaluation
    from ptt_dist.analysis.isl import Isl
    from ptt_dist.sampling.verdict import Audit
    from ptt_dist.training.loop import Progress

LINE_SECONDS = 10  # Between progress lines, off a terminal.


def printable(text: str) -> str:
    """Line by line, so that a name cannot steer the terminal."""
    return "\n".join(map(outputs.printable, text.split("\n")))


def say(message: str) -> None:
    # Looked up at each call: a live bar replaces sys.stderr to print above itself.
    sys.stderr.write(printable(message) + "\n")
    sys.stderr.flush()


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def show_log() -> None:
    logger = logging.getLogger("ptt_dist")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    width = None if sys.stdout.isatty() else 10_000  # A file gets whole lines.
    for column in table.columns:
        column.overflow = "fold"
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def with_error(value: float | None, error: float | None) -> str:
    if value is None or error is None:
        return "not estimated"
    places = 2 if error >= 0.02 else 3
    return f"{value:.{places}f} ± {max(error, 0.001):.{places}f}"


def print_evaluation(result: "Evaluation", isl: "Isl | None") -> None:
    lines = {
        "updates": f"{result.updates}" + ("" if result.finished else " (unfinished)"),
        "rungs": f"{result.rungs}",
        "log Z": with_error(result.log_z, result.log_z_error),
        "log-likelihood": with_error(result.log_likelihood, result.log_z_error)
        + f" ({result.verdict}; nats per row, on {result.rows:,} {result.evaluated_on} rows)",
    }
    if result.weights != "none":
        about = "about " * result.weights_approximate
        lines["weights"] = (
            f"{result.weights}; these rows are worth {about}{result.effective_rows:,.1f}"
        )
        lines["without weights"] = with_error(result.unweighted_log_likelihood, result.log_z_error)
    if isl:
        lines["ISL"] = with_error(isl.value, isl.error)
    if result.exact_log_z is not None:
        lines["exact log Z"] = f"{result.exact_log_z:.2f}"
        lines["exact log-likelihood"] = f"{result.exact_log_likelihood:.2f}"
    _print_judged(lines, result.verdict, result.reasons, result.remedy)


def _print_judged(
    lines: dict[str, str], verdict: str, reasons: list[str], remedy: str | None
) -> None:
    for name, text in {**lines, "verdict": verdict}.items():
        print(f"{name:<22}{text}")
    for sentence in filter(None, (*reasons, remedy)):
        print(
            textwrap.fill(printable(sentence), 96, initial_indent="  - ", subsequent_indent="    ")
        )


def print_audit(audit: "Audit") -> None:
    shares = audit.evidence["shares"]
    sets = {name: shares[name] for name in ("data", "chains", "drifted") if shares[name]}
    rows = (
        [str(k + 1), f"{share:.3f} ± {error:.3f}", *(f"{each[k]:.3f}" for each in sets.values())]
        for k, (share, error) in enumerate(
            zip(shares["model"], shares["model_errors"], strict=True)
        )
    )
    print_table(("cluster", "model", *sets), rows)
    lines = {"log Z by annealing": with_error(audit.log_z, audit.log_z_error)}
    _print_judged(lines, audit.verdict, audit.reasons, audit.remedy)


def _figures(progress: "Progress") -> str:
    parts = []
    if progress.acceptance is not None:
        rungs = f"rungs {progress.rungs}  " * bool(progress.rungs)
        parts.append(f"{rungs}acceptance {progress.acceptance:.2f}")
    if progress.log_likelihood is not None:
        parts.append(
            f"likelihood {with_error(progress.log_likelihood, progress.log_likelihood_error)}"
        )
    return "  ".join(parts + ["unreliable"] * progress.unreliable)


class _Lines:
    """Plain progress lines, for log files."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None
        self._said_at, self._said = 0.0, ""

    def __call__(self, progress: "Progress") -> None:
        now, left = time.monotonic(), progress.updates - progress.update
        if self._first and left and now - self._said_at < LINE_SECONDS:
            return
        began, start = self._first = self._first or (now, progress.update)
        line = f"update {progress.update}/{progress.updates}  "
        if progress.update > start:
            seconds = left * (now - began) / (progress.update - start)
            line += f"{timedelta(seconds=round(seconds))} left  "
        line = (line + _figures(progress)).rstrip()
        if line != self._said:
            say(line)
        self._said_at, self._said = now, line


@contextmanager
def progress_display() -> Iterator[Callable[["Progress"], None]]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    columns = (
        BarColumn(None),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    bar = Bar(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False)

    def show(progress: "Progress") -> None:
        if not bar.task_ids:
            bar.add_task("", total=progress.updates, completed=progress.update)
            bar.start()
        task, figures = bar.task_ids[0], _figures(progress)
        bar.update(task, total=progress.updates, completed=progress.update, description=figures)

    try:
        yield show
    finally:
        if bar.task_ids:
            bar.stop()
