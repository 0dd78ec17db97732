"""Which rows are trained on, which are held out, and how much each one counts."""

import hashlib
import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ptt_dist.data.duplicates import first_copies
from ptt_dist.data.homologues import (
    IDENTITY_PERCENT,
    Homologues,
    Workers,
    all_pairs_work,
    find_homologues,
)
from ptt_dist.data.split import Labels, Split, holdout_split
from ptt_dist.data.table import Table
from ptt_dist.data.weights import LARGEST, Weights, load_weights
from ptt_dist.errors import InputError, Stopped
from ptt_dist.parallel.stop import stop_on_signals
from ptt_dist.storage.records import Record
from ptt_dist.training.settings import Settings

log = logging.getLogger("ptt_dist")
KEYWORDS = ("auto", "none")
QUICK_WORK = 10**11  # About a second of comparing rows.
_GRACE_SECONDS = 3  # A short search is finished despite a stop, so that there is a run to resume.


def weights_name(settings: Settings) -> str:
    """The setting as a run keeps it: with no path, and no array."""
    if not isinstance(settings.weights, str):
        return "array"
    name = Path(settings.weights).name
    return f"./{name}" if name in KEYWORDS and name != settings.weights else name


def weights_kind(table: Table, settings: Settings) -> str:
    """`auto`, `given`, or `none` if all of the table's rows count the same."""
    if settings.weights not in KEYWORDS:
        return "given"
    return "auto" if settings.weights == "auto" and not table.alphabet.is_binary else "none"


def digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()


def _homologues(table: Table) -> Homologues:
    if all_pairs_work(*table.rows.shape) > QUICK_WORK:
        log.info("Finding the close homologues among %s rows.", f"{len(table.rows):,}")
    with stop_on_signals() as stop:
        began = time.monotonic()

        def check() -> None:
            if stop.reason and time.monotonic() - began > _GRACE_SECONDS:
                raise Stopped(
                    f"Stopped by {stop.reason} while comparing the rows of {table.source}. "
                    "Nothing was saved; run the command again."
                )

        return find_homologues(table.rows, Workers(torch.get_num_threads(), check))


def weigh_test(table: Table, settings: Settings) -> tuple[Weights | None, bool]:
    """Rows from another file are weighted among themselves, or not at all. Also: is it exact?"""
    if weights_kind(table, settings) != "auto":
        return None, True
    found = _homologues(table)
    return 1 / found.counts, found.exact


def _total(weights: Weights | None, count: int) -> float:
    """Added up in the order of `WeightedRows.total`, so that the two never differ."""
    return float(count if weights is None else np.cumsum(weights)[-1])


@dataclass(frozen=True, eq=False)
class Division:
    split: Split  # With a test file, `split.test` is empty.
    weights: Weights | None = None  # Of all the data's rows.
    test_weights: Weights | None = None
    kind: str = "none"
    exact: bool = True

    @classmethod
    def at_random(cls, table: Table, settings: Settings) -> "Division":
        """For timings, which must not pay for comparing rows."""
        return cls(holdout_split(len(table.rows), settings.holdout, settings.split_seed))

    @property
    def train_weights(self) -> Weights | None:
        return None if self.weights is None else self.weights[self.split.train]

    def described(self, test_rows: int) -> Record:
        """The entries of `run.json`."""
        train, test, split = self.train_weights, self.test_weights, self.split
        return {
            "effective_train_rows": _total(train, len(split.train)),
            "effective_test_rows": _total(test, test_rows),
            "weights": {
                "kind": self.kind,
                "fingerprint": None if self.weights is None else digest(self.weights),
            },
            "split": {
                "fingerprint": digest(split.test),
                "kept_together": list(split.kept_together),
                "separated": list(split.separated),
                "warning": split.warning,
            },
            "approximate": not self.exact,
        }


def _relatives(table: Table, found: Homologues | None) -> dict[str, Labels]:
    kinds = {
        "close homologues": found.clusters if found else None,
        "duplicates": first_copies(table.rows),
        "one person's haplotypes": table.owners,
    }
    return {kind: labels for kind, labels in kinds.items() if labels is not None}


def _require_weight(weights: Weights, split: Split, name: str) -> None:
    for role, rows in (("training", split.train), ("held-out", split.test)):
        if len(rows) and weights[rows].sum() < 1 / LARGEST:
            other = ", or use --holdout 0 or another split_seed" * bool(len(split.test))
            raise InputError(
                f"{name}: the weights of the {len(rows):,} {role} rows add up to zero. "
                f"Give more rows a positive weight{other}."
            )


def _minding_diversity(split: Split, found: Homologues, fraction: float) -> Split:
    """Beside a very large cluster, the held-out rows can be much of what is not in it."""
    share = (1 / found.counts[split.test]).sum() / (1 / found.counts).sum()
    if share <= max(3 * fraction, 1 / 3) or len(split.test) < 10:
        return split
    warning = (
        f"The held-out rows are {share:.0%} of the effective sequences, because large clusters "
        "stay in training. Use a smaller --holdout to train on more of the family's diversity."
    )
    return replace(split, warning=" ".join(filter(None, (split.warning, warning))))


def divide(data: Table, test: Table | None, settings: Settings) -> Division:
    """One search for homologues serves both the weights and the split."""
    kind, fraction = weights_kind(data, settings), 0 if test else settings.holdout
    weights = load_weights(settings.weights, data) if kind == "given" else None
    needed = kind == "auto" or (fraction and not data.alphabet.is_binary)
    found = _homologues(data) if needed else None
    relatives = _relatives(data, found) if fraction else {}
    split = holdout_split(len(data.rows), fraction, settings.split_seed, relatives)
    split = _minding_diversity(split, found, fraction) if found else split
    if weights is not None:
        _require_weight(weights, split, weights_name(settings))
    elif found and kind == "auto":
        weights = 1 / found.counts
    held = None if weights is None or not len(split.test) else weights[split.test]
    test_weights, exact = weigh_test(test, settings) if test else (held, True)
    return Division(split, weights, test_weights, kind, exact and (not found or found.exact))


def require_same_weights(saved: Record, data: Table, asked: Settings, run: Path) -> Settings:
    """`asked`, with the run's name for the same weights. Their file may have moved, or gone."""
    own = saved.get("weights") or {"kind": "none"}
    if own["kind"] != "given" or asked.weights in KEYWORDS:
        name = weights_name(asked)
    else:
        name = saved["settings"]["weights"]
        gone = isinstance(asked.weights, str) and not Path(asked.weights).exists()
        if not (gone and weights_name(asked) == name) and (
            digest(load_weights(asked.weights, data)) != own["fingerprint"]
        ):
            raise InputError(
                f"{run} was started with other weights than {weights_name(asked)} now holds. "
                "Leave out --weights to resume it with the saved ones, or choose another --out."
            )
    return asked if name == asked.weights else asked.model_copy(update={"weights": name})


def report_division(description: Record) -> None:
    """Say how a run's rows are weighted and split, also on a resume."""
    if "split" not in description:
        return
    kind, split = description["weights"]["kind"], description["split"]

    def rows(role: str) -> str:
        effective = f" ({description[f'effective_{role}_rows']:,.1f} effective)"
        return f"{description[f'{role}_rows']:,} rows" + effective * (kind != "none")

    how = {
        "auto": f"weighted at {IDENTITY_PERCENT}% identity",
        "given": f"with the saved weights of {description['settings']['weights']}",
        "none": "unweighted",
    }
    log.info("Training on %s, %s.", rows("train"), how[kind])
    if description["test_rows"]:
        together = f"; on one side stay {', '.join(split['kept_together'])}"
        log.info("Held out: %s%s.", rows("test"), together * bool(split["kept_together"]))
    if split["warning"]:
        log.warning("%s", split["warning"])
    if description["approximate"]:
        log.warning(
            "There are too many rows to compare all pairs, so the search for homologues was "
            "approximate: automatic weights are estimates, and --holdout can miss a close pair."
        )
