"""What all formats share: compression, encodings, limits, damage, config files and `inspect`."""

import bz2
import csv
import gzip
import json
import lzma
import os
import struct
import subprocess
import sys
import threading
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import BITS, CLUSTAL, FASTA, STOCKHOLM, hdf5, load, npy, npz, spelled, vcf, zipped

from ptt_dist.analysis.inspection import inspect
from ptt_dist.data import limits
from ptt_dist.data.alphabet import BINARY, DNA, PROTEIN
from ptt_dist.data.config import read_toml
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.read import load_table
from ptt_dist.errors import InputError

SAMPLES = {
    "FASTA": FASTA,
    "A3M": b"#8\t1\n" + FASTA + b">c\nMKWaaLE-DF\n",
    "Stockholm": STOCKHOLM,
    "Clustal": CLUSTAL,
    "VCF": vcf("0|1 1|0", "1|1 0/0"),
    "hapt": b"Real a_A 0 1 1\nReal a_B 1 0 0\n",
    "table": b'Title\n"id","x","y"\n"a",-1,1\n"b",1,1.0\n',
    "npy": npy(BITS),
    "npz": npz(rows=BITS, labels=BITS[0]),
    "idx": struct.pack(">4I", 2051, 2, 1, 2) + bytes([0, 200, 127, 128]),
    "HDF5": hdf5(samples=BITS),
}
PACKINGS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress, "zip": zipped}
LENIENT = {"ragged": "drop", "missing": "drop", "unphased": "keep", "inserts": "drop"}


def bgzip(*parts):
    """One gzip member for each part, with the extra field that holds its size."""
    members = []
    for part in parts:
        body = zlib.compress(part, wbits=-15) + struct.pack("<II", zlib.crc32(part), len(part))
        start = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0"
        members.append(start + struct.pack("<H", len(body) + 17) + body)
    return b"".join(members)


@pytest.mark.parametrize("form", SAMPLES)
def test_every_format_is_recognised_in_every_packing(form):
    plain = load(SAMPLES[form])
    assert plain.format == form
    for pack in (*PACKINGS.values(), lambda content: zipped(gzip.compress(content))):
        table = load(pack(SAMPLES[form]))
        assert (table.format, spelled(table)) == (form, spelled(plain))


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_truncated_archive_is_refused(packing):
    for content in (FASTA, npy(BITS)):
        with pytest.raises(InputError, match=f"sample is a truncated or damaged {packing}"):
            load(PACKINGS[packing](content)[:-4])


def test_bgzip_cut_between_members_is_refused():
    assert len(load(bgzip(FASTA, FASTA, b"")).rows) == 4
    with pytest.raises(InputError, match="end-of-file block"):
        load(bgzip(FASTA, FASTA))


def test_a_zip_made_on_a_mac_holds_one_file():
    assert len(load(zipped(FASTA, **{"__MACOSX/._data": b"\0", "folder/": b""})).rows) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-be", "utf-32"])
def test_names_survive_the_usual_encodings(encoding):
    assert list(load(">Zoë\nMKL\n>b\nMKF\n".encode(encoding)).names) == ["Zoë", "b"]


@settings(max_examples=400)
@given(
    st.sampled_from([*SAMPLES.values(), *(pack(FASTA) for pack in PACKINGS.values())]),
    st.lists(
        st.tuples(
            st.integers(0, 2000),
            st.integers(0, 9),
            st.binary(max_size=3) | st.text('01-.,;|/\t\n >#"a', max_size=3).map(str.encode),
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([{}, {}, LENIENT, {"run": (BINARY, 3)}, {"run": (PROTEIN, 8)}]),
)
def test_damage_gives_a_valid_table_or_an_input_error(content, edits, options):
    for position, removed, added in edits:
        at = position % (len(content) + 1)
        content = content[:at] + added + content[at + removed :]
    try:
        table = load(content, **options)
    except InputError as error:
        assert "sample" in str(error)
    else:
        assert table.rows.max() < table.alphabet.states
        rows, columns = table.rows.shape
        assert all(each is None or len(each) == rows for each in (table.names, table.owners))
        assert all(e is None or len(e) == columns for e in (table.site_names, table.positions))


@pytest.mark.parametrize(
    ("content", "run", "words"),
    [
        (FASTA, (DNA, 8), "protein data, but DNA"),
        (FASTA, (BINARY, 8), "protein data, but binary"),
        (FASTA, (PROTEIN, 9), "8 columns, but 9"),
        (b">a\nACGT\n", (PROTEIN, 4), "DNA data, but protein"),
        (b"0 1\n", (PROTEIN, 2), "binary data, but protein"),
        (npy(BITS), (PROTEIN, 3), "binary data, but protein"),
        (npy(BITS * 5), (DNA, 3), "row 1, column 2: 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_must_match_the_run(content, run, words):
    with pytest.raises(InputError, match=words):
        load(content, run=run)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (gzip.compress(b" \n\n"), "is empty"),
        (zipped(zipped(zipped(zipped(FASTA)))), "compressed over 3 times"),
        (zipped(FASTA, other=FASTA), "zip archive of 2 files.*'other'"),
        (zipped(FASTA, **{"[Content_Types].xml": b""}), "spreadsheet.*CSV"),
        (gzip.compress(b"BCF\x02\x02"), "BCF.*bcftools view"),
        (b"\x80\x04N.", "pickle"),
        (b"2 10\na MKWLEGDFHP\nb MKWLEGDFHP\n", "PHYLIP"),
        (b"20 rs1 1234 G A 0 1 1 0\n", "one line per site"),
        (b"\x07\x01\x02\x03", "binary file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(content, words):
    with pytest.raises(InputError, match=f"sample.*{words}"):
        load(content)


def test_bad_sources_are_explained(tmp_path):
    for source, words in [
        (tmp_path / "absent", "does not exist"),
        (tmp_path, "directory"),
        (tmp_path / ("x" * 999), "cannot be read"),
        ("", "not a file name"),
        ([[0, 1]], "NumPy array"),
        (np.ma.masked_equal(BITS, 1), "masked"),
    ]:
        with pytest.raises(InputError, match=words):
            load_table(source)


@pytest.mark.parametrize("form", SAMPLES)
@pytest.mark.parametrize("limit", ["MAX_COLUMNS", "MAX_CELLS"])
def test_every_format_keeps_to_the_limits(monkeypatch, form, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match=r"over 1 \w+, which is the limit"):
        load(SAMPLES[form])


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE", 100)
    with pytest.raises(InputError, match="line of over 100"):
        load(b"01" * (1 << 20))


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_bomb_is_refused_in_bounded_memory():
    bomb = gzip.compress(b"0\n" * (1 << 21)) * 256  # A gibibyte.

    def refuse():
        with pytest.raises(InputError, match="500 times its size"):
            load(bomb)

    assert peak_memory(refuse) < 60e6


def test_reading_holds_one_copy_of_the_rows():
    content = (b">a\n" + b"MKWLE" * 1000 + b"\n") * 8000
    assert peak_memory(lambda: load(content)) < 1.4 * 8000 * 5000


@pytest.mark.parametrize("content", [gzip.compress(FASTA), zipped(FASTA)], ids=["gzip", "zip"])
def test_a_pipe_is_read(tmp_path, content):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert spelled(load_table(pipe)) == ["MKWLE-DF", "MRWIEGDF"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_config_file_reads_as_people_save_it(tmp_path, encoding, end):
    lines = ["# Zoë's run", "", 'weights\xa0= "é.txt" ', "hidden = 8"]
    (path := tmp_path / "run.toml").write_bytes(end.join(lines).encode(encoding))
    assert read_toml(path) == {"weights": "é.txt", "hidden": 8}


def test_a_bad_config_line_is_shown(tmp_path):
    (path := tmp_path / "run.toml").write_bytes("hidden = 8\nmethod = “ptt”\nlr = 1".encode())
    with pytest.raises(InputError, match=r"line 2.*method = “ptt”.*straight quotes"):
        read_toml(path)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"hidden": 3}, "no option 'hidden'"), ({"alphabet": "AA"}, "different ASCII letters")],
)
def test_inspect_checks_its_options(options, words):
    with pytest.raises(InputError, match=words):
        inspect(BITS, **options)


def test_the_inspect_command_needs_no_torch(tmp_path):
    (path := tmp_path / "calls").write_bytes(vcf("0|1 1|0", ".|. 0|0", "1|1 0|0"))
    script = "import sys; sys.modules['torch'] = None; from ptt_dist.cli.main import main; main()"
    command = [sys.executable, "-c", script, "inspect", path, "--missing", "drop", "--json"]
    done = subprocess.run(command, capture_output=True, check=True, text=True)
    assert not done.stderr
    assert json.loads(done.stdout) == {
        "format": "VCF",
        "rows": 4,
        "columns": 2,
        "alphabet": "01",
        "alphabet_name": "binary",
        "first_row": "01",
        "first_name": "s1_A",
        "first_site": "7:100:A:C",
        "people": 2,
        "notes": ["sites with missing values dropped: 1"],
    }


# What makes the real files readable that are refused as they stand.
RESOLVED = {
    "plmc_potts3.a2m": {"alphabet": "_*^"},
    "gml_a_samples.csv": {"id_columns": 1},
    "vcf": {"missing": "zero", "unphased": "keep", "multiallelic": "merge"},
}


@pytest.mark.parametrize("folder", ["nuisances", "formats"])
def test_real_files_give_what_is_expected(shared_data, folder):
    with (shared_data / folder / "expected.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t"))
    for case in cases:
        path, options = shared_data / folder / case["file"], {}
        doubtful = case["note"].startswith("AMBIGUOUS") and case["kind"] in ("vcf", "hap")
        if case.get("outcome") == "refuse" or case["note"].startswith("REFUSE") or doubtful:
            with pytest.raises(InputError) as refusal:
                inspect(path)
            said = str(refusal.value).replace(str(path), "")
            assert all(word in said for word in case.get("message_must_name", "").split("|"))
            if not (options := RESOLVED.get(case["file"]) or RESOLVED.get(case.get("kind"))):
                continue
        found = inspect(path, **options)
        assert (found.rows, found.columns) == (int(case["rows"]), int(case["columns"])), path
        assert found.first_row == case["first_row"].replace(".", "0"), path
        assert (case["alphabet"] or "custom") in (found.alphabet, found.alphabet_name), path


def test_real_data_sets_read_from_their_original_files(shared_data):
    genomes = load_table(shared_data / "hgd" / "805_SNP_1000G_real.hapt.zip")
    assert genomes.rows.shape == (5008, 805)
    np.testing.assert_array_equal(genomes.owners, np.arange(5008) // 2)

    family = load_table(shared_data / "proteins" / "blat_ecolx.a2m.gz")
    assert family.rows.shape == (8403, 253)
    assert family.positions[[0, -1]].tolist() == [6, 260]

    packed = ReadOptions(array_name="test", coding="packed")
    np.testing.assert_array_equal(
        load_table(shared_data / "mnist" / "t10k-images-idx3-ubyte.gz").rows,
        load_table(shared_data / "mnist" / "mnist_binarized.npz", options=packed).rows,
    )
