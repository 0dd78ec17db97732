"""Brings a ladder of fixed models to equilibrium, and measures its links, by counting renewals.

A configuration is *renewed* when it is replaced by one that came up from the source. Gibbs sweeps
may never leave a cluster, so only renewal is sure to forget the past. The mean age of the top
configurations, in rounds since they left the source, thus bounds every autocorrelation time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ptt_dist.errors import PttError
from ptt_dist.sampling.chains import Trace
from ptt_dist.sampling.estimate import Bennett, Estimate, effective_lineages
from ptt_dist.sampling.ladder import Ladder

MIN_ACCEPTANCE = 0.1  # Under this, a link's two models overlap too little to be trusted.
SETTLED_SHARE = 5e-4  # Of stale configurations, at which the warm-up ends.
ROUNDS_PER_LINK = 400  # It ends here too, and fails if more than STUCK_SHARE are stale.
STUCK_SHARE = 0.02
REFRESH_SWEEPS = 1
_STRIDE = 8  # Rounds between looks.


class Unsound(PttError):
    """The ladder has left equilibrium. All ranks raise this together."""


class NotRenewed(Unsound):
    """Some mode of a rung is too light in the rung below. A rung between the two may mend that."""


@dataclass(frozen=True)
class Mixing:
    warm_up: int  # Rounds.
    age: float  # Mean rounds since the top configurations left the source.
    lineages: float  # Their effective number on the top rung.

    @property
    def spacing(self) -> int:
        return math.ceil(self.age)


@dataclass(frozen=True)
class Link:
    log_ratio: Estimate
    acceptance: float


def require_overlap(acceptance: float, proposals: int) -> None:
    """Fail a link that is under the floor by more than the chance of so few `proposals`."""
    chance = 2 * math.sqrt(MIN_ACCEPTANCE * (1 - MIN_ACCEPTANCE) / proposals)
    if not acceptance >= MIN_ACCEPTANCE - min(chance, MIN_ACCEPTANCE * 0.9):  # NaN fails too.
        raise Unsound(f"swap acceptance fell to {acceptance:.3f}, under {MIN_ACCEPTANCE}")


def _look(ladder: Ladder, rounds: int, sweeps: int) -> Trace:
    trace = ladder.trace(rounds, sweeps, REFRESH_SWEEPS)
    ladder.team.stop_if_agreed()
    return trace


def thermalise(ladder: Ladder, sweeps: int) -> Mixing:
    """Run until the top rung holds nothing that left the source in the first half of the time.

    Waiting only for the first configurations to go would miss a mode that is still filling: its
    arrivals stay long, and that is what shows.
    """
    start = ladder.clock
    limit = ROUNDS_PER_LINK * ladder.links**2  # Configurations diffuse along the ladder.
    while True:
        trace = _look(ladder, _STRIDE, sweeps)
        births, elapsed = trace.births[-1, 1].clip(min=start), ladder.clock - start
        stale = float((births[-1] < start + elapsed / 2).mean())
        if stale <= SETTLED_SHARE or (elapsed >= limit and stale <= STUCK_SHARE):
            break
        if elapsed >= limit:
            raise NotRenewed(f"{stale:.0%} of the chains were not renewed in {limit // 2} rounds")
    age = ladder.clock - (_STRIDE + 1) / 2 - float(births.mean())
    return Mixing(ladder.clock - start, age, effective_lineages(trace.lineages[-1, 1]))


def measure_links(
    ladder: Ladder, sweeps: int, draws: int, spacing: int, on_draw: Callable[[], None] | None = None
) -> list[Link]:
    """Run `draws` times `spacing` rounds, calling `on_draw` after each `spacing` of them."""
    ratios = [Bennett() for _ in range(ladder.links)]
    acceptance = [0.0] * ladder.links
    for _ in range(draws):
        for done in range(0, spacing, 2 * _STRIDE):
            rounds = min(2 * _STRIDE, spacing - done)
            trace = _look(ladder, rounds, sweeps)
            lineages = trace.lineages
            for link, ratio in enumerate(ratios):
                ratio.add(trace.gaps[link], lineages[link])
                acceptance[link] += float(trace.accepted[link].mean()) * rounds / (draws * spacing)
        if on_draw:
            on_draw()
    return [Link(ratio.estimate(), rate) for ratio, rate in zip(ratios, acceptance, strict=True)]


def glance_at_links(ladder: Ladder) -> list[Link]:
    """A rough measurement from the chains as they stand, which it leaves untouched."""
    trace, links = ladder.probe(), []
    for gaps, lineages, accepted in zip(trace.gaps, trace.lineages, trace.accepted, strict=True):
        ratio = Bennett()
        ratio.add(gaps, lineages)
        links.append(Link(ratio.estimate(), float(accepted.mean())))
    return links
