"""Trains on raw alignments with the defaults, and holds the answers against experiments.

    python benchmarks/answers.py [contacts] [mutations] [scores] [--data FOLDER] [--keep FOLDER]

Prints a Markdown table, and exits with status 1 if a figure misses its bound. With --keep, a
finished run is used again.
"""

import argparse
import csv
import gzip
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import stats
from tables import DATA, heading, introduce, row

import ptt_dist
from ptt_dist.analysis.answers.mutations import Scan
from ptt_dist.analysis.answers.query import read_query
from ptt_dist.analysis.answers.units import effective_sites, zero_sum_weights
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.model.exact import energies
from ptt_dist.storage.folder import RunFolder

CONTACT_ANGSTROMS, SEPARATION = 8, 5
WORKING = 0.42  # Of norm_re: the trough between its two modes.
Figure = tuple[str, float, float | None, float | None]  # With independent sites', and its bound.


def contacts(run: ptt_dist.Run, data: Path, _: Path) -> Iterator[Figure]:
    lines = np.loadtxt(data / "pf00014_distances.dat.gz")
    distances = {(int(min(i, j)), int(max(i, j))): apart for i, j, _, apart in lines}
    pairs = run.contacts(separation=SEPARATION, top=53)[["i", "j"]].tolist()
    right = np.mean([distances[pair] < CONTACT_ANGSTROMS for pair in pairs])
    yield "PF00014: share of the top 53 pairs within 8 Å", right, None, 0.9


def mutations(run: ptt_dist.Run, data: Path, _: Path) -> Iterator[Figure]:
    with gzip.open(data / "blat_ecolx_dms.csv.gz", "rt") as stream:
        measured = {line["mutant"]: line["2500"] for line in csv.DictReader(stream)}
    saved, found = SavedModel.load(RunFolder(run.path)), run.mutations(data / "blat_ecolx.a2m.gz")
    plain = Scan.of(saved.route.at(0), saved.alphabet, read_query(saved, None)).table()
    truth = [float(measured[name]) for name in found["mutation"]]
    ours, theirs = (stats.spearmanr(t["delta_log_likelihood"], truth)[0] for t in (found, plain))
    yield f"TEM-1: Spearman correlation over {len(truth):,} mutants", ours, theirs, 0.68


def scores(run: ptt_dist.Run, data: Path, scratch: Path) -> Iterator[Figure]:
    with (data / "chorismate_mutase_function.tsv").open() as stream:
        lines = [x for x in csv.DictReader(stream, delimiter="\t") if x["origin"] == "synthetic"]
    path, saved = scratch / "synthetic.fasta", SavedModel.load(RunFolder(run.path))
    path.write_text("".join(f">{line['number']}\n{line['sequence']}\n" for line in lines))
    function = np.array([float(line["norm_re"]) for line in lines])
    works = function > WORKING
    both = (
        run.score(path).log_likelihood,
        -energies(saved.route.at(0), saved.read(path).rows).numpy(),
    )

    def area(values: np.ndarray) -> float:
        return stats.mannwhitneyu(values[works], values[~works])[0] / works.sum() / (~works).sum()

    def working_among_best(values: np.ndarray) -> float:
        return works[np.argsort(-values)[: len(values) // 10]].mean()

    counts = f"{works.sum():,} working and {(~works).sum():,} dead"
    yield f"Chorismate mutase: area under the ROC curve, {counts}", *map(area, both), None
    yield "Chorismate mutase: share working in the best tenth", *map(working_among_best, both), None


# The alignment, the updates, and the judge.
TASKS = {
    "contacts": ("pf00014.fasta.gz", 3000, contacts),
    "mutations": ("blat_ecolx.a2m.gz", 2000, mutations),
    "scores": ("chorismate_mutase_train.fasta.gz", 2000, scores),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="|".join(TASKS), default=list(TASKS))
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs there")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    if unknown := set(given.tasks) - set(TASKS):
        parser.error(f"no task {unknown.pop()}; choose from {', '.join(TASKS)}")
    data, passed = given.data / "proteins", True
    introduce("100 hidden units, nothing held out, one thread")
    heading("Answers", ("Figure", "RBM", "Independent sites", "Sites per unit", "Verdict"))
    with tempfile.TemporaryDirectory() as scratch:
        for task in given.tasks:
            name, updates, judge = TASKS[task]
            settings = {"hidden": 100, "holdout": 0, "updates": updates, "threads": 1}
            settings |= dict(pair.split("=", 1) for pair in given.set)
            out = (given.keep or Path(scratch)) / "_".join([task, *given.set])
            run = ptt_dist.train(data / name, out, **settings)
            model = SavedModel.load(RunFolder(out)).model
            spread = np.median(effective_sites(zero_sum_weights(model)))
            for title, value, plain, bound in judge(run, data, Path(scratch)):
                passed &= bound is None or value >= bound
                row(
                    title,
                    f"{value:.3f}",
                    f"{plain:.3f}" if plain else "",
                    f"{spread:.1f}",
                    run.verdict,
                )
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
