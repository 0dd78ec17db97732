"""From the letters of an alignment, in any format, to its alphabet and its states."""

import string
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from ptt_dist.data.alphabet import BINARY, DNA, PROTEIN, RNA, Alphabet
from ptt_dist.data.formats.request import Request, counted
from ptt_dist.data.table import Table, row_blocks
from ptt_dist.errors import InputError

_NUCLEIC_CODES = "NRYSWKMBDHVX"
_READ_AS_GAPS = {PROTEIN: "XBZJUO", DNA: _NUCLEIC_CODES, RNA: _NUCLEIC_CODES}
_OTHER_BASE = {DNA: ("U", "T"), RNA: ("T", "U")}  # As written, and as read.
_BASES = "ACGTU"
_GAP_SIGNS = ".~"

# Bases as a share of the known letters. A, C, G and T make up about a quarter of a protein.
_SURELY_NUCLEIC = 0.9
_SURELY_PROTEIN = 0.5


def insert_marks(alphabet: Alphabet | None) -> bytes:
    """The characters that can mark inserts: none if the user's alphabet has a use for them."""
    marks = string.ascii_lowercase + "."
    return b"" if alphabet and set(marks) & set(alphabet.letters) else marks.encode()


def require_ascii(place: str, letters: bytes) -> None:
    """Checked before the length, since one character of several bytes would look ragged."""
    for column, symbol in enumerate("" if letters.isascii() else letters.decode(), start=1):
        if not symbol.isascii():
            raise InputError(
                f"{place}, column {column}: {symbol!r} is not an ASCII character. "
                "Retype it; word processors replace dashes and spaces."
            )


def encode_alignment(
    name: str,
    letters: np.ndarray,
    first: np.ndarray,
    kept: np.ndarray,
    place: Callable[[int], str],
    request: Request,
) -> Table:
    """Turn (rows, sites) ASCII codes into states, in place.

    `first` is the first row as written, and `kept` marks the sites among its characters.
    `place` says in words where a row is.
    """
    totals = _count_bytes(letters.ravel())
    seen = {chr(code): int(totals[code]) for code in np.flatnonzero(totals)}
    counts: Counter[str] = Counter()
    for symbol, count in seen.items():
        counts[symbol.upper()] += count

    alphabet = request.alphabet
    if alphabet is None or request.options.alphabet == "auto":
        alphabet = _choose_alphabet(name, counts, alphabet)
    states = _states_by_symbol(alphabet)
    strangers = [ord(symbol) for symbol in seen if symbol not in states]
    lookup = bytes(states.get(chr(code), 0) for code in range(256))
    for block in row_blocks(*letters.shape):
        cells = letters[block]
        if strangers and len(found := np.argwhere(np.isin(cells, strangers))):
            row, column = found[0]
            raise InputError(
                f"{name}, {place(block.start + row)}, column {column + 1}: "
                f"{chr(cells[row, column])!r} is not in the {alphabet.name} alphabet "
                f"({alphabet.letters}). Correct it or remove the record"
                + ("; write an unknown residue as '-'." if "-" in states else ".")
                + ("" if request.for_run else " For other letters, give --alphabet=LETTERS.")
            )
        cells[:] = np.frombuffer(cells.tobytes().translate(lookup), np.uint8).reshape(cells.shape)
    notes = _describe_changes(seen, counts, alphabet)
    positions = None if alphabet.is_binary else _positions(first, alphabet)[kept]
    return Table(letters, alphabet, name, notes, positions=positions)


def _count_bytes(codes: np.ndarray) -> np.ndarray:
    """Two at a time, which halves the work."""
    even = len(codes) // 2 * 2
    pairs, counts = codes[:even].view(np.uint16), np.zeros((256, 256), np.int64)
    for block in row_blocks(len(pairs), 1):
        counts += np.bincount(pairs[block], minlength=counts.size).reshape(counts.shape)
    return counts.sum(axis=0) + counts.sum(axis=1) + np.bincount(codes[even:], minlength=256)


def _positions(first: np.ndarray, alphabet: Alphabet) -> np.ndarray:
    gaps = "-" + "".join(sign for sign in _GAP_SIGNS if sign not in alphabet.letters)
    is_residue = ~np.isin(first, list(gaps.encode()))
    return np.cumsum(is_residue, dtype=np.int64) * is_residue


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
            "If these are its letters, give them in the order of their states: --alphabet=LETTERS."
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
            "the rest are amino acids and ambiguity codes. Give --alphabet protein, dna or rna."
        )
    if expected is not None and expected in (RNA, DNA):
        return expected
    if counts["T"] and counts["U"] and expected is None:
        raise InputError(
            f"{name} has both T ({counts['T']:,} times) and U ({counts['U']:,} times), so it "
            "could be DNA or RNA. Give --alphabet dna or rna, which reads them as one base."
        )
    return RNA if counts["U"] else DNA


def _states_by_symbol(alphabet: Alphabet) -> dict[str, int]:
    own = {letter: state for state, letter in enumerate(alphabet.letters)}
    states = dict(own)
    if "-" in own:
        states |= dict.fromkeys(_READ_AS_GAPS.get(alphabet, "") + _GAP_SIGNS, own["-"]) | own
    if alphabet in _OTHER_BASE:
        written, read = _OTHER_BASE[alphabet]
        states[written] = own[read]
    if alphabet.letters == alphabet.letters.upper():
        states |= {letter.lower(): state for letter, state in states.items()}
    return states


def _describe_changes(
    seen: Mapping[str, int], counts: Counter[str], alphabet: Alphabet
) -> tuple[str, ...]:
    notes = []
    if unknown := {code: counts[code] for code in _READ_AS_GAPS.get(alphabet, "") if counts[code]}:
        detail = ", ".join(f"{code}: {count:,}" for code, count in unknown.items())
        notes.append(f"ambiguous letters read as gaps: {sum(unknown.values()):,} ({detail})")
    others = Counter({symbol: n for symbol, n in seen.items() if symbol not in alphabet.letters})
    changes = {
        "dots read as gaps": others["."],
        "tildes read as gaps": others["~"],
        "lower-case letters read as upper case": sum(n for s, n in others.items() if s.islower()),
    }
    if alphabet in _OTHER_BASE:
        written, read = _OTHER_BASE[alphabet]
        changes[f"{written} read as {read}"] = counts[written]
    return (*notes, *counted(changes))
