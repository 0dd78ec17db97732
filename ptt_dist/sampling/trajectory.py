"""The settled part of the ladder: the rungs in the run folder, and the last one's reservoir."""

import logging
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from ptt_dist.errors import DamagedRun
from ptt_dist.kernels.counters import derive
from ptt_dist.model.exact import independent_log_z
from ptt_dist.model.mean_field import find_modes
from ptt_dist.model.rbm import Rbm
from ptt_dist.sampling.anchors import Anchors
from ptt_dist.sampling.equilibrium import Unsound
from ptt_dist.sampling.estimate import Estimate
from ptt_dist.sampling.jumps import Jumps
from ptt_dist.sampling.reservoir import Build, BuildPlan, build_reservoir, verify_reservoir
from ptt_dist.sampling.sources import IndependentSites, Reservoir, Source
from ptt_dist.sampling.team import Team
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import Record, read_record, write_record
from ptt_dist.storage.reservoirs import DamagedReservoir

log = logging.getLogger("ptt_dist")
FIRST = 0  # The serial number of the first rung.
_BUILD, _CANDIDATES, _POOL = range(3)  # Branches of a rung's key.


class Trajectory:
    """Rungs are named by serial numbers that are never used twice, not even after a rewind."""

    def __init__(self, team: Team, folder: RunFolder, plan: BuildPlan, serials: list[int]) -> None:
        self.team, self.folder, self.plan, self.serials = team, folder, plan, serials
        self._saved_serial = serials[-1]
        self._stand_on(serials[-1], self._record(serials[-1]))

    @cached_property
    def jumps(self) -> Jumps | None:
        """One for all ladders, since a GPU takes long to set them up."""
        rows = self.plan.landmarks
        return None if rows is None else Jumps(self.team, self.source.model.shape, rows)

    def _stand_on(self, serial: int, record: Record) -> None:
        self.update: int = record["update"]
        self.log_z = Estimate.from_record(record["log_z"])
        self.source = self._source(serial, record)

    @staticmethod
    def begin(folder: RunFolder, independent: Rbm) -> None:
        log_z = Estimate(independent_log_z(independent)).record()
        write_record(folder.rung(FIRST), {**independent.arrays(), "update": 0, "log_z": log_z})

    def _source(self, serial: int, record: Record) -> Source:
        model, anchors = Rbm.from_arrays(record), None
        if serial == FIRST:
            return IndependentSites(model)
        if record["anchors"] is not None:
            log_z, key = record["log_z"]["value"], derive(self.plan.key, serial, _POOL)
            anchors = Anchors(model, log_z, record["anchors"], self.team, key)
        return Reservoir(model, self.folder.reservoir(serial), anchors)

    def _build(self, below: Source, model: Rbm, serial: int) -> Build:
        plan = replace(self.plan, key=derive(self.plan.key, serial, _BUILD))
        path = self.folder.reservoir(serial)
        return build_reservoir(self.team, below, model, path, plan, self.jumps)

    def extend(self, model: Rbm, update: int, serial: int, data: NDArray[np.uint8]) -> Build:
        """Settle the next rung: draw its reservoir, which also measures its log Z."""
        model = model.rounded()
        build = self._build(self.source, model, serial)
        log_z = self.log_z + build.link.log_ratio
        log_z = log_z.closed() if build.renumbered else log_z

        world, key = self.team.world, derive(self.plan.key, serial, _CANDIDATES)
        record: Record = {
            **model.arrays(),
            "update": update,
            "log_z": log_z.record(),
            "anchors": None,
        }

        def save() -> None:
            write_record(self.folder.rung(serial), record)
            self.folder.prune("reservoirs", {self._saved_serial, serial})

        with world.meter.section("reservoir"):
            if count := self.plan.anchors:
                on_device = model.to(world.device)
                record["anchors"] = find_modes(on_device, data, count, key, self.team.deal)
            world.on_root(save)
        self.serials = [*self.serials, serial]
        self._stand_on(serial, record)
        return build

    def borrow(self, folder: RunFolder, serial: int, key: int) -> bool:
        """Go on from a reservoir of another folder, whose plan had `key`, if it is whole."""
        other = Trajectory(self.team, folder, replace(self.plan, key=key), [serial])
        if other.damage(serial):
            return False
        self.source, self.log_z = other.source, other.log_z
        return True

    def go_back(self, serial: int) -> None:
        """Drop the rungs above `serial`. `repair` then brings back its reservoir."""
        self.serials = self.serials[: self.serials.index(serial) + 1]
        self._stand_on(serial, self._record(serial))

    def tidy(self) -> None:
        """On rank 0, when the checkpoint matches this state: drop what it does not refer to."""
        self._saved_serial = self.serials[-1]
        self.folder.tidy(self.serials)

    def damage(self, serial: int) -> DamagedReservoir | None:
        try:
            if serial != FIRST:
                verify_reservoir(self.team, self.folder.reservoir(serial))
        except DamagedReservoir as damage:
            return damage
        return None

    def repair(self, expected: bool = False) -> None:
        """If the reservoir is damaged, draw it again through the rungs, to the same rows."""
        if not (damage := self.damage(self.serials[-1])):
            return
        world = self.team.world
        # An interrupted repair goes on from its last reservoir, or short jobs might never end it.
        stored = world.on_root(self.folder.reservoir_serials) & set(self.serials[:-1])
        start = max((serial for serial in sorted(stored) if not self.damage(serial)), default=FIRST)
        above = self.serials[self.serials.index(start) + 1 :]
        if not expected:
            log.warning("%s Rebuilding it through %d rung(s) of the ladder.", damage, len(above))
        below = self._source(start, self._record(start))
        for serial in above:
            source = self._source(serial, self._record(serial))
            try:
                self._build(below, source.model, serial)
            except Unsound as cause:
                raise DamagedRun(
                    f"{damage} It cannot be rebuilt, because at {self.folder.rung(serial)} "
                    f"{cause}. Resume with the kernels and version of ptt-dist that began the run."
                ) from None
            world.on_root(partial(self.folder.prune, "reservoirs", {serial}))
            below = source

    def _record(self, serial: int) -> Record:
        return self.team.world.on_all(lambda: read_record(self.folder.rung(serial)))
