"""Writes an experiment's table and figures from the results that are there."""

from typing import Any

from ptt_dist.analysis.experiments import summary
from ptt_dist.analysis.experiments.conduct import Experiment
from ptt_dist.analysis.experiments.figures import FIGURES
from ptt_dist.analysis.experiments.measures import SAMPLERS
from ptt_dist.analysis.style import encode, styled
from ptt_dist.storage.files import new_file
from ptt_dist.storage.outputs import write_table


def write_up(experiment: Experiment) -> list[dict[str, Any]]:
    """They hold nothing that the results do not, so they are replaced. Returns the table."""
    results = summary.gather(experiment)
    table = summary.lines(results)
    if reference := experiment.reference():
        name = SAMPLERS["pt"]
        table.append(
            {"variant": "training images", name: reference.value, f"± ({name})": reference.error}
        )
    names = summary.headings(table)
    cells = (["" if line.get(name) is None else line[name] for name in names] for line in table)
    write_table(experiment.out / "table.tsv", names, cells, force=True)
    with styled():
        for name, figure in FIGURES[experiment.description.method.measure](results):
            with new_file(experiment.out / f"{name}.png", overwrite=True) as stream:
                stream.write(encode(figure, "png"))
    return [{name: line.get(name) for name in names} for line in table]
