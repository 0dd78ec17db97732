"""A method supplies the negative samples to the one loop. This one, PCD, is also the interface."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from numpy.typing import NDArray

from ptt_dist.kernels.counters import derive
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.estimate import Estimate
from ptt_dist.sampling.ladder import Ladder, Population
from ptt_dist.sampling.trajectory import Trajectory
from ptt_dist.storage.records import Record, write_record
from ptt_dist.training.keys import Branch
from ptt_dist.training.settings import Settings

SNAPSHOT_UPDATES = frozenset(round(200 * 1.5**power) for power in range(60))


class PersistentChains:
    """The negative samples are the chains of `ladder`'s top rung, which holds the trained model."""

    ladder: Ladder
    mixing: Record | None = None  # How the ladder moved while the final log Z was measured.

    def __init__(
        self, settings: Settings, trajectory: Trajectory, model: Rbm, saved: Record
    ) -> None:
        """`saved` is what `record` returned, or empty at the start."""
        assert settings.sweeps
        self.settings, self.trajectory, self.sweeps = settings, trajectory, settings.sweeps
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

    def settle(self, data: NDArray[np.uint8]) -> Record | None:
        """Slow work between updates, which may be stopped and begun again. Returns its metrics."""
        return None

    def advance(self) -> int:
        """Bring the chains up to date with the model. Returns the number of swap rounds."""
        self.ladder.advance(self.sweeps)
        return 1

    def react(self, acceptances: Sequence[float], update: int) -> None:
        """See each link's acceptance in this update, while the top is still the old model."""
        if update in SNAPSHOT_UPDATES:  # For a ladder after the fact.
            path, model = self.trajectory.folder.snapshot(update), self.ladder.models[-1]
            self.trajectory.team.world.on_root(lambda: write_record(path, model.rounded().arrays()))

    @property
    def work(self) -> int:
        """Sweeps of one chain per update."""
        return self.sweeps * self.settings.chains

    def restart(self, model: Rbm) -> None:
        """After a rewind: go on with `model`, and new chains from the trajectory's reservoir."""
        self.ladder = self._restore(model, {"clock": self.ladder.clock})

    def log_z(self, final: bool) -> Estimate | None:
        """Of the trained model, if the method can tell. Measuring changes no state."""
        return None
