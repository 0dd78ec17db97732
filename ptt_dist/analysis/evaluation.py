"""A saved model's log Z, likelihood and verdict."""

from dataclasses import dataclass

from ptt_dist.analysis.auditing import checked_partition
from ptt_dist.analysis.partition import known_partition, rebuild_partition
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.weighted import WeightedRows
from ptt_dist.errors import InputError
from ptt_dist.model.exact import Enumeration, is_enumerable
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.verdict import judge_log_z
from ptt_dist.training.dataset import DataSource
from ptt_dist.training.division import weigh_test

LADDERS = ("auto", "saved", "whole")


@dataclass(frozen=True)
class Evaluation:
    """Likelihoods are in nats per row. None stands for a figure that cannot be given."""

    updates: int
    finished: bool
    rungs: int
    log_z: float | None  # The sampler's own estimate.
    log_z_error: float | None  # Its standard error, which is also the likelihood's.
    log_likelihood: float | None  # The mean by the rows' weights.
    unweighted_log_likelihood: float | None
    rows: int
    effective_rows: float  # The sum of their weights.
    weights: str  # Of these rows: "auto", "given" or "none"
    weights_approximate: bool
    evaluated_on: str  # "test", "held-out" or "training"
    exact_log_z: float | None  # By enumeration, where a layer is small enough.
    exact_log_likelihood: float | None
    verdict: str
    reasons: list[str]
    remedy: str | None


def evaluate_saved(
    team: Team, saved: SavedModel, test: DataSource | None, ladder: str
) -> Evaluation:
    if ladder not in LADDERS:
        raise InputError(f"--ladder {ladder!r} is unknown. Choose from {', '.join(LADDERS)}.")
    approximate = saved.folder.description().get("approximate", False)
    if test is not None:
        table = saved.read(test)
        weights, all_pairs = weigh_test(table, saved.settings)
        rows, role, approximate = WeightedRows(table.rows, weights), "test", not all_pairs
    elif saved.rows.test is not None:
        rows, role = saved.rows.test, "held-out"
    else:
        rows, role = saved.rows.train, "training"
    partition = known_partition(saved) if ladder == "saved" else checked_partition(team, saved)
    if partition and ladder == "whole":
        partition = rebuild_partition(team, saved, partition)
    machine, kind = saved.model.prepare(team.kernels), "none"
    energy = unweighted = team.mean_energy(machine, rows)
    if rows.weights is not None:
        unweighted = team.mean_energy(machine, WeightedRows(rows.rows))
        kind = "auto" if saved.settings.weights == "auto" else "given"
    exact = Enumeration(saved.model).log_z if is_enumerable(saved.model.shape) else None
    log_z, audit = partition.log_z if partition else None, saved.audit
    verdict, reasons = saved.verdict, audit.reasons if audit else []
    if partition and partition.failure and partition.failure not in reasons:
        reasons = [partition.failure, *reasons]
        verdict = "inconclusive" if verdict == "consistent" else verdict
    elif (
        ladder == "whole" and audit and audit.log_z is not None and partition and log_z is not None
    ):
        # The audit judged another number.
        new, reason = judge_log_z(audit.log_z, audit.log_z_error or 0, log_z, partition.error or 0)
        verdict, reasons = (
            (verdict, [*reasons, reason]) if verdict == "unreliable" else (new, [reason])
        )
    return Evaluation(
        updates=saved.score.update,
        finished=saved.finished,
        rungs=len(partition.places) + 1 if partition and log_z is not None else 0,
        log_z=log_z,
        log_z_error=partition.error if partition else None,
        log_likelihood=None if log_z is None else -energy - log_z,
        unweighted_log_likelihood=None if log_z is None else -unweighted - log_z,
        rows=len(rows),
        effective_rows=rows.total,
        weights=kind,
        weights_approximate=approximate and kind == "auto",
        evaluated_on=role,
        exact_log_z=exact,
        exact_log_likelihood=None if exact is None else -energy - exact,
        verdict=verdict,
        reasons=reasons,
        remedy=audit.remedy if audit else None,
    )
