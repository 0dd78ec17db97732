"""The normalised log-likelihood of each row."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.auditing import checked_partition
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.table import Table, row_blocks
from ptt_dist.errors import PttError
from ptt_dist.sampling.team import Team


@dataclass(frozen=True, eq=False)
class Scores:
    """What `Run.score` found."""

    log_likelihood: NDArray[np.float64]  # (rows,), in nats.
    names: list[str] | None  # Of the rows, where their file has them.
    log_z: float
    log_z_error: float  # Its standard error. All rows share it, so differences are exact.
    verdict: str


def score_rows(team: Team, saved: SavedModel, table: Table) -> Scores:
    rows, partition = table.rows, checked_partition(team, saved)
    if partition.log_z is None:
        raise PttError(
            f"The model of {saved.folder.path} has no log Z, so its scores cannot be normalised. "
            f"{partition.failure} Train it by PTT; `mutations` and `contacts` need no log Z."
        )
    machine, values = saved.model.prepare(team.kernels), np.empty(len(rows))
    for block in row_blocks(len(rows), max(rows.shape[1], saved.model.shape.hidden)):
        energies = machine.evaluate(team.upload(np.array(rows[block])))[1]
        values[block] = -energies.cpu().numpy() - partition.log_z
    names = list(table.names) if table.names else None
    return Scores(values, names, partition.log_z, partition.error or 0.0, saved.verdict)
