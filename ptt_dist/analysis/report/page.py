"""Sets the facts and the figures on one page. The template escapes every value."""

import base64
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from ptt_dist.analysis.report.gathering import DataFacts


def _with_error(value: float | None, error: float | None) -> str:
    if value is None or error is None:
        return "not estimated"
    places = 2 if error >= 0.02 else 3
    return f"{value:.{places}f} ± {max(error, 0.001):.{places}f}"


def render(data_sets: list[DataFacts], images: list[dict[str, bytes]]) -> str:
    """`images` has, for each data set, its PNG figures by name."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "with_error": _with_error,
        "commas": "{:,}".format,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    template = files("ptt_dist.analysis.report").joinpath("page.html").read_text("utf-8")
    runs = sorted((run for data in data_sets for run in data.runs), key=lambda run: run.number)
    sections = list(zip(data_sets, images, strict=True))
    return environment.from_string(template).render(runs=runs, sections=sections)
