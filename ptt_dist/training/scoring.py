"""Likelihoods along a run: measuring them, and seeing when the model starts to overfit."""

import math

from ptt_dist.kernels.interface import Machine
from ptt_dist.sampling.team import Team
from ptt_dist.training.dataset import StoredRows
from ptt_dist.training.methods.persistent import PersistentChains
from ptt_dist.training.state import Score

GLANCE_ROWS = 5000  # Along the run, likelihoods are of at most so many evenly spaced rows.
OVERFIT_SCORES = 8  # In a row, since the ladder's error stays with it for several.
OVERFIT_ERRORS, OVERFIT_NATS = 3, 0.1  # A fall must exceed both.


def measure(
    team: Team,
    method: PersistentChains,
    machine: Machine,
    rows: StoredRows,
    update: int,
    final: bool,
) -> Score:
    with team.world.meter.section("likelihood"):
        if (log_z := method.log_z(final)) is None:
            return Score(update, method.rungs)
        likelihoods = [
            -team.mean_energy(machine, part if final else part.at_most(GLANCE_ROWS)) - log_z.value
            for part in (rows.train, rows.test)
            if part is not None
        ]
    return Score(update, method.rungs, log_z.value, log_z.error, *likelihoods)


def overfits(score: Score, best: Score) -> bool:
    """Whether the held-out rows have clearly lost since `best`, while the training rows gained."""
    if score.test_log_likelihood is None or best.test_log_likelihood is None:
        return False
    assert score.train_log_likelihood is not None and best.train_log_likelihood is not None
    error = math.hypot(score.log_z_error or 0, best.log_z_error or 0)
    fall = best.test_log_likelihood - score.test_log_likelihood
    gained = score.train_log_likelihood > best.train_log_likelihood
    return gained and fall > max(OVERFIT_ERRORS * error, OVERFIT_NATS)
