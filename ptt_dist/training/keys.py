"""The branches of a run's seed. Their numbers are part of the run folder's format."""

from enum import IntEnum


class Branch(IntEnum):
    WEIGHTS = 0
    BATCH = 1
    LADDER = 2
    RESERVOIR = 3
    FINAL = 4
    AUDIT = 5
