"""How time and memory grow with the problem, and how well `plan` predicts them.

    python benchmarks/growth.py [large] [tenfold] [--rows 1000000] [--columns 500]

`large` writes a generated family as FASTA and trains on it with `ptt-dist train`. `tenfold`
multiplies each size of a base case by ten, and times PTT once it has a frozen rung.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tables import heading, introduce, ms, row

from ptt_dist.analysis.speed.plan import plan
from ptt_dist.analysis.speed.study import PATIENCE
from ptt_dist.analysis.speed.trial import Window
from ptt_dist.analysis.speed.worker import Job, loopback_ranks, measure
from ptt_dist.data.generate import generate_family
from ptt_dist.data.table import row_blocks
from ptt_dist.training.settings import Resources, Settings

BASE = {"rows": 20_000, "columns": 100, "hidden": 100, "chains": 1000}
WHERE = {"device": "cpu", "threads": 1}
REPORTING_PEAK = """
import atexit
from ptt_dist.analysis.speed.trial import peak_bytes
from ptt_dist.cli.main import main
atexit.register(lambda: print(peak_bytes()))
main()
"""


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}"


def write_fasta(path: Path, rows: int, columns: int) -> None:
    table = generate_family(rows, columns).table
    letters = np.frombuffer(table.alphabet.letters.encode(), np.uint8)
    with path.open("wb") as stream:
        for block in row_blocks(rows, columns):
            for number, sequence in enumerate(letters[table.rows[block]], block.start):
                stream.write(b">%d\n%s\n" % (number, sequence.tobytes()))


def train(data: Path, out: Path, ranks: int, updates: int) -> list[int]:
    """The peak memory of each rank of the real command."""
    flags = [f"--{name}={value}" for name, value in WHERE.items()]
    command = [sys.executable, "-c", REPORTING_PEAK, "train", data, "--out", out, *flags]
    command += [f"--updates={updates}", "--weights=none"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    started = [
        subprocess.Popen(command, env=os.environ | e, **pipes) for e in loopback_ranks(ranks)
    ]
    outputs = [process.communicate()[0] for process in started]
    if any(process.returncode for process in started):
        sys.exit("".join(outputs))
    return [int(output.split()[-1]) for output in outputs]


def large(rows: int, columns: int, updates: int) -> None:
    names = "Ranks", "Seconds in all", "Peak MB of each rank", "`plan`, MB", "`plan` / measured"
    heading(f"{rows:,} × {columns:,} as FASTA, default settings, {updates} updates:", names)
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "family.fasta")
        write_fasta(data, rows, columns)
        for ranks in (1, 2):
            start = time.perf_counter()
            peaks = train(data, Path(folder, f"run{ranks}"), ranks, updates)
            seconds = f"{time.perf_counter() - start:.0f}"
            planned = plan(data, ranks=ranks, weights="none", **WHERE).memory_per_rank
            each = " and ".join(map(megabytes, peaks))
            row(ranks, seconds, each, megabytes(planned), f"{planned / max(peaks):.2f}")


def tenfold(base: dict[str, int], updates: int, changes: dict[str, str]) -> None:
    title = "Ten times one of " + ", ".join(f"{size:,} {name}" for name, size in base.items())
    ratios = "× base", "`plan` / measured"
    names = "Case", "ms per update", *ratios, "Peak MB", *ratios, "Builds", "Seconds per build"
    heading(f"{title}; updates are timed between builds:", (*names, ratios[1]))
    first = None
    for name in ("base", *base):
        sizes = {key: size * (10 if key == name else 1) for key, size in base.items()}
        data = f"builtin:family,rows={sizes.pop('rows')},columns={sizes.pop('columns')}"
        settings = {**sizes, "batch": sizes["chains"], "weights": "none", **changes}
        job = data, Settings(**settings).completed(binary=False), Resources(**WHERE)
        trial = measure(Job(*job, Window(updates=updates, patience=PATIENCE))).trial
        planned = plan(data, **settings, **WHERE)
        seconds, peak = trial.update_seconds, trial.ranks[0].peak_bytes
        first = first or (seconds, peak)
        times = seconds / first[0], planned.seconds_per_update / seconds
        sizes = peak / first[1], planned.memory_per_rank / peak
        builds = ["", ""]
        if trial.builds:
            build = trial.between_seconds * trial.updates / trial.builds
            builds = [f"{build:.1f}", f"{planned.seconds_per_build / build:.2f}"]
        cells = [ms(seconds), *(f"{ratio:.2f}" for ratio in times), megabytes(peak)]
        row(name, *cells, *(f"{ratio:.2f}" for ratio in sizes), trial.builds, *builds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="large|tenfold", help="default: both")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the large family")
    parser.add_argument("--columns", type=int, default=500, help="of the large family")
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--base", type=int, nargs=4, default=BASE.values(), metavar=tuple(BASE))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="tenfold")
    given = parser.parse_args()
    parts = set(given.parts or ("large", "tenfold"))
    if unknown := parts - {"large", "tenfold"}:
        parser.error(f"there is no part {unknown.pop()!r}; choose from large and tenfold")
    introduce("one thread per rank")
    if "large" in parts:
        large(given.rows, given.columns, given.updates)
    if "tenfold" in parts:
        changes = dict(pair.split("=", 1) for pair in given.set)
        tenfold(dict(zip(BASE, given.base, strict=True)), given.updates, changes)


if __name__ == "__main__":
    main()
