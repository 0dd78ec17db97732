import csv
import gzip
import io
import os
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptt_dist.data import stream
from ptt_dist.data.alphabet import BINARY, DNA, PROTEIN, RNA, Alphabet
from ptt_dist.data.read import load_table
from ptt_dist.errors import InputError

FASTA = b">a\nMKWLE-DF\n>b\nMRWIEGDF\n"
BITS = np.array([[0, 1, 1], [1, 0, 0]], dtype=np.uint8)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Read bytes through a file whose name gives no hint of the format."""
    path = tmp_path_factory.mktemp("read") / "sample"

    def read(content, **expected):
        path.write_bytes(content)
        return load_table(path, **expected)

    return read


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def spelled(table):
    return [table.alphabet.decode(row) for row in table.rows]


@st.composite
def state_rows(draw, alphabet):
    """Random rows, the first of which has every letter, so that the alphabet is beyond doubt."""
    shape = draw(st.integers(1, 6)), alphabet.states + draw(st.integers(0, 9))
    rows = np.random.default_rng(draw(st.integers(0, 999))).integers(alphabet.states, size=shape)
    rows[0, : alphabet.states] = np.arange(alphabet.states)
    return rows


@st.composite
def saved(draw, lines):
    """Text as one of several editors and systems would save it."""
    end = draw(st.sampled_from(["\n", "\r\n", "\r", " \n", "\n\n"]))
    text = draw(st.sampled_from(["", end])) + end.join(lines) + draw(st.sampled_from(["", end]))
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    return gzip.compress(content) if draw(st.booleans()) else content


@settings(max_examples=100)
@given(st.data(), st.sampled_from([PROTEIN, RNA, DNA, BINARY]), st.integers(1, 40), st.booleans())
def test_fasta_is_reread(load, data, alphabet, width, lower):
    rows, lines = data.draw(state_rows(alphabet)), []
    for number, row in enumerate(rows):
        text = alphabet.decode(row).lower() if lower else alphabet.decode(row)
        text += data.draw(st.sampled_from(["", "*"]))
        lines += [f">é{number} a > b", *(text[i : i + width] for i in range(0, len(text), width))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "_BLOCK_CHARACTERS", data.draw(st.integers(1, 99)))
        table = load(data.draw(saved(lines)))
    assert table.alphabet == alphabet
    np.testing.assert_array_equal(table.rows, rows)


@settings(max_examples=100)
@given(st.data(), st.sampled_from(["", " ", "   ", "\t", ",", ", ", ";"]))
def test_text_is_reread(load, data, separator):
    rows = data.draw(state_rows(BINARY))
    form = data.draw(st.sampled_from(["d", ".1f", ".18e"])) if separator else "d"
    table = load(data.draw(saved([separator.join(format(v, form) for v in row) for row in rows])))
    assert table.alphabet == BINARY
    np.testing.assert_array_equal(table.rows, rows)


@given(st.data(), st.sampled_from(["u1", ">i4", "i8", "f2", "f8", "?"]), st.sampled_from("CF"))
def test_arrays_are_reread(load, data, dtype, order):
    alphabet = None if dtype == "?" else data.draw(st.sampled_from([None, PROTEIN, RNA]))
    array = data.draw(state_rows(alphabet or BINARY)).astype(dtype, order=order)
    for table in (
        load_table(array, alphabet),
        load(npy(array), alphabet=alphabet),
        load(gzip.compress(npy(array)), alphabet=alphabet),
    ):
        assert table.alphabet == (alphabet or BINARY)
        assert table.rows.flags.writeable
        np.testing.assert_array_equal(table.rows, array)


@settings(max_examples=500)
@given(
    st.sampled_from(
        [FASTA, b"0 1 1\n1 0 0\n", b"011\n100\n", npy(BITS), gzip.compress(FASTA, mtime=0)]
    ),
    st.lists(st.tuples(st.integers(0, 140), st.integers(0, 9), st.binary(max_size=3)), max_size=3),
    st.sampled_from([None, BINARY, PROTEIN, DNA]),
)
def test_damage_gives_a_valid_table_or_an_input_error(load, content, edits, alphabet):
    for position, removed, added in edits:
        at = position % (len(content) + 1)
        content = content[:at] + added + content[at + removed :]
    try:
        table = load(content, alphabet=alphabet)
    except InputError as error:
        assert "sample" in str(error)
    else:
        assert table.rows.max() < table.alphabet.states


@pytest.mark.parametrize(
    ("content", "alphabet", "rows", "note"),
    [
        (b">a\nMXBZUOJK\n", PROTEIN, ["M------K"], "gaps: 6 (X: 1, B: 1"),
        (b">a\nACGTNNACGTACR\n", DNA, ["ACGT--ACGTAC-"], "gaps: 3 (N: 2, R: 1)"),
        (b">a\nacgu\n", RNA, ["ACGU"], "upper case: 4"),
        (b">a\nACgt\n>b\nACGT\n", DNA, ["ACGT", "ACGT"], "upper case: 2"),
        (b">a\nMK.L\n", PROTEIN, ["MK-L"], "dots read as gaps: 1"),
        (b">a\nMKL*\n>b\nMKF\n", PROTEIN, ["MKL", "MKF"], "dropped: 1"),
        (b'# saved by NumPy\n1.0\n"0"\n', BINARY, ["1", "0"], "skipped: 1"),
    ],
)
def test_changes_are_counted(load, content, alphabet, rows, note):
    table = load(content)
    assert (table.alphabet, spelled(table)) == (alphabet, rows)
    assert len(table.notes) == 1 and note in table.notes[0]


def test_the_whole_file_decides_the_alphabet(load):
    assert load(b">a\nACGA\n" * 20_000 + b">b\nACGU\n").alphabet == RNA


@pytest.mark.parametrize(
    ("text", "alphabet"),
    [
        ("ACGA", RNA),
        ("GAGAGS", PROTEIN),
        ("AAAA", PROTEIN),
        ("----", DNA),
        ("_*^*", Alphabet("_*^")),
    ],
)
def test_a_given_alphabet_settles_doubt(load, text, alphabet):
    table = load(f">a\n{text}\n".encode(), alphabet=alphabet, columns=len(text))
    assert (table.alphabet, spelled(table)) == (alphabet, [text])


@pytest.mark.parametrize(
    ("content", "expected", "words"),
    [
        (FASTA, {"alphabet": DNA}, "protein data, but DNA"),
        (FASTA, {"alphabet": BINARY}, "protein data, but binary"),
        (FASTA, {"columns": 9}, "8 columns, but 9"),
        (b">a\nACGT\n", {"alphabet": PROTEIN}, "DNA data, but protein"),
        (b">a\nACGT\n", {"alphabet": RNA}, "DNA data, but RNA"),
        (b"0 1\n", {"alphabet": PROTEIN}, "binary data, but protein"),
        (npy(BITS), {"alphabet": PROTEIN}, "binary data, but protein"),
        (npy(BITS * 5), {"alphabet": RNA}, "row 1, column 2: 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_must_match_the_run(load, content, expected, words):
    with pytest.raises(InputError, match=words):
        load(content, **expected)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (gzip.compress(b" \n\n"), "is empty"),
        (gzip.compress(FASTA)[:-4], "truncated"),
        (gzip.compress(npy(BITS))[:-4], "truncated"),
        (gzip.compress(gzip.compress(FASTA)), "gzipped twice"),
        (FASTA + b">c\nMKW\n", "record 3 .'c', from line 5.: 3 columns.* has 8"),
        (FASTA + b">c\n", "'c'.*no sequence"),
        (FASTA + b">c\nMK*LE-DF\n", r"'c'.*column 3: '\*'"),
        (FASTA + ">c\nMKWLE–DF\n".encode(), "'c'.*column 6: '–'"),
        (b"MKW\n" + FASTA, "line 1.*before the first"),
        (FASTA + b">c\nMKWaaLE-DF\n", "A3M"),
        (b">a\nMK.L\n>b\nMKwL\n", "A2M"),
        (b">a\nmKWL\n>b\nMKWl\n", "A3M"),
        (b">ss_pred\nCCHHHEEC\n" + FASTA, "annotation"),
        (b">a\nACGT\n>b\nACGU\n", "DNA or RNA"),
        (b">a\nGAGAGS\n", "protein or nucleic"),
        (b">a\nACGTACGTACGTE\n", "column 13: 'E' is not in the DNA"),
        (b">a\n--\n", "no protein, RNA or DNA"),
        (b"0 1\n\n0 1 1\n", "line 3: 3 values, but line 1 has 2"),
        (b"0 1\n0 2\n", "line 2, column 2: '2'"),
        (b"01\n0x\n", "line 2, column 2: 'x'"),
        (b"0 1\n01\n", "line 2, column 1: '01'"),
        (b"0,1\n0,1,\n", "line 2, column 3.*Missing"),
        (b"0\t\t1\n", "column 2.*Missing"),
        (b"0,0;1,0\n", "'0,0'"),
        (b"1 -1\n", "spins"),
        (b"0,1\n#N/A,1\n", "line 2, column 1.*Missing"),
        (b"a,b\n0,1\n", "header"),
        (b"# STOCKHOLM 1.0\n", "Stockholm"),
        (b"##fileformat=VCFv4.2\n", "VCF"),
        (b"PK\x03\x04", "zip"),
        (npy(BITS)[:-1], "truncated"),
        (npy(BITS)[:30], "header"),
        (npy(BITS) * 2, "one array per file"),
        (npy(BITS[0]), "two dimensions"),
        (npy(BITS[:0]), "is empty"),
        (npy(BITS.astype(object)), "type object"),
        (npy(BITS / 2), "row 1, column 2: 0.5"),
        (npy(np.asfortranarray([[0, 1, np.nan], [1, 0, 0]])), "row 1, column 3: nan"),
        (npy(np.array([[0, 256]])), "column 2: 256"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_content_is_explained(load, content, words):
    with pytest.raises(InputError, match=f"sample.*{words}"):
        load(content)


def test_bad_sources_are_explained(tmp_path):
    for source, words in [
        (tmp_path / "absent", "does not exist"),
        (tmp_path, "directory"),
        (tmp_path / ("x" * 999), "cannot be read"),
        ("", "not a file name"),
        ([[0, 1]], "NumPy array"),
        (np.array([[0, -1]]), "column 2: -1"),
        (np.ma.masked_equal(BITS, 1), "masked"),
    ]:
        with pytest.raises(InputError, match=words):
            load_table(source)


def test_an_endless_line_is_refused(load, monkeypatch):
    monkeypatch.setattr(stream, "_BLOCK_CHARACTERS", 10)
    monkeypatch.setattr(stream, "_LONGEST_LINE", 100)
    with pytest.raises(InputError, match="line of over 100"):
        load(b"01" * 100)


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(FASTA)], daemon=True).start()
    assert spelled(load_table(pipe)) == ["MKWLE-DF", "MRWIEGDF"]


def test_reading_holds_one_copy_of_the_rows(tmp_path):
    path = tmp_path / "large"
    path.write_bytes((b">a\n" + b"MKWLE" * 1000 + b"\n") * 8000)
    tracemalloc.start()
    try:
        rows = load_table(path).rows
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows.shape == (8000, 5000)
    assert peak < 1.4 * rows.nbytes


@pytest.mark.parametrize("folder", ["nuisances", "formats"])
def test_real_files_are_read_rightly_or_refused(shared_data, folder):
    with (shared_data / folder / "expected.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t"))
    for case in cases:
        bad = case.get("outcome") == "refuse" or case["note"].startswith("REFUSE")
        supported = case["file"].endswith(".fasta") or case.get("kind") == "fasta"
        try:
            table = load_table(shared_data / folder / case["file"])
        except InputError as error:
            assert bad or not supported, error
            if supported:
                assert all(w in str(error) for w in case.get("message_must_name", "").split("|"))
        else:
            assert not bad, case["file"]
            assert table.rows.shape == (int(case["rows"]), int(case["columns"]))
            assert table.alphabet.decode(table.rows[0]) == case["first_row"]
            assert case["alphabet"] in (table.alphabet.letters, table.alphabet.name.lower())
