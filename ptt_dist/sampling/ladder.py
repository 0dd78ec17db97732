"""The one ladder: rungs of chains that sweep and swap, spread over the grid of ranks.

Levels count from the bottom; level 0 is the source, if there is one. Link k joins levels k and
k + 1. Without a source, a single rung is plain persistent chains.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ptt_dist.kernels.counters import derive
from ptt_dist.kernels.interface import Machine
from ptt_dist.model.rbm import Rbm
from ptt_dist.parallel.layout import share
from ptt_dist.sampling.chains import Chains, Population, Trace
from ptt_dist.sampling.estimate import LINEAGES
from ptt_dist.sampling.jumps import Jumps
from ptt_dist.sampling.sources import Source
from ptt_dist.sampling.team import Team

_DRAW, _SWEEP, _SWAP, _START, _ANCHOR, _FLIP, _JUMP = range(7)  # Branches of a ladder's key.
Place = tuple[int, int]  # Level and shard.


def swap_mask(gap_lower: Tensor, gap_upper: Tensor, uniform: Tensor) -> Tensor:
    """Which pairs of chains trade configurations. A gap is H_upper − H_lower; NaN never swaps."""
    return uniform.log() < gap_upper - gap_lower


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
        jumps: Jumps | None = None,
    ) -> None:
        """`rungs` go from bottom to top. One without a population starts from the source.

        With `flips`, each round also offers to flip one hidden unit of every chain. With
        `jumps`, some of the top rung's chains are offered a jump.
        """
        self.flips, self._jumps = flips, jumps
        self.team, self.source, self.chains, self.key, self.clock = team, source, chains, key, clock
        models = [*([source.model] if source else []), *(model for model, _ in rungs)]
        self.model, self.top, self.links = models[-1], len(models) - 1, len(models) - 1
        self.simulated = range(len(models) - len(rungs), len(models))
        self._shards = range(team.layout.shards)
        self._places = [
            (level, shard)
            for level in range(len(models))
            for shard in self._shards
            if self._owner(level, shard) == team.world.rank
        ]
        levels = {level for level, _ in self._places}
        prepared = cache(lambda model: model.prepare(team.kernels))
        self._machines: dict[int, Machine] = {level: prepared(models[level]) for level in levels}
        self._held: dict[Place, Chains] = {}
        self._swept_ahead: dict[Place, Chains] = {}
        self._swaps: dict[int, Tensor] = {}  # The last round's masks, by link.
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
        self.team.world.meter.counts["chain_sweeps"] += sweeps * (span.stop - span.start)

    def _sweep_rung(self, place: Place, chains: Chains, sweeps: int) -> Chains:
        level, span = place[0], self._span(place[1])
        machine = self._machines[level]
        with self.team.world.meter.section("sweeps"):
            if self._jumps and level == self.top:
                key = derive(self.key, _JUMP, self.clock)
                self._jumps.offer(self.model, machine, chains, span, key, self.clock)
            if self.flips:
                key = derive(self.key, _FLIP, self.clock, level)
                machine.offer_flip(chains.fields, key % self.model.shape.hidden, key, span.start)
        self._sweep(machine, chains, derive(self.key, _SWEEP, self.clock, level), span, sweeps)
        return chains

    def _draw_bottom(self, refresh: int) -> None:
        for level, shard in self._places:
            if level in self.simulated:
                continue
            machine, span = self._machines[0], self._span(shard)
            drawn = self._draw(machine, derive(self.key, _DRAW), span, refresh)
            with self.team.world.meter.section("reservoir"):
                if self.source and self.source.anchors:
                    key = derive(self.key, _ANCHOR, self.clock)
                    self.source.anchors.mix_into(machine, drawn, span, key, self.clock)
                self._held[level, shard] = self._weighed(0, drawn)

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
        self._swaps.clear()
        for place in self._places:
            if place in self._swept_ahead:
                self._held[place] = self._swept_ahead.pop(place)
            elif place[0] in self.simulated:
                self._sweep_rung(place, self._held[place], sweeps)
        self._draw_bottom(refresh)
        with self.team.world.meter.section("swaps"):
            self._swap_all(log, move=True)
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
        """Give each place what its partner offers, wherever the partner is."""
        offers = {place: offer(place) for place in partners}
        received, sends, receives = {}, [], []
        for place, partner in partners.items():
            if partner in offers:
                received[place] = list(offers[partner])
            else:
                received[place] = [torch.empty_like(tensor) for tensor in offers[place]]
                sends += [(self._owner(*partner), tensor) for tensor in offers[place]]
                receives += [(self._owner(*partner), tensor) for tensor in received[place]]
        self.team.world.exchange(sends, receives)
        return received

    def _swap_all(self, log: Tensor | None, move: bool) -> None:
        for parity in range(min(2, self.links)):
            self._swap(range(parity, self.links, 2), log, move)

    def _swap(self, links: range, log: Tensor | None, move: bool) -> None:
        """Both ends of a link draw the same random numbers, so no decision is sent."""
        held, kernels = self._held, self.team.kernels
        partners = {
            (level, shard): (level + 1 if level in links else level - 1, shard)
            for level, shard in self._places
            if level in links or level - 1 in links
        }
        arrived = self._trade(partners, lambda place: (held[place].states, held[place].tags))
        offered = {}
        for place, partner in partners.items():
            states, tags = arrived[place]
            if place > partner:  # The lower end moves first, and may be on this rank.
                states, tags = states.clone(), tags.clone()
            offered[place] = self._weighed(
                place[0], Chains.of(self._machines[place[0]], states, tags)
            )
        theirs = self._trade(partners, lambda place: (offered[place].energy, held[place].energy))
        masks: dict[Place, Tensor] = {}
        for place, partner in reversed(partners.items()):
            if partner in masks:
                masks[place] = masks[partner]
                continue
            link, span = min(place[0], partner[0]), self._span(place[1])
            mine, other, is_upper = held[place], offered[place], place > partner
            gaps = mine.energy - theirs[place][0], other.energy - theirs[place][1]
            lower, upper = (gaps[1], gaps[0]) if is_upper else (-gaps[0], -gaps[1])
            key = derive(self.key, _SWAP, self.clock, link)
            mask = masks[place] = swap_mask(
                lower, upper, kernels.uniform(key, span.start, lower.shape[0])
            )
            if is_upper and log is not None:
                log[link, :, span] = torch.stack([lower, upper, other.tags, mine.tags, mask])
            if is_upper and move:
                self._swaps[link] = mask
        for place in partners:
            if move and place[0] in self.simulated:  # Nothing is ever written back to a source.
                kernels.copy_rows(masks[place], offered[place].tensors(), held[place].tensors())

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
        self._swap_all(log[0], move=False)
        return self._gather_trace(log)

    def count_swaps(self, counts: Tensor) -> None:
        """Add this rank's swaps of the last round to `counts`, which has one entry per link."""
        if links := sorted(self._swaps):  # A rank's links are neighbours.
            masks = torch.stack([self._swaps[link] for link in links])
            counts[links[0] : links[-1] + 1].add_(masks.sum(1))

    def top_chains(self) -> list[tuple[slice, Chains]]:
        """This rank's part of the top rung."""
        mine = (place for place in self._places if place[0] == self.top)
        return [(self._span(place[1]), self._held[place]) for place in mine]

    def top_under(self, machine: Machine) -> list[Chains]:
        """The same configurations with another model's fields and energies."""
        return [Chains.of(machine, chains.states, chains.tags) for _, chains in self.top_chains()]

    def replace_top(self, model: Rbm, machine: Machine, chains: Sequence[Chains]) -> None:
        """Put a new model on the top rung, with `chains` from `top_under(machine)`."""
        self.model, self._machines[self.top] = model, machine
        mine = (place for place in self._places if place[0] == self.top)
        self._held.update(zip(mine, chains, strict=True))

    @property
    def machine(self) -> Machine:
        """The top rung's, on the ranks that hold some of it."""
        return self._machines[self.top]

    def temper(self, machine: Machine, betas: Sequence[float]) -> None:
        """Give each simulated rung under the top the model of `machine` times its level's β."""
        for level, shard in self._places:
            if level in self.simulated[:-1]:
                tempered = self._machines[level] = machine.tempered(betas[level])
                chains = self._held[level, shard]
                self._held[level, shard] = Chains.of(tempered, chains.states, chains.tags)

    def population(self, level: int) -> Population:
        """Gather one rung's chains on every rank."""
        sites = self.model.shape.sites
        states = self.team.zeros(self.chains, sites, dtype=torch.uint8)
        tags = self.team.zeros(self.chains)
        for place in self._places:
            if place[0] == level:
                span, chains = self._span(place[1]), self._held[place]
                states[span], tags[span] = chains.states, chains.tags
        self.team.world.add_up(states)
        return Population(states.cpu().numpy(), self.team.world.combine(tags).astype(np.int64))
