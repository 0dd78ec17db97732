"""Parallel Trajectory Tempering: the trained model swaps with frozen copies of its own past."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ptt_dist.kernels.counters import derive
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.chains import Population
from ptt_dist.sampling.equilibrium import (
    NotRenewed,
    glance_at_links,
    measure_links,
    require_overlap,
    thermalise,
)
from ptt_dist.sampling.estimate import Estimate
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.sampling.travel import round_trips
from ptt_dist.storage.records import Record
from ptt_dist.training.keys import Branch
from ptt_dist.training.methods.freezing import Phase, next_phase
from ptt_dist.training.methods.pacing import pace
from ptt_dist.training.methods.persistent import PersistentChains

TRAVEL_ROUNDS = 32  # Over which round trips are counted.
MAX_HALVINGS = 3  # Of one link, before training is rewound instead.


@dataclass(frozen=True, eq=False)
class Frozen:
    """A copy of the trained model with its chains. Every rank has it, so no weights are sent."""

    model: Rbm
    chains: Population
    update: int
    serial: int

    def record(self) -> Record:
        numbers = {"update": self.update, "serial": self.serial}
        return {**self.model.arrays(), "chains": asdict(self.chains), **numbers}

    @classmethod
    def from_record(cls, record: Record) -> "Frozen":
        chains = Population(**record["chains"])
        return cls(Rbm.from_arrays(record), chains, record["update"], record["serial"])


class TrajectoryTempering(PersistentChains):
    """The ladder is the trajectory's reservoir, then `live`, then the trained model."""

    phase: Phase
    live: list[Frozen]
    aside: Frozen | None  # The temporary copy while it waits, then the frozen one while that does.

    def _restore(self, model: Rbm, saved: Record) -> Ladder:
        self.phase = saved.get("phase", "open")
        self.live = [Frozen.from_record(record) for record in saved.get("live", [])]
        self.aside = Frozen.from_record(saved["aside"]) if saved.get("aside") else None
        top = Population(**saved["chains"]) if "chains" in saved else None
        return self._assemble(model, top, self.key, saved.get("clock", 0))

    def _assemble(self, model: Rbm, top: Population | None, key: int, clock: int) -> Ladder:
        rungs = [*((rung.model, rung.chains) for rung in self.live), (model, top)]
        below, moves = self.trajectory, (self.settings.flips, self.trajectory.jumps)
        return Ladder(below.team, below.source, rungs, self.settings.chains, key, clock, *moves)

    def _gather(self) -> tuple[Rbm, Population]:
        """Bring the chains in `live` up to date, and return the top rung."""
        ladder = self.ladder
        self.live = [
            replace(rung, chains=ladder.population(level))
            for level, rung in enumerate(self.live, 1)
        ]
        return ladder.model, ladder.population(ladder.top)

    def record(self) -> Record:
        _, top = self._gather()
        return {
            "clock": self.ladder.clock,
            "chains": asdict(top),
            "phase": self.phase,
            "live": [rung.record() for rung in self.live],
            "aside": self.aside.record() if self.aside else None,
        }

    @property
    def rungs(self) -> int:
        return len(self.trajectory.serials) + len(self.live) + 1

    def settle(self, data: NDArray[np.uint8], early: bool = False) -> Record | None:
        """With a rung too many, or `early`, the lowest live one becomes the reservoir.

        If its chains are not renewed, a model on the way to it does, and the next call tries again.
        """
        most = self.settings.live_rungs
        if most == "all" or len(self.live) < (1 if early else most):
            return None
        top, lowest, trajectory = self._gather(), self.live[0], self.trajectory
        model, update, serial = lowest.model, lowest.update, lowest.serial
        for halvings in range(MAX_HALVINGS + 1):
            try:
                build = trajectory.extend(model, update, serial, data)
                break
            except NotRenewed:
                serial = (trajectory.serials[-1] + serial) // 2
                if halvings == MAX_HALVINGS or serial == trajectory.serials[-1]:
                    raise
                model, update = (
                    trajectory.source.model.towards(model, 0.5),
                    (trajectory.update + update) // 2,
                )
        if serial == lowest.serial:
            del self.live[0]
        if not self.live:
            self.phase, self.aside = "open", None
        self.ladder = self._assemble(*top, self.key, self.ladder.clock)
        return {
            "frozen_at": update,
            "interpolated": serial != lowest.serial,
            "log_z": self.trajectory.log_z.value,
            "log_z_error": self.trajectory.log_z.error,
            "acceptance": build.link.acceptance,
            **asdict(build.mixing),
            "spacing": build.mixing.spacing,
            "sweeps": build.sweeps,
        }

    def step_cap(self, update: int) -> float:
        frozen = self.live[-2].update if len(self.live) > 1 else self.trajectory.update
        return self.settings.step_cap * pace(update - frozen, self.settings)

    def work_ahead(self) -> None:
        self.ladder.sweep_ahead(self.sweeps)

    def react(self, model: Rbm, acceptances: Sequence[float], update: int) -> None:
        require_overlap(min(acceptances), self.rounds * self.settings.chains)
        phase, actions = next_phase(self.phase, acceptances[-1], self.settings.target_acceptance)
        if not actions:
            return
        _, top = self._gather()
        now = Frozen(model.rounded().to("cpu"), top, update, self.ladder.clock)
        for action in actions:
            if action == "save_temporary":
                self.aside = now
                continue
            assert self.aside
            if action == "insert_temporary":
                self.live, self.aside = [*self.live, self.aside], now
            else:
                self.live[-1], self.aside = self.aside, None
            self.ladder = self._assemble(model, top, self.key, self.ladder.clock)
        self.phase = phase

    def log_z(self, final: bool) -> Estimate:
        if final:
            key = derive(self.settings.seed, Branch.FINAL)
            ladder = self._assemble(*self._gather(), key, self.ladder.clock)
            mixing = thermalise(ladder, self.sweeps)
            draws = -(-self.settings.reservoir // (2 * self.settings.chains))
            links = measure_links(ladder, self.sweeps, draws, mixing.spacing)
            require_overlap(min(link.acceptance for link in links), draws * self.settings.chains)
            self.mixing = {
                **asdict(mixing),
                "acceptances": [link.acceptance for link in links],
                "round_trips": round_trips(ladder.trace(TRAVEL_ROUNDS, self.sweeps, 1)),
            }
        else:
            links = glance_at_links(self.ladder)
        return sum((link.log_ratio for link in links), self.trajectory.log_z)
