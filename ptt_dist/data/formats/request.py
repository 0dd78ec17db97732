"""What a reader is told besides the file."""

from dataclasses import dataclass

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.names import Names
from ptt_dist.data.options import ReadOptions


@dataclass(frozen=True)
class Request:
    options: ReadOptions
    alphabet: Alphabet | None  # The run's or the user's.
    columns: int | None = None  # Of the model, if there is one already.
    site_names: Names | None = None  # Likewise.
    for_run: bool = False  # To test or score: the options were given for another file, and yield.
    own_array: str | None = None  # From FILE:NAME, which overrides the option for one file.

    @property
    def drops_ragged(self) -> bool:
        """Never for a run: each row of a file to score must get its answer."""
        return self.options.ragged == "drop" and not self.for_run

    def ragged_remedy(self) -> str:
        return "" if self.for_run else " --ragged drop leaves out such rows."


def counted(counts: dict[str, int]) -> tuple[str, ...]:
    """A note for each thing that happened at least once."""
    return tuple(f"{what}: {count:,}" for what, count in counts.items() if count)
