"""Trains with default settings and 16 hidden units, and judges each run by enumeration.

    python benchmarks/exactness.py [--data FOLDER] [--seeds 0 1 2] [--sets hgd ...]

Prints a Markdown table, and exits with status 1 if a run misses a bound.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import ptt_dist
from ptt_dist.data.clusters import find_clusters, share_error
from ptt_dist.data.read import load_table
from ptt_dist.model.exact import Enumeration
from ptt_dist.model.rbm import Rbm

# The files, the updates, and the lowest acceptable exact test likelihood.
SETS = {
    "hgd": ("hgd/hgd_{}.txt.gz", 3000, -405.0),
    "chorismate_mutase": ("proteins/chorismate_mutase_{}.fasta.gz", 2000, -145.0),
    "pf13354": ("proteins/pf13354_{}.fasta.gz", 2000, -291.5),
}
MAX_LOG_Z_ERROR, MAX_SIGMAS, MAX_SHARE_ERROR, SAMPLES = 0.5, 4, 0.10, 20_000


def judge(folder: Path, keep: Path, name: str, seed: int, settings: dict[str, str]) -> bool:
    pattern, updates, floor = SETS[name]
    train, test = (folder / pattern.format(part) for part in ("train", "test"))
    out, start = keep / f"{name}_{seed}", time.perf_counter()
    settings = {"weights": "none", **settings}  # The floors and the shares are of unweighted rows.
    run = ptt_dist.train(
        train, out, test=test, hidden=16, updates=updates, seed=seed, threads=1, **settings
    )
    seconds = time.perf_counter() - start
    result, model = run.evaluate(), Rbm.from_arrays(run.parameters())
    rewinds = sum(line["event"] == "rewind" for line in run.metrics())
    data, samples = load_table(train), Enumeration(model).sample(SAMPLES, seed)
    # k-means has several optima, and the share error depends on which: take the worst of some.
    clusterings = (find_clusters(data.rows, data.alphabet, seed=number) for number in range(3))
    shares = max(share_error(clusters, data.rows, samples) for clusters in clusterings)
    miss, error = result.log_z - result.exact_log_z, result.log_z_error
    passed = (
        result.exact_log_likelihood >= floor
        and abs(miss) <= min(MAX_LOG_Z_ERROR, MAX_SIGMAS * error)
        and error <= MAX_LOG_Z_ERROR
        and result.verdict in ("consistent", "unaudited")
        and shares <= MAX_SHARE_ERROR
    )
    print(
        f"| {name} | {seed} | {result.exact_log_likelihood:.2f} | {miss:+.3f} | {error:.3f} "
        f"| {shares:.3f} | {result.rungs} | {rewinds} | {seconds:.0f} | {result.verdict} "
        f"| {'yes' if passed else 'NO'} |",
        flush=True,
    )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs there")
    given = parser.parse_args()
    settings = dict(pair.split("=", 1) for pair in given.set)
    print(
        "| Data | Seed | Exact test likelihood | log Z − exact | Its standard error "
        "| Share error | Rungs | Rewinds | Seconds | Verdict | Within bounds |\n"
        + "|---" * 11
        + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        places = given.data, given.keep or Path(scratch)
        passed = [
            judge(*places, name, seed, settings) for seed in given.seeds for name in given.sets
        ]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
