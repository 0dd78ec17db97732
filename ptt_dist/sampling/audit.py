"""The audit: evidence about a model's log Z and cluster shares that owes nothing to its ladder."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.clusters import Clusters, find_clusters
from ptt_dist.kernels.counters import derive, permutation
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.annealing import (
    SWEEPS_PER_STEP,
    Particles,
    Start,
    Weighted,
    anneal,
    coverage,
)
from ptt_dist.sampling.chains import Population
from ptt_dist.sampling.estimate import Floats
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.sampling.starts import choose_starts
from ptt_dist.sampling.team import Team
from ptt_dist.sampling.verdict import Audit, Shares, judge

DATA_ROWS = 1024  # Chains are started at so many of the data's rows.
PILOT_PARTICLES, PARTICLES, LEAST_PARTICLES = 32, 1024, 16
NEGLIGIBLE = 12  # Nats. A start whose pilot found so much less than the others is dropped.
_ROWS, _DRIFT, _MODES, _PILOT, _MAIN = range(5)  # Branches of the audit's key.


@dataclass(frozen=True, eq=False)
class Claim:
    log_z: float | None
    error: float = 0.0
    chains: NDArray[np.uint8] | None = None  # That are said to be in equilibrium.
    mixing: Mapping[str, Any] | None = None  # Of the ladder that the claim comes from.


def _run_estimates(particles: Particles, runs: int) -> Floats:
    """Each start's own estimate of log Z; −∞ for one without particles."""
    groups = (particles.log_weights[particles.runs == run] for run in range(runs))
    return np.array([logsumexp(w) - np.log(len(w)) if len(w) else -np.inf for w in groups])


class Auditor:
    """Audits models of one data set, on all ranks. Only rank 0 looks at the particles."""

    def __init__(self, team: Team, data: NDArray[np.uint8], alphabet: Alphabet) -> None:
        self.team, self._data, self._alphabet = team, data, alphabet

    @cached_property
    def _clusters(self) -> Clusters:
        return find_clusters(self._data, self._alphabet)

    def _drift(
        self, model: Rbm, rows: NDArray[np.uint8], sweeps: int, key: int
    ) -> NDArray[np.uint8]:
        start = Population(rows, np.zeros(len(rows), np.int64))
        ladder = Ladder(self.team.flat(len(rows)), None, [(model, start)], len(rows), key)
        ladder.advance(sweeps)
        return ladder.population(0).states

    def audit(self, model: Rbm, claim: Claim, key: int, sweeps: float, rounds: int = 1) -> Audit:
        """Spend about `sweeps` sweeps of one chain; while that is inconclusive, thrice as many.

        There are at most `rounds` such attempts. `evidence["sweeps"]` is what they cost.
        """
        world, model = self.team.world, model.rounded()
        with world.meter.section("audit"):
            stride = max(1, len(self._data) // (20 * DATA_ROWS))
            spaced = self._data[::stride]
            rows = spaced[np.sort(permutation(derive(key, _ROWS), len(spaced))[:DATA_ROWS])]
            drift_sweeps = max(1, min(300, int(0.05 * sweeps / len(rows))))
            drifted = self._drift(model, rows, drift_sweeps, derive(key, _DRIFT))
            starts = world.on_root(
                lambda: choose_starts(model, rows, drifted, self._clusters, derive(key, _MODES))
            )
            counts = [PILOT_PARTICLES] * len(starts)
            steps = max(2, int(0.15 * sweeps / SWEEPS_PER_STEP / sum(counts)))
            pilot = anneal(self.team, model, starts, counts, steps, derive(key, _PILOT))
            spent = drift_sweeps * len(rows) + SWEEPS_PER_STEP * steps * sum(counts)
            for attempt in range(rounds):
                covered, counts = world.on_root(partial(self._allocate, model, starts, pilot))
                steps = max(2, int(0.8 * 3**attempt * sweeps / SWEEPS_PER_STEP / sum(counts)))
                particles = anneal(
                    self.team, model, starts, counts, steps, derive(key, _MAIN, attempt)
                )
                spent += SWEEPS_PER_STEP * steps * sum(counts)
                figures = {"sweeps": int(spent), "steps": steps, "drift_sweeps": drift_sweeps}
                weigh = partial(Weighted.combine, model, starts, particles, covered)
                audit = world.on_root(
                    partial(self._conclude, weigh, starts, claim, rows, drifted, figures)
                )
                if audit.verdict != "inconclusive" or claim.log_z is None:
                    break
        return audit

    @staticmethod
    def _allocate(model: Rbm, starts: list[Start], pilot: Particles) -> tuple[Floats, list[int]]:
        """Give the particles to the starts that found the mass."""
        covered = coverage(model, starts, pilot)
        weighted = Weighted.combine(model, starts, pilot, covered)
        need = np.sqrt(np.bincount(pilot.runs, weighted.weights))
        counts = (PARTICLES * need / need.sum()).astype(int).clip(min=LEAST_PARTICLES)
        counts[_run_estimates(pilot, len(starts)) < weighted.log_z - NEGLIGIBLE] = 0
        return covered, counts.tolist()

    def _conclude(
        self,
        weigh: partial[Weighted],
        starts: list[Start],
        claim: Claim,
        rows: NDArray[np.uint8],
        drifted: NDArray[np.uint8],
        figures: dict[str, int],
    ) -> Audit:
        clusters, sample = self._clusters, weigh()
        labels = clusters.assign(sample.particles.states)
        model, errors = zip(
            *(sample.share(labels == k) for k in range(clusters.count)), strict=True
        )
        shares = Shares(
            clusters.shares(self._data[:: max(1, len(self._data) // 20_000)]).tolist(),
            list(model),
            list(errors),
            clusters.shares(drifted).tolist(),
            None if claim.chains is None else clusters.shares(claim.chains).tolist(),
            0 if claim.chains is None else len(claim.chains),
        )
        verdict, reasons, remedy = judge(
            sample.log_z, sample.error, claim.log_z, claim.error, shares
        )
        if mixing := claim.mixing:
            reasons.append(
                f"The ladder renewed its top chains every {mixing['age']:.0f} rounds, with "
                f"{100 * mixing['round_trips']:.1f} round trips per chain in 100 rounds."
            )
        runs = {}
        for run, start in enumerate(starts):
            if len(own := sample.particles.log_weights[sample.particles.runs == run]):
                ratios = np.exp(own - logsumexp(own))
                error = float(ratios.std() * np.sqrt(len(own)))
                runs[start.name] = {
                    "log_z": float(logsumexp(own) - np.log(len(own))),
                    "error": error,
                }
        moved = float((clusters.assign(rows) != clusters.assign(drifted)).mean())
        evidence = {
            "shares": asdict(shares),
            "starts": runs,
            "changed_cluster": moved,
            "ladder": mixing,
            **figures,
        }
        return Audit(verdict, sample.log_z, sample.error, claim.log_z, reasons, remedy, evidence)
