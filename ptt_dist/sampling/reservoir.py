"""Builds the reservoir of a model from the source below it, on all ranks together."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.model.rbm import Rbm
from ptt_dist.parallel.layout import share
from ptt_dist.sampling.equilibrium import (
    REFRESH_SWEEPS,
    Link,
    Mixing,
    measure_links,
    require_overlap,
    thermalise,
)
from ptt_dist.sampling.estimate import LINEAGES
from ptt_dist.sampling.jumps import Jumps
from ptt_dist.sampling.ladder import Ladder
from ptt_dist.sampling.sources import BAND, Source
from ptt_dist.sampling.team import Team
from ptt_dist.storage import reservoirs
from ptt_dist.storage.reservoirs import CHUNK_ROWS, SHARD_ROWS

MIN_LINEAGES = 12  # With fewer left, their spread says too little, and they are numbered anew.


@dataclass(frozen=True)
class BuildPlan:
    rows: int
    chains: int
    key: int
    anchors: int = 0
    flips: bool = False
    landmarks: NDArray[np.uint8] | None = None


@dataclass(frozen=True)
class Build:
    link: Link
    mixing: Mixing
    renumbered: bool
    sweeps: int  # Of one chain: what the build cost.


class ReservoirWriter:
    """Row r is chain r mod `chains` of draw r div `chains`. Ranks take turns to write a shard."""

    def __init__(self, team: Team, path: Path, rows: int, columns: int, chains: int) -> None:
        self.team, self.path, self.rows, self.chains = team, path, rows, chains
        spans = [share(chains, team.layout.shards, shard) for shard in range(team.layout.shards)]
        self._holders = np.repeat(range(len(spans)), [span.stop - span.start for span in spans])
        self._pending = [team.zeros(0, columns, dtype=torch.uint8)]
        self._checksums = torch.zeros(rows // CHUNK_ROWS, dtype=torch.float64)
        self._drawn = self._written = 0
        team.world.on_root(lambda: reservoirs.create_draft(path, rows, columns))

    def add_draw(self, mine: list[Tensor]) -> None:
        self._pending += mine
        self._drawn += self.chains
        while self._written < (end := min(self._written + SHARD_ROWS, self.rows)) <= self._drawn:
            self._write_until(end)

    def _write_until(self, end: int) -> None:
        world, shard = self.team.world, self._written // SHARD_ROWS
        holders = self._holders[np.arange(self._written, end) % self.chains]
        counts = np.bincount(holders, minlength=world.size).tolist()
        pending = torch.cat(self._pending)
        mine, self._pending = pending[: counts[world.rank]], [pending[counts[world.rank] :]]
        self._written, writer = end, shard % world.size
        if world.rank != writer:
            world.exchange([(writer, mine)] if len(mine) else [], [])
            return
        others = [
            (rank, mine.new_empty(count, mine.shape[1]))
            for rank, count in enumerate(counts)
            if count and rank != writer
        ]
        world.exchange([], others)
        rows = np.empty((len(holders), mine.shape[1]), np.uint8)
        for rank, part in [(writer, mine), *others]:
            rows[holders == rank] = part.cpu().numpy()
        with world.deferring_errors():
            checksums = reservoirs.write_shard(self.path, shard, rows)
            first = shard * SHARD_ROWS // CHUNK_ROWS
            self._checksums[first : first + len(checksums)] = torch.tensor(checksums)
        world.meter.counts["shards_written"] += 1

    def publish(self) -> None:
        world = self.team.world
        checksums = world.combine(self._checksums.to(world.device)).astype(np.int64).tolist()
        world.on_root(lambda: reservoirs.publish(self.path, checksums))


def build_reservoir(
    team: Team, source: Source, model: Rbm, path: Path, plan: BuildPlan, jumps: Jumps | None = None
) -> Build:
    """The result depends on the arguments alone, so a lost reservoir can be made again exactly."""
    rows, chains = reservoirs.whole_chunks(plan.rows), max(plan.chains, BAND)
    team, sweeps = team.flat(chains), 1
    with team.world.meter.section("reservoir"):
        ladder = Ladder(team, source, [(model, None)], chains, plan.key, 0, plan.flips, jumps)
        mixing = thermalise(ladder, sweeps)
        renumber = mixing.lineages < MIN_LINEAGES
        writer = ReservoirWriter(team, path, rows, model.shape.sites + 1, chains)

        def store_top() -> None:
            parts = []
            for span, top in ladder.top_chains():
                numbers = torch.arange(span.start, span.stop, device=top.tags.device)
                lineages = (numbers if renumber else top.tags) % LINEAGES
                parts.append(torch.cat([top.states, lineages.byte()[:, None]], 1))
            writer.add_draw(parts)

        (link,) = measure_links(ladder, sweeps, -(-rows // chains), mixing.spacing, store_top)
        require_overlap(link.acceptance, rows * mixing.spacing)
        writer.publish()
    team.world.meter.counts["reservoirs_built"] += 1
    return Build(
        link, mixing, renumber, ladder.clock * chains * (sweeps + REFRESH_SWEEPS + plan.flips)
    )


def verify_reservoir(team: Team, path: Path) -> None:
    """Read every chunk once, each rank its share. All raise DamagedReservoir if one is bad."""

    def read_my_share() -> None:
        reader = reservoirs.ReservoirReader(path)
        for chunk in range(reader.chunks)[team.my_share(reader.chunks)]:
            reader.read(chunk)

    team.world.on_all(read_my_share)
