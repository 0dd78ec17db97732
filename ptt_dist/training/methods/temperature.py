"""SML-PT: the trained model swaps with itself at higher temperatures, down to β = 0."""

from collections.abc import Sequence

import numpy as np

from ptt_dist.kernels.interface import Machine
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.chains import Chains, Population
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.sampling.tempering import Floats, equalised, tempered_ladder
from ptt_dist.storage.records import Record
from ptt_dist.training.methods.persistent import PersistentChains

WINDOW = 50  # Updates over which swaps are averaged before the temperatures move.


class TemperatureTempering(PersistentChains):
    betas: Floats
    _acceptances: Floats  # Each link's mean over the last whole window.
    _sums: Floats  # And its sum over this one.

    def _restore(self, model: Rbm, saved: Record) -> Ladder:
        count = self.settings.temperature_count(model.shape.sites)
        self.betas = saved.get("betas", np.linspace(0, 1, count))
        self._acceptances = saved.get("acceptances", np.ones(count - 1))
        self._sums = saved.get("sums", np.zeros(count - 1))
        populations = [*map(Population, saved.get("states", ()), saved.get("tags", ()))]
        place = self.settings.chains, self.key, saved.get("clock", 0)
        return tempered_ladder(self.trajectory.team, model, self.betas, *place, populations)

    def record(self) -> Record:
        rungs = [self.ladder.population(level) for level in self.ladder.simulated]
        return {
            **super().record(),
            "states": np.stack([rung.states for rung in rungs]),
            "tags": np.stack([rung.tags for rung in rungs]),
            "betas": self.betas,
            "acceptances": self._acceptances,
            "sums": self._sums,
        }

    @property
    def figures(self) -> Record:
        return {"betas": self.betas.tolist(), "acceptances": self._acceptances.tolist()}

    def react(self, model: Rbm, acceptances: Sequence[float], update: int) -> None:
        super().react(model, acceptances, update)
        self._sums = self._sums + acceptances
        if (update + 1) % WINDOW == 0:
            self._acceptances, self._sums = self._sums / WINDOW, np.zeros_like(self._sums)
            if self.settings.betas == "auto":
                self.betas = equalised(self.betas, self._acceptances)

    def follow(self, model: Rbm, machine: Machine, top: list[Chains]) -> None:
        super().follow(model, machine, top)
        self.ladder.temper(machine, self.betas.tolist())
