"""What no real data set reaches. Past these, a file is refused before it fills the memory."""

from ptt_dist.errors import InputError

MAX_COLUMNS = 1_000_000
MAX_CELLS = 1 << 33
MAX_SAMPLES = 2_000_000  # Of a VCF.
MAX_STATES = 64
MAX_LINE = 1 << 26  # Characters, also of a record that is wrapped over many lines.
MAX_UNPACKED = 1 << 38  # Bytes.
MAX_EXPANSION = 500  # Unpacked bytes for each stored one, once past ALWAYS_UNPACKED.
ALWAYS_UNPACKED = 1 << 25


def check_shape(name: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has over {MAX_COLUMNS:,} columns, which is the limit. Select a region or "
            "fewer sites, and check that each row is one sequence."
        )
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} has over {MAX_CELLS:,} values, which is the limit. Use fewer rows or columns."
        )


def check_expansion(name: str, stored: int, unpacked: int) -> None:
    if unpacked > MAX_UNPACKED:
        raise InputError(
            f"{name} unpacks to over {MAX_UNPACKED >> 30} GiB, which is the limit. "
            "Use fewer rows or columns."
        )
    if unpacked > max(ALWAYS_UNPACKED, MAX_EXPANSION * stored):
        raise InputError(
            f"{name} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it really holds your data, give it uncompressed."
        )
