"""Clustered families of any size, with known subfamilies and an exact likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ptt_dist.data.alphabet import BINARY, BY_NAME, PROTEIN, Alphabet
from ptt_dist.data.table import Table, row_blocks
from ptt_dist.errors import InputError

# Probabilities are whole multiples of 1 / _LEVELS, so a draw is one look-up and is still exact.
_LEVELS = 1024
_DIVERGED_SITES = 0.3  # The fraction of sites at which a subfamily leaves the ancestor.
_SHARE_SLACK = 0.02  # Lets 0.33/0.33/0.33 pass.
# Any two differ in 10 or 11 pixels; no four images of 16 pixels are all 11 apart.
_MODES = ("0000000000000000", "1111111111100000", "1111110000011111", "0000001111111111")


@dataclass(frozen=True, eq=False)
class Family:
    """Rows drawn from a mixture of subfamilies, within each of which sites are independent."""

    table: Table
    labels: np.ndarray  # (rows,) the subfamily of each row
    shares: np.ndarray  # (subfamilies,)
    profiles: np.ndarray  # (subfamilies, sites, states) probabilities; 2 states for binary data

    def log_likelihood(self, rows: np.ndarray) -> np.ndarray:
        """The exact (n,) log-probability of each row under the mixture."""
        return logsumexp(self._log_joint(rows), axis=1)

    def assign(self, rows: np.ndarray) -> np.ndarray:
        """The (n,) most probable subfamily of each row."""
        return self._log_joint(rows).argmax(axis=1)

    def _log_joint(self, rows: np.ndarray) -> np.ndarray:
        subfamilies, sites, states = self.profiles.shape
        logs = np.log(self.profiles).reshape(subfamilies, -1)
        joint = np.empty((len(rows), subfamilies))
        for block in row_blocks(len(rows), sites):
            units = rows[block] + np.arange(sites) * states
            for label in range(subfamilies):
                joint[block, label] = logs[label].take(units).sum(axis=1)
        return joint + np.log(self.shares)


def generate_family(
    rows: int = 5000,
    columns: int = 60,
    alphabet: Alphabet = PROTEIN,
    shares: Sequence[float] = (0.4, 0.3, 0.2, 0.1),
    seed: int = 0,
) -> Family:
    """Draw a family. The profiles do not depend on `rows` or on the values of the shares."""
    for name, value, least in (("rows", rows, 1), ("columns", columns, 1), ("seed", seed, 0)):
        if value < least:
            raise InputError(f"A family cannot have {name}={value}. Give {least} or more.")
    weights = np.array(shares, dtype=np.float64)
    spelled = "/".join(str(share) for share in weights)
    if not ((weights > 0).all() and abs(weights.sum() - 1) <= _SHARE_SLACK):
        raise InputError(
            f"A family cannot have shares={spelled}. "
            "Give positive shares that add up to 1, such as 0.7/0.3."
        )
    weights /= weights.sum()
    try:
        states = np.empty((rows, columns), dtype=np.uint8)
    except (MemoryError, ValueError):
        raise InputError(
            f"A family of {rows:,} × {columns:,} does not fit in memory, at one byte per cell. "
            "Ask for fewer rows or columns."
        ) from None

    rng = np.random.default_rng(seed)
    profiles = _draw_profiles(len(weights), columns, alphabet, rng)
    # Every state keeps one level, so that every row has a finite likelihood.
    levels = 1 + _apportion(profiles, _LEVELS - alphabet.states)
    labels = rng.permutation(np.repeat(np.arange(len(weights)), _apportion(weights, rows)))
    _fill_rows(states, labels, levels, rng)

    name = alphabet.name.lower() if alphabet in BY_NAME.values() else alphabet.letters
    source = (
        f"builtin:family,rows={rows},columns={columns},alphabet={name},shares={spelled},seed={seed}"
    )
    return Family(Table(states, alphabet, source), labels, weights, levels / _LEVELS)


def generate_modes(rows: int = 10_000, noise: float = 0.01, seed: int = 0) -> Family:
    """4 × 4 images: four modes in equal shares, each pixel flipped with probability `noise`."""
    if not (0 < noise < 1 and 1 <= rows <= 10**8 and seed >= 0):
        raise InputError(
            f"The four modes cannot have rows={rows}, noise={noise}, seed={seed}. "
            "Give 1 to 100,000,000 rows, a noise between 0 and 1, and a seed of 0 or more."
        )
    modes, shares = np.array([[*map(int, mode)] for mode in _MODES], np.uint8), np.full(4, 0.25)
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(4), _apportion(shares, rows)))
    states = modes[labels]
    for block in row_blocks(*states.shape):
        states[block] ^= rng.random(states[block].shape) < noise
    table = Table(states, BINARY, f"builtin:modes,rows={rows},noise={noise},seed={seed}")
    profiles = np.where(modes[:, :, None] == np.arange(2), 1 - noise, noise)
    return Family(table, labels, shares, profiles)


def _draw_profiles(
    subfamilies: int, sites: int, alphabet: Alphabet, rng: np.random.Generator
) -> np.ndarray:
    """An ancestor with conserved and variable sites; each subfamily redraws some of them."""
    first = int(alphabet.letters[0] == "-" and alphabet.states > 2)  # A gap is never the consensus.
    residues = alphabet.states - first

    def around(consensus: np.ndarray, conservation: np.ndarray) -> np.ndarray:
        # A sparse Dirichlet: each site tolerates a few substitutions, not all alike.
        profile = rng.dirichlet(np.full(alphabet.states, 0.4), len(consensus))
        profile *= 1 - conservation[:, None]
        profile[np.arange(len(consensus)), first + consensus] += conservation
        return profile

    consensus = rng.integers(residues, size=sites)
    profiles = np.tile(around(consensus, rng.beta(1.2, 0.8, sites)), (subfamilies, 1, 1))
    for profile in profiles:
        changed = rng.choice(sites, max(1, round(_DIVERGED_SITES * sites)), replace=False)
        other = (consensus[changed] + rng.integers(1, residues, len(changed))) % residues
        profile[changed] = around(other, rng.uniform(0.6, 0.95, len(changed)))
    return profiles


def _apportion(shares: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers that add up to `total` along the last axis, by largest remainder."""
    exact = shares * total
    whole = np.floor(exact).astype(np.int64)
    rank = np.argsort(np.argsort(whole - exact, axis=-1, kind="stable"), axis=-1)
    return whole + (rank < total - whole.sum(axis=-1, keepdims=True))


def _fill_rows(
    out: np.ndarray, labels: np.ndarray, levels: np.ndarray, rng: np.random.Generator
) -> None:
    subfamilies, sites, states = levels.shape
    every_state = np.tile(np.arange(states, dtype=np.uint8), subfamilies * sites)
    urns = np.repeat(every_state, levels.ravel())  # _LEVELS tickets per subfamily and site.
    starts = np.arange(subfamilies * sites).reshape(subfamilies, sites) * _LEVELS
    for block in row_blocks(*out.shape):
        tickets = starts[labels[block]]
        tickets += rng.integers(_LEVELS, size=tickets.shape, dtype=np.uint16)
        out[block] = urns.take(tickets)
