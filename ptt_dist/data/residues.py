"""From the letters of an alignment, in any format, to its alphabet and its states."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ptt_dist.data.alphabet import BINARY, DNA, PROTEIN, RNA, Alphabet
from ptt_dist.data.table import Table, row_blocks
from ptt_dist.errors import InputError

_NUCLEIC_CODES = "NRYSWKMBDHVX"
_READ_AS_GAPS = {PROTEIN: "XBZJUO", DNA: _NUCLEIC_CODES, RNA: _NUCLEIC_CODES}
_BASES = "ACGTU"

# Bases as a share of the known letters. A, C, G and T make up about a quarter of a protein.
_SURELY_NUCLEIC = 0.9
_SURELY_PROTEIN = 0.5


def encode_alignment(
    name: str, letters: np.ndarray, places: Mapping[str, str], expected: Alphabet | None
) -> Table:
    """Turn (rows, sites) ASCII codes into states, in place.

    `places` says in words where each character first occurs, in the order of the file.
    """
    totals = np.zeros(256, dtype=np.int64)
    for block in row_blocks(*letters.shape):
        totals += np.bincount(letters[block].ravel(), minlength=256)
    seen = {chr(code): int(totals[code]) for code in np.flatnonzero(totals)}
    counts: Counter[str] = Counter()
    for symbol, count in seen.items():
        counts[symbol.upper()] += count

    alphabet = _choose_alphabet(name, counts, expected)
    states = _states_by_symbol(alphabet)
    for symbol, place in places.items():
        if symbol not in states:
            raise InputError(
                f"{name}, {place}: {symbol!r} is not in the {alphabet.name} alphabet "
                f"({alphabet.letters}). Correct it or remove the record"
                + ("; write an unknown residue as '-'." if "-" in states else ".")
            )
    lookup = bytes(states.get(chr(code), 0) for code in range(256))
    for block in row_blocks(*letters.shape):
        cells = letters[block]
        cells[:] = np.frombuffer(cells.tobytes().translate(lookup), np.uint8).reshape(cells.shape)
    return Table(letters, alphabet, name, _describe_changes(seen, counts, alphabet))


def _choose_alphabet(name: str, counts: Counter[str], expected: Alphabet | None) -> Alphabet:
    """What the content says; `expected` settles only what the content leaves open."""
    if expected is not None and expected not in (BINARY, PROTEIN, RNA, DNA):
        return expected
    letters = {symbol: count for symbol, count in counts.items() if "A" <= symbol <= "Z"}
    if counts["0"] + counts["1"] > sum(letters.values()):
        return BINARY
    known = sum(count for letter, count in letters.items() if letter not in "NX")
    if not known:
        if expected is not None:
            return expected
        raise InputError(
            f"{name} holds no protein, RNA or DNA residues, only {''.join(sorted(counts))!r}. "
            "Check that it is the alignment that you meant."
        )
    share = sum(counts[base] for base in _BASES) / known
    only_nucleic = set(letters) <= set(_BASES + _NUCLEIC_CODES)
    if expected == PROTEIN:
        # A few low-complexity peptides can look nucleic; real nucleic acids use their bases.
        varied = sum(base in letters for base in _BASES) >= 4
        if not (share >= _SURELY_NUCLEIC and varied):
            return PROTEIN
    elif share < _SURELY_PROTEIN or (share < _SURELY_NUCLEIC and not only_nucleic):
        return PROTEIN
    elif share < _SURELY_NUCLEIC and expected is None:
        raise InputError(
            f"{name} could be protein or nucleic acid: {share:.0%} of its letters are bases and "
            "the rest are both amino acids and ambiguity codes. If it is nucleic acid, write "
            "the codes as N; if it is protein, give the alphabet."
        )
    if counts["T"] and counts["U"]:
        raise InputError(
            f"{name} has both T ({counts['T']:,} times) and U ({counts['U']:,} times), so it "
            "could be DNA or RNA. Replace one by the other."
        )
    return RNA if counts["U"] or (expected == RNA and not counts["T"]) else DNA


def _states_by_symbol(alphabet: Alphabet) -> dict[str, int]:
    states = {letter: state for state, letter in enumerate(alphabet.letters)}
    if alphabet in _READ_AS_GAPS:
        states |= dict.fromkeys(_READ_AS_GAPS[alphabet] + ".", states["-"])
        states |= {letter.lower(): state for letter, state in states.items()}
    return states


def _describe_changes(
    seen: Mapping[str, int], counts: Counter[str], alphabet: Alphabet
) -> tuple[str, ...]:
    if alphabet not in _READ_AS_GAPS:
        return ()
    notes = []
    if unknown := {code: counts[code] for code in _READ_AS_GAPS[alphabet] if counts[code]}:
        detail = ", ".join(f"{code}: {count:,}" for code, count in unknown.items())
        notes.append(f"ambiguous letters read as gaps: {sum(unknown.values()):,} ({detail})")
    if counts["."]:
        notes.append(f"dots read as gaps: {counts['.']:,}")
    if lower := sum(count for symbol, count in seen.items() if symbol.islower()):
        notes.append(f"lower-case letters read as upper case: {lower:,}")
    return tuple(notes)
