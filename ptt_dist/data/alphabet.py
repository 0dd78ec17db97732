"""The symbols that a site can take. A state is the index of its letter."""

from collections.abc import Iterable
from dataclasses import dataclass

from ptt_dist.errors import InputError


@dataclass(frozen=True)
class Alphabet:
    """An ordered set of letters. It never shrinks to those that a file happens to use."""

    letters: str

    def __post_init__(self) -> None:
        distinct = len(set(self.letters)) == len(self.letters)
        if self.states < 2 or not distinct or not all("!" <= c <= "~" for c in self.letters):
            raise InputError(
                f"{self.letters!r} is not an alphabet. "
                "Give two or more printable ASCII letters, each once."
            )

    @property
    def states(self) -> int:
        return len(self.letters)

    @property
    def is_binary(self) -> bool:
        return self.letters == "01"

    @property
    def name(self) -> str:
        """The word for this alphabet in messages."""
        return _NAMES.get(self, repr(self.letters))

    def decode(self, row: Iterable[int]) -> str:
        """Spell a (sites,) row of states."""
        return "".join(self.letters[int(state)] for state in row)


BINARY = Alphabet("01")
PROTEIN = Alphabet("-ACDEFGHIKLMNPQRSTVWY")
RNA = Alphabet("-ACGU")
DNA = Alphabet("-ACGT")

_NAMES = {PROTEIN: "protein", RNA: "RNA", DNA: "DNA", BINARY: "binary"}
BY_NAME = {name.lower(): alphabet for alphabet, name in _NAMES.items()}
