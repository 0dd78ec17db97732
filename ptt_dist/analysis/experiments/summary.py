"""An experiment's table: one line for each family and variant, over the seeds."""

from collections import Counter
from statistics import fmean, stdev
from typing import Any

from ptt_dist.analysis.experiments.conduct import Experiment
from ptt_dist.storage.records import Record

Results = dict[str, dict[str, list[Record]]]  # By family and variant.


def gather(experiment: Experiment) -> Results:
    results: Results = {}
    tasks = experiment.description.tasks
    sized = len({task.settings["hidden"] for task in tasks}) > 1
    for task in tasks:
        if result := experiment.result(task):
            family = task.family + f", {task.settings['hidden']} hidden" * sized
            results.setdefault(family, {}).setdefault(task.variant, []).append(result)
    return results


def _over_seeds(name: str, values: list[Any]) -> dict[str, Any]:
    numbers = [value for value in values if isinstance(value, int | float)]
    if not numbers:
        counts = Counter(value for value in values if value is not None).most_common()
        words = [word if len(counts) == 1 else f"{count} {word}" for word, count in counts]
        return {name: ", ".join(words) or None}
    partial = {f"seeds with a {name}": len(numbers)} if len(numbers) < len(values) else {}
    return {name: fmean(numbers), **partial}


def lines(results: Results) -> list[dict[str, Any]]:
    """Means over the seeds. The first figure also gets its deviation among them, and its lowest."""
    table = []
    for family, variants in results.items():
        for variant, seeds in variants.items():
            line: dict[str, Any] = {"data": family, "variant": variant, "seeds": len(seeds)}
            for part in ("run", "figures"):
                for name in seeds[0][part]:
                    line |= _over_seeds(name, [seed[part][name] for seed in seeds])
            line["updates"] = round(line["updates"])
            first = next(iter(seeds[0]["figures"]))
            known = [value for seed in seeds if (value := seed["figures"][first]) is not None]
            if len(known) > 1:
                line |= {"deviation over seeds": stdev(known), "worst seed": min(known)}
            table.append(line)
    return table


def headings(table: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for line in table for name in line))
