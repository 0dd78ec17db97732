"""The grid of ranks: R groups of rungs × S shards of chains, and perhaps one for the reservoir."""

import re
from dataclasses import dataclass

from ptt_dist.errors import InputError


def share(total: int, parts: int, index: int) -> slice:
    """Part `index` of `total` things; sizes differ by at most one."""
    return slice(total * index // parts, total * (index + 1) // parts)


@dataclass(frozen=True)
class Layout:
    """Rank g·S + s holds shard s of group g. Group 0 has the top rung; the reservoir is last."""

    groups: int
    shards: int
    reservoir_rank: bool = False

    def __str__(self) -> str:
        return f"{self.groups}x{self.shards}" + "+1" * self.reservoir_rank

    @property
    def size(self) -> int:
        return self.groups * self.shards + self.reservoir_rank

    def owner(self, depth: int, shard: int, simulated: int) -> int:
        """The rank of the rung `depth` below the top. At depth `simulated` is the reservoir."""
        if depth == simulated and self.reservoir_rank:
            return self.size - 1
        if self.groups > simulated:
            return depth * self.shards + shard
        return min(depth, simulated - 1) * self.groups // simulated * self.shards + shard


def possible_layouts(size: int, chains: int) -> list[Layout]:
    """Every layout of `size` ranks that leaves no shard without chains, the fastest first."""
    return [
        Layout(groups, (size - extra) // groups, extra)
        for extra in (False, True)
        for groups in range(1, size - extra + 1)
        if (size - extra) % groups == 0 and (size - extra) // groups <= chains
    ]


def parse_layout(text: str) -> Layout:
    match = re.fullmatch(r"([1-9]\d{0,5})[x×]([1-9]\d{0,5})(\+1)?", text.strip().lower())
    if not match:
        raise InputError(
            f"--layout {text!r} is not a layout. Write RxS or RxS+1, such as 1x4 or 2x2+1: "
            "R groups of rungs, S shards of chains, and +1 for a rank that holds the reservoir."
        )
    return Layout(int(match[1]), int(match[2]), bool(match[3]))


def choose_layout(text: str | None, size: int, chains: int) -> Layout:
    """The layout that `text` names. The default has one group, so swaps need no messages."""
    possible = possible_layouts(size, chains)
    if text is None:
        return possible[0]
    layout = parse_layout(text)
    if layout not in possible:
        cause = (
            f"needs {layout.size} ranks, but the job has {size}"
            if layout.size != size
            else f"has more shards than the {chains} chains"
        )
        raise InputError(
            f"--layout {layout} {cause}. Possible layouts: {', '.join(map(str, possible))}."
        )
    return layout
