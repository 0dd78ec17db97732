"""The reading options among a call's keywords, and the notes of what they did."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from ptt_dist.data.options import ReadOptions
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError
from ptt_dist.training.settings import checked

log = logging.getLogger("ptt_dist")
_ALL = tuple(ReadOptions.model_fields)


def reading_from(given: Mapping[str, Any], allowed: Collection[str] = _ALL) -> ReadOptions:
    """None counts as not given."""
    for key in given.keys() - allowed:
        raise InputError(f"There is no option {key!r} here. Choose from {', '.join(allowed)}.")
    return checked(ReadOptions, {k: v for k, v in given.items() if v is not None}, "Option")


def split_options(
    given: Mapping[str, Any], allowed: Collection[str] = _ALL
) -> tuple[ReadOptions, dict[str, Any]]:
    """The reading options among `given`, and the rest."""
    reading = reading_from({k: v for k, v in given.items() if k in _ALL}, allowed)
    return reading, {k: v for k, v in given.items() if k not in _ALL}


def announced(table: Table) -> Table:
    """Say what reading it dropped or changed."""
    for note in table.notes:
        log.info("%s: %s", table.source, note)
    return table
