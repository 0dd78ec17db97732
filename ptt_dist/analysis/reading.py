"""Rows read for a model that exists already, with the caller's reading options."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError
from ptt_dist.training.settings import checked

log = logging.getLogger("ptt_dist")


def split_options(given: Mapping[str, Any]) -> tuple[ReadOptions, dict[str, Any]]:
    """The reading options among `given`, and the rest. None counts as not given."""
    reading = checked(ReadOptions, {k: v for k, v in given.items() if v is not None}, "Option")
    return reading, {k: v for k, v in given.items() if k not in ReadOptions.model_fields}


def reading_with(saved: SavedModel, given: Mapping[str, Any]) -> SavedModel:
    """`saved`, reading other files with the options `given` in place of the run's own."""
    reading, rest = split_options(given)
    for key in rest:
        names = ", ".join(ReadOptions.model_fields)
        raise InputError(f"There is no option {key!r} here. Choose from {names}.")
    changed = reading.model_dump(exclude_unset=True)
    return replace(saved, settings=saved.settings.model_copy(update=changed))


def announced(table: Table) -> Table:
    """Say what reading it dropped or changed."""
    for note in table.notes:
        log.info("%s: %s", table.source, note)
    return table
