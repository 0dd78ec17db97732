"""The one ladder: rungs of chains that sweep and swap, spread over the grid of ranks.

Levels count from the bottom; level 0 is the source, if there is one. Link k joins levels k and
k + 1. Without a source, a single rung is plain persistent chains.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ptt_dist.kernels.counters import derive
from ptt_dist.kernels.interface import Machine
from ptt_dist.model.rbm import Rbm
from ptt_dist.parallel.layout import share
from ptt_dist.sampling.estimate import LINEAGES
from ptt_dist.sampling.jumps import Jumps
from ptt_dist.sampling.sources import Source
from ptt_dist.sampling.team import Team

_DRAW, _SWEEP, _SWAP, _START, _ANCHOR, _FLIP, _JUMP = range(7)  # Branches of a ladder's key.
_JUMP_EVERY, _JUMP_STRIDE = 2, 4  # Every second round, every fourth chain.
Place = tuple[int, int]  # Level and shard.


def swap_mask(gap_lower: Tensor, gap_upper: Tensor, uniform: Tensor) -> Tensor:
    """Which pairs of chains trade configurations. A gap is H_upper − H_lower; NaN never swaps."""
    return uniform.log() < gap_upper - gap_lower


@dataclass(frozen=True, eq=False)
class Population:
    """All the chains of one rung, on the host: the form in which they are saved and moved."""

    states: NDArray[np.uint8]
    tags: NDArray[np.int64]


@dataclass(eq=False)
class Chains:
    """One shard of one rung. A tag travels with its configuration: round of birth, and lineage."""

    states: Tensor
    tags: Tensor
    fields: Tensor
    energy: Tensor

    @classmethod
    def of(cls, machine: Machine, states: Tensor, tags: Tensor) -> "Chains":
        return cls(states, tags, *machine.evaluate(states))

    def tensors(self) -> tuple[Tensor, ...]:
        return self.states, self.tags, self.fields, self.energy


@dataclass(frozen=True)
class Trace:
    """What the swaps saw, as (links, …, rounds, chains), the same on every rank."""

    gaps: NDArray[np.float64]  # (links, 2, …): on the lower and on the upper rung's chains.
    tags: NDArray[np.int64]  # Likewise.
    accepted: NDArray[np.float64]

    @property
    def lineages(self) -> NDArray[np.int64]:
        return self.tags % LINEAGES

    @property
    def births(self) -> NDArray[np.int64]:
        return self.tags // LINEAGES


class Ladder:
    def __init__(
        self,
        team: Team,
        source: Source | None,
        rungs: Sequence[tuple[Rbm, Population | None]],
        chains: int,
        key: int,
        clock: int = 0,
        flips: bool = False,
        landmarks: NDArray[np.uint8] | None = None,
    ) -> None:
        """`rungs` go from bottom to top. One without a population starts from the source.

        With `flips`, each round also offers to flip one hidden unit of every chain. With
        `landmarks`, some of the top rung's chains are offered a jump.
        """
        self.flips = flips
        self._jumps: Jumps | None = None
        self._landmarks = None if landmarks is None else team.upload(landmarks)
        self.team, self.source, self.chains, self.key, self.clock = team, source, chains, key, clock
        self.models = [*([source.model] if source else []), *(model for model, _ in rungs)]
        self.top = self.links = len(self.models) - 1
        self.simulated = range(len(self.models) - len(rungs), len(self.models))
        self._shards = range(team.layout.shards)
        self._places = [
            (level, shard)
            for level in range(len(self.models))
            for shard in self._shards
            if self._owner(level, shard) == team.world.rank
        ]
        levels = {level for level, _ in self._places}
        self._machines = {level: self.models[level].prepare(team.kernels) for level in levels}
        self._held: dict[Place, Chains] = {}
        self._swept_ahead: dict[Place, Chains] = {}
        self._accepted = team.zeros(self.links)
        for level, shard in self._places:
            if level in self.simulated:
                population = rungs[level - self.simulated.start][1]
                self._held[level, shard] = self._start(level, shard, population)

    def _owner(self, level: int, shard: int) -> int:
        return self.team.layout.owner(self.top - level, shard, len(self.simulated))

    def _span(self, shard: int) -> slice:
        return share(self.chains, len(self._shards), shard)

    def _start(self, level: int, shard: int, population: Population | None) -> Chains:
        span, device = self._span(shard), self.team.world.device
        if population:
            states, tags = (
                torch.tensor(array[span], device=device)
                for array in (population.states, population.tags)
            )
            return Chains.of(self._machines[level], states, tags)
        assert self.source
        machine = self._machines.get(0) or self.source.model.prepare(self.team.kernels)
        drawn = self._draw(machine, derive(self.key, _START, level), span, 0)
        return Chains.of(self._machines[level], drawn.states, drawn.tags - LINEAGES)

    def _draw(self, machine: Machine, key: int, span: slice, refresh: int) -> Chains:
        assert self.source
        rows = np.zeros((span.stop - span.start, self.source.model.shape.sites + 1), np.uint8)
        with self.team.world.meter.section("reservoir"), self.team.world.deferring_errors():
            self.source.draw(key, self.clock, span, self.chains, rows)
        self.team.world.meter.counts["rows_drawn"] += len(rows)
        drawn = self.team.upload(rows)
        tags = drawn[:, -1].long() + self.clock * LINEAGES
        chains = Chains.of(machine, drawn[:, :-1].contiguous(), tags)
        if sweeps := max(refresh, self.source.sweeps):
            self._sweep(machine, chains, derive(key, 2, self.clock), span, sweeps)
        return chains

    def _sweep(self, machine: Machine, chains: Chains, key: int, span: slice, sweeps: int) -> None:
        with self.team.world.meter.section("sweeps"):
            chains.energy = machine.sweep(chains.states, chains.fields, key, span.start, sweeps)
        self.team.world.meter.counts["chain_sweeps"] += sweeps * len(chains.states)

    def _sweep_rung(self, place: Place, chains: Chains, sweeps: int) -> Chains:
        machine, span = self._machines[place[0]], self._span(place[1])
        if place[0] == self.top and self.clock % _JUMP_EVERY == 0:
            with self.team.world.meter.section("sweeps"):
                self._offer_jumps(machine, chains, span)
        if self.flips:
            key = derive(self.key, _FLIP, self.clock, place[0])
            with self.team.world.meter.section("sweeps"):
                machine.offer_flip(
                    chains.fields, key % self.models[-1].shape.hidden, key, span.start
                )
        self._sweep(machine, chains, derive(self.key, _SWEEP, self.clock, place[0]), span, sweeps)
        return chains

    def _offer_jumps(self, machine: Machine, chains: Chains, span: slice) -> None:
        chosen = slice((self.clock // _JUMP_EVERY - span.start) % _JUMP_STRIDE, None, _JUMP_STRIDE)
        if self._landmarks is None or chosen.start >= len(chains.states):
            return
        kernels, key = self.team.kernels, derive(self.key, _JUMP, self.clock)
        jumps = self._jumps = self._jumps or Jumps(
            self.models[-1].to(kernels.device), self._landmarks
        )
        old = Chains(
            *(
                tensor[chosen].clone(memory_format=torch.contiguous_format)
                for tensor in chains.tensors()
            )
        )
        numbers = torch.arange(span.start, span.stop, device=kernels.device)[chosen]
        tags = (numbers + self.clock) % LINEAGES + self.clock * LINEAGES
        new = Chains.of(machine, jumps.propose(key, span, chosen), tags)
        before, after = (jumps.log_ratio(machine, each.fields, each.energy) for each in (old, new))
        uniform = kernels.uniform(derive(key, 1), span.start, len(chains.states))[chosen]
        kernels.copy_rows(swap_mask(before, after, uniform), new.tensors(), old.tensors())
        for tensor, rows in zip(chains.tensors(), old.tensors(), strict=True):
            tensor[chosen] = rows

    def _draw_bottom(self, refresh: int) -> None:
        for level, shard in self._places:
            if level not in self.simulated:
                key, span = derive(self.key, _DRAW), self._span(shard)
                drawn = self._draw(self._machines[0], key, span, refresh)
                with self.team.world.meter.section("reservoir"):
                    self._held[level, shard] = self._with_anchors(drawn, span)

    def _with_anchors(self, drawn: Chains, span: slice) -> Chains:
        if not (self.source and self.source.anchors):
            return drawn
        picks = self.source.anchors.draw(derive(self.key, _ANCHOR, self.clock), span)
        if len(picks[0]):
            places, numbers, states = map(self.team.upload, picks)
            anchored = Chains.of(
                self._machines[0], states, numbers % LINEAGES + self.clock * LINEAGES
            )
            for target, rows in zip(drawn.tensors(), anchored.tensors(), strict=True):
                target.index_copy_(0, places, rows)
        return self._weighed(0, drawn)

    def _weighed(self, level: int, chains: Chains) -> Chains:
        """At a source with anchors, energies are those of the mixture that it draws from."""
        if level == 0 and self.source and self.source.anchors:
            mixture = self.source.anchors.mixture
            chains.energy = self._machines[0].mixed_energy(chains.fields, chains.energy, mixture)
        return chains

    def advance(self, sweeps: int, refresh: int = 0, log: Tensor | None = None) -> None:
        """One round: sweep every rung, draw from the source, and offer a swap on every link.

        `refresh` sweeps make a stored row a new proposal each time it is drawn.
        """
        for place in self._places:
            if place in self._swept_ahead:
                self._held[place] = self._swept_ahead.pop(place)
            elif place[0] in self.simulated:
                self._sweep_rung(place, self._held[place], sweeps)
        self._draw_bottom(refresh)
        with self.team.world.meter.section("swaps"):
            for parity in (0, 1):
                self._swap(range(parity, self.links, 2), log, True)
        self.clock += 1

    def sweep_ahead(self, sweeps: int) -> None:
        """Do the frozen rungs' next sweeps early, on copies, while messages are under way."""
        if self.top_chains():  # Other ranks sweep their rungs alongside the top's anyway.
            for place in self._places:
                if place[0] in self.simulated[:-1]:
                    copy = Chains(*(tensor.clone() for tensor in self._held[place].tensors()))
                    self._swept_ahead[place] = self._sweep_rung(place, copy, sweeps)

    def _trade(
        self, partners: dict[Place, Place], offer: Callable[[Place], Sequence[Tensor]]
    ) -> dict[Place, list[Tensor]]:
        """Give each place a copy of what its partner offers, wherever the partner is."""
        offers = {place: offer(place) for place in partners}
        received, sends, receives = {}, [], []
        for place, partner in partners.items():
            if partner in offers:
                received[place] = [tensor.clone() for tensor in offers[partner]]
            else:
                received[place] = [torch.empty_like(tensor) for tensor in offers[place]]
                sends += [(self._owner(*partner), tensor) for tensor in offers[place]]
                receives += [(self._owner(*partner), tensor) for tensor in received[place]]
        self.team.world.exchange(sends, receives)
        return received

    def _swap(self, links: range, log: Tensor | None, move: bool) -> None:
        """Both ends of a link draw the same random numbers, so no decision is sent."""
        held, kernels = self._held, self.team.kernels
        partners = {
            (level, shard): (level + 1 if level in links else level - 1, shard)
            for level, shard in self._places
            if level in links or level - 1 in links
        }
        arrived = self._trade(partners, lambda place: (held[place].states, held[place].tags))
        offered = {
            place: self._weighed(place[0], Chains.of(self._machines[place[0]], *arrived[place]))
            for place in partners
        }
        theirs = self._trade(partners, lambda place: (offered[place].energy, held[place].energy))
        for place, partner in partners.items():
            link, span = min(place[0], partner[0]), self._span(place[1])
            mine, other, is_upper = held[place], offered[place], place > partner
            gaps = mine.energy - theirs[place][0], other.energy - theirs[place][1]
            lower, upper = (gaps[1], gaps[0]) if is_upper else (-gaps[0], -gaps[1])
            key = derive(self.key, _SWAP, self.clock, link)
            mask = swap_mask(lower, upper, kernels.uniform(key, span.start, len(lower)))
            if is_upper and log is not None:
                for row, values in enumerate((lower, upper, other.tags, mine.tags, mask)):
                    log[link, row, span] = values
            if move and is_upper:
                self._accepted[link] += mask.sum()
            if move and place[0] in self.simulated:  # Nothing is ever written back to a source.
                kernels.copy_rows(mask, other.tensors(), mine.tensors())

    def _gather_trace(self, log: Tensor) -> Trace:
        values = self.team.world.combine(log).transpose(1, 2, 0, 3)
        return Trace(values[:, :2], values[:, 2:4].astype(np.int64), values[:, 4])

    def trace(self, rounds: int, sweeps: int, refresh: int) -> Trace:
        """Advance, and gather what the swaps saw."""
        log = self.team.zeros(rounds, self.links, 5, self.chains)
        for page in log:
            self.advance(sweeps, refresh, page)
        return self._gather_trace(log)

    def probe(self) -> Trace:
        """What a swap would see now. It moves no chain, so looking never changes a run."""
        log = self.team.zeros(1, self.links, 5, self.chains)
        self._draw_bottom(0)
        for parity in (0, 1):
            self._swap(range(parity, self.links, 2), log[0], False)
        return self._gather_trace(log)

    def take_accepted(self) -> Tensor:
        """This rank's count of swaps on each link since the last call."""
        accepted, self._accepted = self._accepted, self.team.zeros(self.links)
        return accepted

    def top_chains(self) -> list[tuple[slice, Chains]]:
        """This rank's part of the top rung."""
        mine = (place for place in self._places if place[0] == self.top)
        return [(self._span(place[1]), self._held[place]) for place in mine]

    def top_under(self, machine: Machine) -> list[Chains]:
        """The same configurations with another model's fields and energies."""
        return [Chains.of(machine, chains.states, chains.tags) for _, chains in self.top_chains()]

    def replace_top(self, model: Rbm, machine: Machine, chains: Sequence[Chains]) -> None:
        """Put a new model on the top rung, with `chains` from `top_under(machine)`."""
        self.models[self.top], self._machines[self.top], self._jumps = model, machine, None
        mine = (place for place in self._places if place[0] == self.top)
        self._held.update(zip(mine, chains, strict=True))

    def population(self, level: int) -> Population:
        """Gather one rung's chains on every rank."""
        sites = self.models[level].shape.sites
        states = self.team.zeros(self.chains, sites, dtype=torch.uint8)
        tags = self.team.zeros(self.chains)
        for place in self._places:
            if place[0] == level:
                span, chains = self._span(place[1]), self._held[place]
                states[span], tags[span] = chains.states, chains.tags
        self.team.world.add_up(states)
        return Population(states.cpu().numpy(), self.team.world.combine(tags).astype(np.int64))
