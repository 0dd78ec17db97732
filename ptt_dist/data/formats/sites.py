"""Which sites of a VCF or a table become columns: those without faults, or else the run's."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ptt_dist.data.formats.request import Request, counted
from ptt_dist.data.names import Names
from ptt_dist.errors import InputError

# For each option: the fault, the choice that keeps the site, and what that choice does.
_KINDS = {
    "missing": ("missing values", "zero", "read as 0"),
    "unphased": ("unphased heterozygous calls", "keep", "read in the order written"),
    "multiallelic": ("several ALT alleles", "merge", "all read as 1"),
}


@dataclass(frozen=True)
class Fault:
    option: str
    sites: np.ndarray  # (sites,) bool
    describe: Callable[[int], str]  # The place and the cause, at one of those sites.


def choose_sites(
    name: str, count: int, names: Names | None, faults: Sequence[Fault], request: Request
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The indices of the sites to keep, in the order of the columns, and notes."""
    chosen, notes = _sites_of_run(name, count, names, request)
    choices = {fault.option: getattr(request.options, fault.option) for fault in faults}
    if not request.for_run:
        for fault in faults:
            if choices[fault.option] == "drop":
                hit = fault.sites[chosen]
                notes += counted({f"sites with {_KINDS[fault.option][0]} dropped": int(hit.sum())})
                chosen = chosen[~hit]
        if not len(chosen):
            raise InputError(
                f"{name} has no site left ({'; '.join(notes)}). Impute and phase it first."
            )
    found = [(fault, hit) for fault in faults if len(hit := chosen[fault.sites[chosen]])]
    if unsettled := [pair for pair in found if choices[pair[0].option] in ("refuse", "drop")]:
        raise _refusal(name, unsettled, request)
    for fault, hit in found:
        what, _, effect = _KINDS[fault.option]
        notes += (f"sites with {what}, {effect}: {len(hit):,}",)
    return chosen, notes


def _refusal(name: str, faults: list[tuple[Fault, np.ndarray]], request: Request) -> InputError:
    """Name every kind of fault at once, so that one more try is enough."""
    first, hit = min(faults, key=lambda pair: pair[1][0])
    sentences = [f"{name}, {first.describe(int(hit[0]))}."]
    for fault, hit in faults:
        what, keep, effect = _KINDS[fault.option]
        flag = f"--{fault.option}"
        remedy = f"give {flag} drop to leave out those sites, or {flag} {keep} ({effect})"
        if request.for_run:
            remedy = f"the run needs them, so mend them or give {flag} {keep} ({effect})"
        sentences.append(f"Sites with {what}: {len(hit):,}; {remedy}.")
    return InputError(" ".join(sentences))


def _sites_of_run(
    name: str, count: int, names: Names | None, request: Request
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Match by name where both sides have names, so that no site stands in for another."""
    every = np.arange(count)
    if names is None or request.site_names is None:
        return every, ()
    ours, wanted = list(names), list(request.site_names)
    if [label.lower() for label in ours] == [label.lower() for label in wanted]:
        return every, ()
    places = defaultdict(list)
    for site, label in enumerate(ours):
        places[label].append(site)
    both_are_loci = all(label.count(":") >= 3 for label in (ours[0], wanted[0]))
    if not (both_are_loci or any(label in places for label in wanted)):
        return every, ("no site has a name that the run knows, so they are taken in order",)
    for label in wanted:
        if len(places[label]) != 1:
            raise InputError(
                f"{name} has the run's site {label!r} {len(places[label])} times, not once. "
                "Give a file with the sites of the training data, under the same names."
            )
    chosen = np.array([places[label][0] for label in wanted])
    if len(set(wanted)) < len(wanted):
        raise InputError(
            f"{name} has other sites than the run, whose names repeat and so cannot be matched. "
            "Give a file with the sites of the training data, in the same order."
        )
    changes = {
        "sites that the run lacks left out": count - len(chosen),
        "sites put in the run's order": int((chosen != np.sort(chosen)).sum()),
    }
    return chosen, counted(changes)
