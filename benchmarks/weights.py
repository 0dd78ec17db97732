"""The time of the search for homologues, and the error of its estimate for large families.

    python benchmarks/weights.py [FAMILY…] [--rows 100000] [--columns 300] [--threads 2]

An exact search is checked against NumPy on 20 rows; an estimate against the exact counts of 2,000.
"""

import argparse
import time

import numpy as np
from tables import heading, introduce, row

from ptt_dist.data.generate import generate_family
from ptt_dist.data.homologues import Workers, count_homologues, find_homologues
from ptt_dist.data.split import holdout_split
from ptt_dist.data.table import row_blocks


def mutated(rows: np.ndarray, rates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for block in row_blocks(*rows.shape):
        part = rows[block]
        changed = rng.random(part.shape, np.float32) < rates[block, None]
        part[changed] = rng.integers(21, size=changed.sum(), dtype=np.uint8)
    return rows


def star(count: int, columns: int, rate: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    ancestor = rng.integers(21, size=columns, dtype=np.uint8)
    return mutated(np.tile(ancestor, (count, 1)), np.full(count, rate), rng)


def tree(count: int, columns: int) -> np.ndarray:
    """Each new row descends from an earlier one, so clusters come in all sizes."""
    rng, rows = np.random.default_rng(0), star(1, columns, 0)
    while lacking := count - len(rows):
        parents = rng.integers(len(rows), size=min(3 * len(rows), lacking))
        rows = np.vstack([rows, mutated(rows[parents], rng.exponential(0.12, len(parents)), rng)])
    return rows[rng.permutation(count)]


FAMILIES = {
    "built-in": lambda count, columns: generate_family(count, columns).table.rows,
    "tree": tree,
    "pairs-at-65": lambda count, columns: star(count, columns, 0.205),
    "pairs-at-80": lambda count, columns: star(count, columns, 0.112),
    "pairs-at-96": lambda count, columns: star(count, columns, 0.02),
}


def errors(rows: np.ndarray, counts: np.ndarray, clusters: np.ndarray, workers: Workers) -> str:
    rng = np.random.default_rng(1)
    sample = rng.choice(len(rows), 2000, replace=False)
    exact, estimate = 1 / count_homologues(rows, sample, workers), 1 / counts[sample]
    off = np.abs(estimate / exact - 1)
    split = holdout_split(len(rows), 0.1, 0, {"homologues": clusters})
    held = rng.choice(split.test, 2000, replace=False)
    inside = count_homologues(rows[split.test], np.searchsorted(split.test, held), workers)
    leaks = count_homologues(rows, held, workers) > inside
    return (
        f"effective number {estimate.sum() / exact.sum() - 1:+.1%}; {(off == 0).mean():.1%} of "
        f"weights exact, mean error {off.mean():.1%}; {leaks.mean():.1%} of held-out rows have a "
        "homologue in training" + " (one cluster)" * bool(split.separated)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    for name, default in (("rows", 100_000), ("columns", 300), ("threads", 2)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    workers = Workers(given.threads)
    introduce(f"{given.rows:,} × {given.columns:,}, {given.threads} thread(s)")
    heading("Homologues", ("Family", "Seconds", "CPU seconds", "Effective rows", "Check"))
    find_homologues(star(2, 2, 1))  # Compiles.
    for name in given.families:
        rows = FAMILIES[name](given.rows, given.columns)
        began = np.array([time.perf_counter(), time.process_time()])
        found = find_homologues(rows, workers)
        seconds = [time.perf_counter(), time.process_time()] - began
        if found.exact:
            for one in range(0, len(rows), max(1, len(rows) // 20)):
                same = (rows == rows[one]).sum(1)
                assert found.counts[one] == (5 * same >= 4 * given.columns).sum()
        check = "exact" if found.exact else errors(rows, found.counts, found.clusters, workers)
        row(name, *seconds.round(1), f"{(1 / found.counts).sum():,.1f}", check)


if __name__ == "__main__":
    main()
