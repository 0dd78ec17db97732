"""Persistent contrastive divergence (PCD, or SML), which is also every method's interface."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.kernels.counters import derive
from ptt_dist.kernels.interface import Machine
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.chains import Chains, Population
from ptt_dist.sampling.estimate import Estimate
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.sampling.trajectory import Trajectory
from ptt_dist.storage.records import Record, write_record
from ptt_dist.training.keys import Branch
from ptt_dist.training.minibatch import Minibatches
from ptt_dist.training.settings import Settings

SNAPSHOT_UPDATES = frozenset(round(200 * 1.5**power) for power in range(60))


class PersistentChains:
    """The negative samples are the chains of `ladder`'s top rung, which holds the trained model."""

    ladder: Ladder
    mixing: Record | None = None  # How the ladder moved while the final log Z was measured.

    def __init__(
        self,
        settings: Settings,
        trajectory: Trajectory,
        batches: Minibatches,
        model: Rbm,
        saved: Record,
    ) -> None:
        """`saved` is what `record` returned, or empty at the start."""
        assert settings.sweeps
        self.settings, self.trajectory, self.sweeps = settings, trajectory, settings.sweeps
        self.batches, self.rounds = batches, settings.rounds if settings.swaps else 1
        self.key = derive(settings.seed, Branch.LADDER)
        self.ladder = self._restore(model, saved)

    def _restore(self, model: Rbm, saved: Record) -> Ladder:
        team, source, chains = self.trajectory.team, self.trajectory.source, self.settings.chains
        if "chains" in saved:
            top = Population(**saved["chains"])
        else:
            top = Ladder(team, source, [(model, None)], chains, self.key).population(1)
        return Ladder(team, None, [(model, top)], chains, self.key, saved.get("clock", 0))

    def record(self) -> Record:
        return {
            "clock": self.ladder.clock,
            "chains": asdict(self.ladder.population(self.ladder.top)),
        }

    @property
    def rungs(self) -> int:
        return 0

    def settle(self, data: NDArray[np.uint8], early: bool = False) -> Record | None:
        """Slow work between updates, which may be stopped and begun again. Returns its metrics."""
        return None

    @property
    def batch_key(self) -> int:
        """Of the minibatch of the update that is about to begin."""
        return derive(self.settings.seed, Branch.BATCH, self.ladder.clock + self.rounds)

    def advance(self, swaps: Tensor) -> None:
        """Bring the chains up to date with the model, and count each link's swaps in `swaps`."""
        for _ in range(self.rounds):
            self.ladder.advance(self.sweeps)
            self.ladder.count_swaps(swaps)

    def step_cap(self, update: int) -> float:
        return self.settings.step_cap

    def work_ahead(self) -> None:
        """Do some of the next update's work, while messages are under way."""

    def learn(self, gradient: Tensor) -> None:
        """See the conditioned gradient, on rank 0."""

    def energies(self, machine: Machine) -> list[Tensor]:
        """Of this rank's top chains under `machine`, the trained model's."""
        return [chains.energy for _, chains in self.ladder.top_chains()]

    def react(self, model: Rbm, acceptances: Sequence[float], update: int) -> None:
        """See each link's acceptance in this update, before `model` takes its step."""
        if update in SNAPSHOT_UPDATES:  # For a ladder after the fact.
            path = self.trajectory.folder.snapshot(update)
            self.trajectory.team.world.on_root(lambda: write_record(path, model.rounded().arrays()))

    def follow(self, model: Rbm, machine: Machine, top: list[Chains]) -> None:
        """Go on with the new model. `top` is `ladder.top_under(machine)`."""
        self.ladder.replace_top(model, machine, top)

    @property
    def figures(self) -> Record:
        """What the method adds to a score in the metrics."""
        return {}

    @property
    def work(self) -> int:
        """Sweeps of one chain per update."""
        per_round = (self.sweeps + self.ladder.flips) * len(self.ladder.simulated)
        return self.rounds * per_round * self.settings.chains

    def restart(self, model: Rbm) -> None:
        """After a rewind: go on with `model`, and new chains from the trajectory's reservoir."""
        self.ladder = self._restore(model, {"clock": self.ladder.clock})

    def log_z(self, final: bool) -> Estimate | None:
        """Of the trained model, if the method can tell. Measuring changes no state."""
        return None
