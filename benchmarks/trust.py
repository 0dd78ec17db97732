"""Checks the audit, the error bars and the samples against exact answers.

    python benchmarks/trust.py verdicts|literal|errors|samples|rare [--seeds N] [--runs RUN ...]

Prints one line per case. `samples` also judges the enumerable `--runs`, such as those that
`exactness.py --keep` leaves.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

import ptt_dist
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.builtin import builtin_family
from ptt_dist.data.clusters import find_clusters, share_error
from ptt_dist.data.read import load_table
from ptt_dist.model.exact import Enumeration
from ptt_dist.model.rbm import Rbm
from ptt_dist.storage.folder import RunFolder

PRODUCTS = [
    ("sound", "sound"),
    ("sound", "drifted"),
    ("sound", "hidden_mode"),
    ("pcd", "collapsed"),
]
LITERAL = {"centre": False, "shrink": 0, "step_cap": 0, "decay": 0, "lr": 0.01}
PAPER_SAMPLER = {"anchors": 0, "flips": False, "jumps": 0}


def exact_samples(arrays, count=100_000, seed=0):
    return Enumeration(Rbm.from_arrays(arrays)).sample(count, seed)


def product(given, names, path):
    """Write the block-diagonal product of two HGD models; return randomly paired data for it."""
    parts = [np.load(given.data / "models" / f"hgd_{name}.npz") for name in names]
    biases = {
        key: np.concatenate([p[key] for p in parts]) for key in ("visible_bias", "hidden_bias")
    }
    np.savez(path, weights=block_diag(*(p["weights"] for p in parts)), alphabet="01", **biases)
    rows = load_table(given.data / "hgd" / "hgd_train.txt.gz").rows
    return np.hstack([rows, np.random.default_rng(0).permutation(rows)])


def verdicts(given, scratch):
    lines = (given.data / "models" / "expected.tsv").read_text().splitlines()[1:]
    cases = {
        name: (given.data / "models" / name, given.data / data, float(claim), float(exact), verdict)
        for name, data, claim, exact, verdict, _ in (line.split("\t") for line in lines)
    }
    for names in PRODUCTS:
        path, parts = scratch / f"{'×'.join(names)}.npz", [cases[f"hgd_{n}.npz"] for n in names]
        sums = (sum(part[index] for part in parts) for index in (2, 3))
        verdict = "consistent" if set(names) == {"sound"} else "unreliable"
        cases[path.name] = path, product(given, names, path), *sums, verdict
    for name in ("hgd_sound.npz", "chorismate_mutase_sound.npz"):
        path, data, _, exact, _ = cases[name]
        cases[f"{name}, 5 nats too high"] = path, data, exact + 5, exact, "inconclusive"
    for name, (path, data, claim, exact, verdict) in cases.items():
        right, misses, seconds = 0, [], []
        for seed in given.seeds[: 1 if verdict == "inconclusive" else None]:
            start = time.perf_counter()
            audit = ptt_dist.audit(path, data, claimed_log_z=claim, seed=seed, threads=1)
            seconds.append(time.perf_counter() - start)
            misses.append(abs(audit.log_z - exact))
            right += audit.verdict == verdict
        print(
            f"{name}: {verdict} in {right} of {len(misses)}; log Z within {max(misses):.2f}; "
            f"at most {max(seconds):.0f} s"
        )


def literal(given, scratch):
    """The paper's optimiser; on odd seeds, its sampler too."""
    for seed in given.seeds:
        out, sampler = scratch / str(seed), PAPER_SAMPLER if seed % 2 else {}
        settings = {**LITERAL, **sampler, "chains": 1000, "batch": 1000, "rounds": 2, "sweeps": 5}
        with suppress(ptt_dist.PttError):  # Giving up leaves a verdict too.
            data = given.data / "hgd" / "hgd_train.txt.gz"
            ptt_dist.train(
                data, out, hidden=16, updates=given.updates, seed=seed, threads=1, **settings
            )
        result, lines = ptt_dist.Run(out).evaluate(), ptt_dist.Run(out).metrics()
        causes = [line["cause"] for line in lines if line["event"] == "rewind"]
        print(
            f"seed {seed}{', paper sampler' * bool(sampler)}: {result.verdict} at update "
            f"{result.updates}; log Z − exact {result.log_z - result.exact_log_z:+.2f}; "
            f"{len(causes)} rewinds, {sum('audit' in cause for cause in causes)} by the audit"
        )


def errors(given, scratch):
    settings = {"hidden": 8, "updates": 250, "chains": 256, "batch": 256, "reservoir": 4096}
    misses, bars = np.empty((2, 40))
    for seed in range(40):
        data, out = "builtin:family,rows=2000,columns=48", scratch / str(seed)
        result = ptt_dist.train(
            data, out, seed=seed, audit="off", threads=1, weights="none", **settings
        ).evaluate()
        misses[seed], bars[seed] = result.log_z - result.exact_log_z, result.log_z_error
    spread = np.sqrt(np.mean(misses**2))
    print(
        f"{(abs(misses) <= 2 * bars).sum()} of 40 within two standard errors; median error bar "
        f"{np.median(bars):.4f}; real spread {spread:.4f}; {result.rungs} rungs in the last"
    )


def samples(given, scratch):
    def judge(name, run, exact):
        saved, start = SavedModel.load(RunFolder(run.path)), time.perf_counter()
        drawn, seconds = run.sample(10_000, threads=1), time.perf_counter() - start
        error = share_error(
            find_clusters(saved.rows.train.sample, saved.alphabet), drawn.rows, exact
        )
        print(f"{name}: share error {error:.3f}; worth {drawn.effective_count}; {seconds:.0f} s")

    for run in map(ptt_dist.Run, given.runs):
        judge(run.path.name, run, exact_samples(run.parameters()))
    sound, square = given.data / "models" / "hgd_sound.npz", scratch / "square.npz"
    halves = [exact_samples(np.load(sound), seed=seed) for seed in (0, 1)]
    for path, data, exact in (
        (sound, given.data / "hgd" / "hgd_train.txt.gz", halves[0]),
        (square, product(given, ("sound", "sound"), square), np.hstack(halves)),
    ):
        run = ptt_dist.import_model(path, data, scratch / path.stem, threads=1)
        result = run.evaluate()
        print(f"{path.name}: {result.verdict}; log Z {result.log_z:.2f} ± {result.log_z_error:.2f}")
        judge(path.name, run, exact)


def rare(given, scratch):
    data = "builtin:family,shares=0.5/0.3/0.185/0.015"
    for seed in given.seeds:
        run = ptt_dist.train(
            data, scratch / str(seed), hidden=16, holdout=0, weights="none", seed=seed, threads=1
        )
        share = (builtin_family(data).assign(exact_samples(run.parameters())) == 3).mean()
        print(f"seed {seed}: the subfamily of 1.5% has {share:.2%} of the mass; {run.verdict}")


def main():
    parts = {part.__name__: part for part in (verdicts, literal, errors, samples, rare)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--updates", type=int, default=1000, help="of the literal runs")
    parser.add_argument("--runs", type=Path, nargs="*", default=[])
    given = parser.parse_args()
    for name in given.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](given, Path(scratch))


if __name__ == "__main__":
    main()
