"""The sequence to be mutated: its states in the model's columns, and its residues' numbers."""

import logging
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.reading import announced
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.read import load_table
from ptt_dist.data.stream import open_stream
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError
from ptt_dist.training.dataset import DataSource, stored_names, stored_positions

log = logging.getLogger("ptt_dist")
Row = NDArray[np.uint8]
Positions = NDArray[np.int64]  # Of each column along the sequence, from 1; 0 at its gaps.
# Past an insertion or a deletion nearly every residue differs, so this many mean one, not variants.
MOST_DIFFERENCES, AMONG = 2, 10
_FEWEST_TO_DIFFER = 30  # A shorter sequence could resemble the first row by chance.


@dataclass(frozen=True, eq=False)
class Query:
    name: str
    row: Row
    labels: list[str]  # Of each column: its residue's number, or the site's name.


def _counted(row: Row, gap: int) -> Positions:
    present = row.astype(np.int64) != gap
    return np.cumsum(present) * present


def _first_row(saved: SavedModel, gap: int) -> tuple[Row, Positions]:
    row, positions = np.array(saved.rows.train.rows[0]), stored_positions(saved.folder)
    return row, _counted(row, gap) if positions is None else positions


def _like_first_row(saved: SavedModel, residues: Row, gap: int) -> Positions | None:
    """Where the first training row fits along `residues`, if it does so once and without indels."""
    row, positions = _first_row(saved, gap)
    known = (row != gap) & (positions > 0)
    if not known.any():
        return None
    places, wanted = positions[known] - positions[known][0], row[known]
    allowed, fits = MOST_DIFFERENCES * (len(wanted) >= _FEWEST_TO_DIFFER), []
    for start in range(len(residues) - places[-1]):
        differing = residues[start + places] != wanted
        if np.convolve(differing, np.ones(AMONG, int)).max() <= allowed:
            fits.append(start)
    if len(fits) != 1:
        return None
    placed = np.zeros_like(positions)
    placed[known] = fits[0] + places + 1
    return placed


def _like_any_row(saved: SavedModel, residues: Row, gap: int) -> Positions | None:
    """The columns of the run's rows that have just these residues, if all such rows agree."""
    wanted, blank = residues.tobytes(), bytes([gap])
    sets = (data.rows for data in (saved.rows.train, saved.rows.test) if data is not None)
    texts = (row.tobytes() for rows in sets for row in rows)
    found = {text for text in texts if text.replace(blank, b"") == wanted}
    return _counted(np.frombuffer(found.pop(), np.uint8), gap) if len(found) == 1 else None


def _placed(
    saved: SavedModel, source: str, row: Row, positions: Positions, gap: int
) -> tuple[Row, Positions]:
    """Put a sequence with another number of columns into the model's. Nothing is aligned anew."""
    residues = np.full(positions.max(), gap, np.uint8)  # Its inserts were not read.
    residues[positions[positions > 0] - 1] = row[positions > 0]
    for find, guide in (
        (_like_any_row, "a row with the same residues"),
        (_like_first_row, "the first row"),
    ):
        if len(residues) and (placed := find(saved, residues, gap)) is not None:
            log.info("%s is not aligned to the model, and takes the columns of %s.", source, guide)
            return np.where(placed > 0, residues[placed - 1], gap).astype(np.uint8), placed
    raise InputError(
        f"{source} has {len(row):,} columns, but {saved.model.shape.sites:,} are expected, and its "
        "first sequence is neither one of the run's rows nor a variant of the first. Align it to "
        "the family, as `hmmalign --outformat A2M` does; or leave out --sequence for the first row."
    )


def _numbers(name: str, positions: Positions) -> list[str]:
    """From the start that a name such as `BLAT/24-286` gives; downwards on a reverse strand."""
    span = re.search(r"/([0-9]{1,15})-([0-9]{1,15})$", name)
    if not span:
        return [str(position) for position in positions]
    start, end = int(span[1]), int(span[2])
    length, last = abs(end - start) + 1, int(positions.max())
    if last > length or np.count_nonzero(positions) == last < length:
        log.warning(
            "The name %s spans %d residues, but the sequence's last in the alignment is its "
            "residue %d. If residues were cut out or added, the numbers are not the original ones.",
            name, length, last,
        )  # fmt: skip
    return [str(start + (1 if end >= start else -1) * (p - 1)) for p in positions]


def _first_record(saved: SavedModel, source: str) -> Table:
    """Whatever the FASTA records after it. Unless it is aligned, all its letters are columns."""
    options, headers = saved.settings.model_copy(update={"inserts": "keep"}), 0
    with open_stream(source) as stream, tempfile.NamedTemporaryFile() as copy:
        for _, line in stream.lines():
            headers += line.lstrip().startswith(b">")
            if headers > 1:
                break
            copy.write(line + b"\n")
        copy.flush()
        try:
            table = load_table(copy.name, saved.alphabet, saved.model.shape.sites, options)
        except InputError:
            table = load_table(copy.name, saved.alphabet, None, options)
    return announced(replace(table, source=source))


def _read(saved: SavedModel, source: DataSource, may_be_unaligned: bool) -> Table:
    try:
        return saved.read(source)
    except InputError:
        if may_be_unaligned and isinstance(source, str | os.PathLike) and Path(source).is_file():
            with suppress(InputError, OSError):
                return _first_record(saved, os.fsdecode(source))
        raise


def read_query(saved: SavedModel, source: DataSource | None) -> Query:
    """The first row of `source`, or else the run's first training row."""
    gap, sites = saved.alphabet.letters.find("-"), saved.model.shape.sites
    site_names = stored_names(saved.folder, "site")
    if source is None:
        names, (row, positions) = stored_names(saved.folder, "train"), _first_row(saved, gap)
    else:
        table = _read(saved, source, may_be_unaligned=gap >= 0)
        names, row = table.names, table.rows[0]
        positions = _counted(row, gap) if table.positions is None else table.positions
        # With as many inserts as gaps, an unaligned sequence has the right length by chance.
        bare = (
            gap >= 0
            and table.positions is not None
            and np.array_equal(positions, np.arange(sites) + 1)
        )
        fitted = _like_first_row(saved, row, gap) if bare else None
        if len(row) != sites or (
            fitted is not None and ((fitted > 0) & (fitted != positions)).any()
        ):
            row, positions = _placed(saved, table.source, row, positions, gap)
    name = (names[0] if names else "") or "the first row"
    if (row.astype(np.int64) == gap).all():
        raise InputError(
            f"There are only gaps in {name}, so nothing to substitute. Give another --sequence."
        )
    if unknown := int(((row.astype(np.int64) == gap) & (positions > 0)).sum()):
        log.warning("Unknown residues of %s are read as gaps, and not mutated: %d.", name, unknown)
    return Query(name, row, list(site_names) if site_names else _numbers(name, positions))
