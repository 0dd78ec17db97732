import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import CLUSTAL, FASTA, STOCKHOLM, load, saved, spelled, state_rows

from ptt_dist.data import stream
from ptt_dist.data.alphabet import BINARY, DNA, PROTEIN, RNA, Alphabet
from ptt_dist.errors import InputError

ROWS = ["MKWLE-DF", "MRWIEGDF"]
NO_RF = b"".join(line for line in STOCKHOLM.splitlines(True) if b" RF " not in line)


@settings(max_examples=60)
@given(st.data(), st.sampled_from([PROTEIN, RNA, DNA, BINARY]), st.integers(1, 40), st.booleans())
def test_fasta_is_reread(data, alphabet, width, lower):
    rows, lines = data.draw(state_rows(alphabet)), []
    for number, row in enumerate(rows):
        text = alphabet.decode(row).lower() if lower else alphabet.decode(row)
        text += data.draw(st.sampled_from(["", "*"]))
        lines += [f">é{number} a > b", *(text[i : i + width] for i in range(0, len(text), width))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "_BLOCK_CHARACTERS", data.draw(st.integers(1, 99)))
        table = load(data.draw(saved(lines)))
    assert table.alphabet == alphabet
    assert list(table.names) == [f"é{number}" for number in range(len(rows))]
    np.testing.assert_array_equal(table.rows, rows)


@settings(max_examples=100)
@given(st.data(), st.sampled_from(["A2M", "A3M", "Stockholm", "Clustal"]), st.integers(3, 40))
def test_alignments_with_inserts_are_reread(data, form, width):
    rows = data.draw(state_rows(PROTEIN))
    cut = data.draw(st.integers(0, rows.shape[1]))
    inserts = ["" if form == "Clustal" else data.draw(st.text("kw", max_size=3)) for _ in rows]
    room = 0 if form == "A3M" else max(map(len, inserts))
    texts = {
        f"é{number}": text[:cut] + inserts[number].ljust(room, ".") + text[cut:]
        for number, text in enumerate(map(PROTEIN.decode, rows))
    }
    if form in ("A2M", "A3M"):
        lines = [line for name, text in texts.items() for line in (f">{name}", text)]
    else:
        reference = "x" * cut + "." * room + "x" * (rows.shape[1] - cut)
        parts = texts if form == "Clustal" else texts | {"#=GC RF": reference}
        lines = ["CLUSTAL W" if form == "Clustal" else "# STOCKHOLM 1.0"]
        for i in range(0, len(reference), width):
            lines += ["", *(f"{name}\t{text[i : i + width]}" for name, text in parts.items())]
        lines += ["//"] * (form == "Stockholm")
    table = load(data.draw(saved(lines)))
    np.testing.assert_array_equal(table.rows, rows)
    assert list(table.names) == list(texts)
    residues = texts["é0"].replace("-", "").replace(".", "")
    spelled_again = "".join(residues[at - 1] if at else "-" for at in table.positions)
    assert spelled_again == spelled(table)[0]


@pytest.mark.parametrize(
    ("content", "positions"),
    [
        (b">a\n-MXK-L\n", [0, 1, 2, 3, 0, 4]),
        (b">a\nhpMK.-Lw\n>b\n..MKaFL.\n", [3, 4, 0, 5]),
        (b">a\nMkkKL\n>b\nMFL\n", [1, 4, 5]),
        (STOCKHOLM, [1, 2, 3, 4, 6, 0, 7, 8]),
    ],
)
def test_columns_are_placed_along_the_first_row(content, positions):
    assert load(content).positions.tolist() == positions


@pytest.mark.parametrize(
    ("content", "rows", "note"),
    [
        (b">a\nMXBZUOJK\n", ["M------K"], "gaps: 6 (X: 1, B: 1"),
        (b">a\nACGTNNACGTACR\n", ["ACGT--ACGTAC-"], "gaps: 3 (N: 2, R: 1)"),
        (b">a\nacgu\n", ["ACGU"], "upper case: 4"),
        (b">a\nACgt\n>b\nACGT\n", ["ACGT", "ACGT"], "upper case: 2"),
        (b">a\nMK.L\n>b\nMKFL\n", ["MK-L", "MKFL"], "dots read as gaps: 1"),
        (b">a\nMK.L\n>b\nM-.L\n", ["MKL", "M-L"], "dots removed: 2"),
        (b">a\nMKL*\n>b\nMKF\n", ["MKL", "MKF"], "dropped: 1"),
        (b"My family, 2 rows\n;old comment\n" + FASTA, ROWS, "lines skipped: 2"),
        (b"#8\t1\n>a\t8\nMKWLE-DF\n\0>a\nMRWIEGDF\n\0", ROWS, "lines skipped: 1"),
        (b">ss_pred x\nCCHHHEEC\n>ss_conf\n98789965\n" + FASTA, ROWS, "annotation skipped: 2"),
        (b"Family\n" + CLUSTAL, ROWS, "title lines skipped: 1"),
        (STOCKHOLM, ROWS, "insert columns removed: 2"),
        (NO_RF, ["MKWLY-E-DF", "MRWIAKEGDF"], "upper case: 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_changes_are_counted(content, rows, note):
    table = load(content)
    assert spelled(table) == rows
    assert len(table.notes) == 1 and note in table.notes[0]


@pytest.mark.parametrize(
    ("content", "words", "options", "rows"),
    [
        (b">a\nGAGAGS\n", "protein or nucleic", {"alphabet": "Protein"}, ["GAGAGS"]),
        (b">a\nACGT\n>b\nACGU\n", "DNA or RNA", {"alphabet": "rna"}, ["ACGU"] * 2),
        (b">a\n_*^*\n>b\n^^__\n", "no protein", {"alphabet": "_*^"}, ["_*^*", "^^__"]),
        (b">a\nMKa?\n>b\nMKA?\n", "'?' is not", {"alphabet": "MKAa?"}, ["MKa?", "MKA?"]),
        (b">a\nMkwl\n>b\nMrwl\n", "most letters", {"inserts": "keep"}, ["MKWL", "MRWL"]),
        (b">a\nMK.L\n>b\nMKFL\n>c\nMKwL\n", "'b'", {"inserts": "keep"}, ["MK-L", "MKFL", "MKWL"]),
        (FASTA + b">c\nMKW\n", "record 3 ('c', from line 5): 3 columns", {"ragged": "drop"}, ROWS),
        (b">c\n" + FASTA, "'c', from line 1): there is a name but no", {"ragged": "drop"}, ROWS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_option_that_resolves_it(content, words, options, rows):
    with pytest.raises(InputError) as refusal:
        load(content)
    assert words in str(refusal.value) and f"--{next(iter(options))}" in str(refusal.value)
    assert spelled(load(content, **options)) == rows


def test_stockholm_inserts_can_be_kept_or_go_by_case():
    assert spelled(load(STOCKHOLM, inserts="keep")) == spelled(load(NO_RF))
    assert spelled(load(NO_RF, inserts="drop")) == ROWS


def test_the_whole_file_decides_the_alphabet():
    assert load(b">a\nACGA\n" * 20_000 + b">b\nACGU\n").alphabet == RNA


@pytest.mark.parametrize(
    ("text", "alphabet", "row"),
    [
        ("ACGA", RNA, "ACGA"),
        ("ACGT", RNA, "ACGU"),
        ("GAGAGS", PROTEIN, "GAGAGS"),
        ("AAAA", PROTEIN, "AAAA"),
        ("----", DNA, "----"),
        ("hp.P", Alphabet("-HP"), "HP-P"),
        ("hpetlMKw", PROTEIN, "MK"),
        ("hpetlMKw", PROTEIN, "HPETLMKW"),
    ],
)
@pytest.mark.parametrize("inserts", ["auto", "drop", "keep"])
def test_one_sequence_is_read_as_the_run_needs(text, alphabet, row, inserts):
    table = load(f">a\n{text}\n".encode(), run=(alphabet, len(row)), inserts=inserts)
    assert (table.alphabet, spelled(table)) == (alphabet, [row])


def test_ragged_rows_are_not_dropped_for_a_run_nor_when_they_are_many():
    with pytest.raises(InputError, match="'c'"):
        load(FASTA + b">c\nMKW\n", run=(PROTEIN, 8), ragged="drop")
    with pytest.raises(InputError, match="Align the sequences"):
        load(b">c\nMKW\n" + FASTA, ragged="drop")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (FASTA + b">c\nMK*LE-DF\n", r"'c'.*column 3: '\*'"),
        (FASTA + ">c\nMKWLE–DF\n".encode(), "'c'.*column 6: '–'"),
        (b"MKW\n" + FASTA, "line 1.*before the first"),
        (FASTA + b">c\nMKWaaLE-DF\n>d\nMKWaaLE\n", "'d'.*5 columns without its inserts"),
        (b">a\nACGTACGTACGTE\n", "column 13: 'E' is not in the DNA"),
        (b"# STOCKHOLM 1.0\na MK\nb MR\na WL\nb WI\n//\n", "line 4.*'a' is used twice"),
        (STOCKHOLM[:-3], "truncated"),
        (STOCKHOLM * 2, "line 12.*one alignment per file"),
        (STOCKHOLM.replace(b"GDF", b"GD"), "record 2 .'b'.*9 columns.* has 10"),
        (STOCKHOLM.replace(b"xxxx..x", b"xxxx.."), "RF line has 9 columns"),
        (STOCKHOLM.replace(b"GDF", b"G#F"), "'b'.*column 7: '#'"),
        (CLUSTAL.replace(b"b      GDF 8\n", b""), "'b'.*5 columns.*truncated"),
        (CLUSTAL.replace(b"b  ", b"a  "), "'a' is used twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_alignments_are_explained(content, words):
    with pytest.raises(InputError, match=f"sample.*{words}"):
        load(content)
