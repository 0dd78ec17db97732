"""Held-out rows that have no close relative among the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ptt_dist.errors import InputError

Labels = NDArray[np.int64]  # (rows,) equal for the rows that belong together.
LEAST_SHARE = 0.1  # Of the rows asked for. With fewer, a weaker split is of more use.


@dataclass(frozen=True, eq=False)
class Split:
    train: NDArray[np.int64]  # Sorted, like `test`.
    test: NDArray[np.int64]
    kept_together: tuple[str, ...] = ()
    separated: tuple[str, ...] = ()  # The kinds of relatives that had to be given up.
    warning: str | None = None


def held_out_count(count: int, fraction: float) -> int:
    """Any positive fraction asks for at least one row, if there is a second."""
    if not 0 <= fraction < 1:  # Negated so that NaN is refused too.
        raise InputError(
            f"Cannot hold out a fraction {fraction} of the rows. Give at least 0 and less than 1."
        )
    if count < 1:
        raise InputError("There are no rows to split. Give data with at least one row.")
    return min(max(round(count * fraction), 1), count - 1) if fraction else 0


def _groups(count: int, relatives: list[Labels]) -> Labels:
    """The rows that any chain of relatives links, numbered from 0."""
    own = np.arange(count)
    firsts = [own]
    for labels in relatives:
        _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    links = np.tile(own, len(firsts)), np.concatenate(firsts)
    graph = coo_array((np.ones(len(links[0]), bool), links), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _choose(groups: Labels, wanted: int, seed: int) -> NDArray[np.bool_]:
    """Whole groups at random, never the first row's, with about `wanted` rows in all."""
    sizes = np.bincount(groups)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[order != groups[0]]
    # Large groups come last, so that the held-out rows are not all alike.
    order = order[np.argsort(2 * sizes[order] > wanted, kind="stable")]
    taken, lacking = np.zeros(len(sizes), bool), wanted
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        if size <= lacking:
            taken[group], lacking = True, lacking - size
    if lacking and len(left := order[~taken[order]]):
        smallest = left[np.argmin(sizes[left])]
        excess = sizes[smallest] - lacking
        bearable = excess <= min(2 * wanted, (len(groups) - wanted) / 2)
        taken[smallest] = bearable and (excess < lacking or 2 * lacking > wanted)
    return taken[groups]


def holdout_split(
    count: int, fraction: float, seed: int, relatives: Mapping[str, Labels] | None = None
) -> Split:
    """Hold out about `fraction` of `count` rows, but never row 0, which is usually the query.

    Each named kind of `relatives` stays on one side. If that leaves next to nothing to hold out,
    the kinds are given up from the first on, with a warning.
    """
    wanted = held_out_count(count, fraction)
    if not wanted:
        return Split(np.arange(count), np.arange(0))
    kinds, labels = tuple(relatives or {}), list((relatives or {}).values())
    for given_up in range(len(kinds) + 1):
        groups = _groups(count, labels[given_up:])
        if not given_up:
            sizes = np.bincount(groups)
        held = _choose(groups, wanted, seed)
        if (size := int(held.sum())) >= LEAST_SHARE * wanted:
            break
    cause = (
        f"The rows form {len(sizes):,} group(s) of {' or '.join(kinds)}, and the largest has "
        f"{sizes.max():,} of the {count:,} rows"
    )
    warning = None
    if given_up:
        warning = (
            f"{cause}, so {wanted:,} cannot be held out in whole groups. The split therefore "
            f"separates {' and '.join(kinds[:given_up])}, and the held-out likelihood says little "
            "about unrelated rows. Give --test a split of your own, or use --holdout 0."
        )
    elif abs(size - wanted) > max(2, wanted / 4):
        warning = f"{cause}, so {size:,} rows are held out instead of {wanted:,}."
    train, test = np.flatnonzero(~held), np.flatnonzero(held)
    return Split(train, test, kinds[given_up:], kinds[:given_up], warning)
