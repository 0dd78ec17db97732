"""What a second rank, or a second thread, gains. It needs two idle cores.

    python benchmarks/ranks.py [pcd] [ptt] [--data FILE] [--hidden 500] [--chains 2000]

Two independent half-size runs side by side share the memory bus as two ranks do, but never talk or
wait: they are the most that two ranks could give here. Start-up is left out of all times.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median

from tables import DATA, heading, introduce, ms, row

from ptt_dist.analysis.speed.cost import PARTS, split
from ptt_dist.analysis.speed.study import PATIENCE
from ptt_dist.analysis.speed.trial import Trial, Window
from ptt_dist.analysis.speed.worker import Job, measure, usable_cores
from ptt_dist.data.read import load_table
from ptt_dist.training.settings import Resources, Settings

ONE, TWO, HALVES, HALF, THREADS = (
    "One rank",
    "Two ranks",
    "Two half-size runs side by side",
    "One half-size run alone",
    "One rank of two threads",
)


def jobs(data: Path, full: Settings, window: Window) -> dict[str, list[Job]]:
    """The jobs in one list run at the same time."""
    half = full.model_copy(update={"chains": full.chains // 2, "batch": full.batch // 2})

    def job(settings: Settings, layout: str = "1x1", threads: int = 1) -> Job:
        resources = Resources(layout=layout, threads=threads, device="cpu")
        return Job(str(data), settings, resources, window)

    found = {ONE: [job(full)], TWO: [job(full, "1x2")]}
    if full.method == "pcd":  # With half of the chains, PTT would freeze other rungs.
        found |= {HALVES: [job(half)] * 2, HALF: [job(half)], THREADS: [job(full, threads=2)]}
    return found


def run(together: list[Job]) -> list[Trial]:
    with ThreadPoolExecutor(len(together)) as pool:
        return [result.trial for result in pool.map(measure, together)]


def compare(title: str, ways: dict[str, list[Job]], repeats: int) -> None:
    turns = [{name: run(together) for name, together in ways.items()} for _ in range(repeats)]
    seconds = {n: median(fmean(t.seconds for t in turn[n]) for turn in turns) for n in ways}
    trials = {name: turns[-1][name][0] for name in ways}

    columns = "Run", "Kernels", "ms per update", "Range", "Gain over one rank", "Builds"
    heading(title, (*columns, *PARTS))
    for name, trial in trials.items():
        parts = split(trial.inside(), trial.ranks[0].between)
        gain = f"{seconds[ONE] / seconds[name]:.2f}"
        shares = (f"{parts[part] / trial.seconds:.0%}" for part in PARTS)
        each = [one for turn in turns for one in turn[name]]
        kernels, times = sorted({one.kernels for one in each}), [one.seconds for one in each]
        spread = f"{ms(min(times))}–{ms(max(times))}"
        row(name, ", ".join(kernels), ms(seconds[name]), spread, gain, trial.builds, *shares)

    print()
    if HALVES in ways:
        reached = seconds[HALVES] / seconds[TWO]
        print(f"- Two ranks reach {reached:.0%} of the throughput of the two half-size runs.")
    serial = trials[ONE].inside()["optimiser"] / trials[ONE].seconds
    print(
        f"- Rank 0's serial share, the optimiser, is {serial:.1%} of one rank's update: "
        f"no number of ranks gains more than {1 / serial:.0f} times."
    )
    if HALF in ways and (fixed := 2 * seconds[HALF] / seconds[ONE] - 1) > 0:
        print(
            f"- With what every rank repeats, such as preparing the new model, {fixed:.1%} does "
            f"not shrink with the chains, for a limit of {1 / fixed:.0f} times."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("methods", nargs="*", metavar="pcd|ptt", help="default: both")
    parser.add_argument("--data", type=Path, default=DATA / "proteins/pf13354_train.fasta.gz")
    parser.add_argument("--hidden", type=int, default=500)
    parser.add_argument("--chains", type=int, default=2000, help="and rows in a batch")
    parser.add_argument("--pcd-updates", type=int, default=20)
    parser.add_argument("--ptt-updates", type=int, default=100, help="after the first frozen rung")
    parser.add_argument("--repeats", type=int, default=3, help="of PCD; PTT runs once")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    methods = given.methods or ["pcd", "ptt"]
    if unknown := set(methods) - {"pcd", "ptt"}:
        parser.error(f"there is no part {unknown.pop()!r}; choose from pcd and ptt")
    if not given.data.is_file():
        parser.error(f"{given.data} does not exist; give an alignment as --data")
    binary = load_table(given.data).alphabet.is_binary
    sizes = {
        "hidden": given.hidden,
        "chains": given.chains,
        "batch": given.chains,
        "weights": "none",
    }
    sizes |= dict(pair.split("=", 1) for pair in given.set)
    introduce(
        f"{len(usable_cores())} cores, {given.data.name}, {given.hidden:,} hidden units, "
        f"{given.chains:,} chains"
    )
    plans = {
        "pcd": ("PCD-10:", Window(updates=given.pcd_updates), given.repeats),
        "ptt": ("PTT, builds included:", Window(3, given.ptt_updates, PATIENCE), 1),
    }
    for method in methods:
        title, window, repeats = plans[method]
        settings = Settings(method=method, **sizes).completed(binary)
        compare(title, jobs(given.data, settings, window), repeats)


if __name__ == "__main__":
    main()
