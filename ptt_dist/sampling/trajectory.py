"""The settled part of the ladder: the rungs in the run folder, and the last one's reservoir."""

import logging
from dataclasses import dataclass
from functools import partial

from ptt_dist.kernels.counters import derive
from ptt_dist.model.exact import independent_log_z
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.estimate import Estimate
from ptt_dist.sampling.reservoir import Build, build_reservoir, verify_reservoir
from ptt_dist.sampling.sources import IndependentSites, Reservoir, Source
from ptt_dist.sampling.team import Team
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import read_record, write_record
from ptt_dist.storage.reservoirs import DamagedReservoir

log = logging.getLogger("ptt_dist")
FIRST = 0  # The serial number of the first rung.


@dataclass(frozen=True)
class BuildPlan:
    rows: int
    chains: int
    key: int


class Trajectory:
    """Rungs are named by serial numbers that are never used twice, not even after a rewind."""

    def __init__(self, team: Team, folder: RunFolder, plan: BuildPlan, serials: list[int]) -> None:
        self.team, self.folder, self.plan, self.serials = team, folder, plan, serials
        self._saved_serial = serials[-1]
        record = team.world.on_all(lambda: read_record(folder.rung(serials[-1])))
        self.update: int = record["update"]
        self.log_z = Estimate.from_record(record["log_z"])
        self.source = self._source(serials[-1], Rbm.from_arrays(record))

    @staticmethod
    def begin(folder: RunFolder, independent: Rbm) -> None:
        log_z = Estimate(independent_log_z(independent)).record()
        write_record(folder.rung(FIRST), {**independent.arrays(), "update": 0, "log_z": log_z})

    def _source(self, serial: int, model: Rbm) -> Source:
        if serial == FIRST:
            return IndependentSites(model)
        return Reservoir(model, self.folder.reservoir(serial))

    def _build(self, below: Source, model: Rbm, serial: int) -> Build:
        path, plan = self.folder.reservoir(serial), self.plan
        key = derive(plan.key, serial)
        return build_reservoir(self.team, below, model, path, plan.rows, plan.chains, key)

    def extend(self, model: Rbm, update: int, serial: int) -> Build:
        """Settle the next rung: draw its reservoir, which also measures its log Z."""
        model = model.rounded()
        build = self._build(self.source, model, serial)
        log_z = self.log_z + build.link.log_ratio
        log_z = log_z.closed() if build.renumbered else log_z

        def save() -> None:
            record = {**model.arrays(), "update": update, "log_z": log_z.record()}
            write_record(self.folder.rung(serial), record)
            self.folder.prune("reservoirs", {self._saved_serial, serial})

        self.team.world.on_root(save)
        self.serials = [*self.serials, serial]
        self.update, self.log_z, self.source = update, log_z, self._source(serial, model)
        return build

    def tidy(self) -> None:
        """On rank 0, when the checkpoint matches this state: drop what it does not refer to."""
        self._saved_serial = self.serials[-1]
        self.folder.prune("rungs", set(self.serials))
        self.folder.prune("reservoirs", {self._saved_serial})

    def repair(self) -> None:
        """If the reservoir is damaged, draw it again through all the rungs, to the same rows."""
        if self.serials == [FIRST]:
            return
        try:
            verify_reservoir(self.team, self.folder.reservoir(self.serials[-1]))
        except DamagedReservoir as damage:
            log.warning("%s Rebuilding it from the ladder's %d rungs.", damage, len(self.serials))
            below, world = self._source(FIRST, self._model(FIRST)), self.team.world
            for serial in self.serials[1:]:
                model = self._model(serial)
                self._build(below, model, serial)
                world.on_root(partial(self.folder.prune, "reservoirs", {serial}))
                below = self._source(serial, model)

    def _model(self, serial: int) -> Rbm:
        return Rbm.from_arrays(
            self.team.world.on_all(lambda: read_record(self.folder.rung(serial)))
        )
