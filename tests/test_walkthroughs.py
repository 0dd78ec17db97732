"""The commands of the two walk-throughs, as they are written, on small files and smaller models."""

import csv
import gzip
import re
import shlex
from pathlib import Path

from commands import command

from ptt_dist.data.read import load_table

SMALLER = {  # The last of a repeated flag counts.
    "train": "--hidden 3 --updates 40 --chains 64 --set reservoir=2048 --audit off --threads 1",
    "sample": "--count 50 --threads 1",
    "report": "--samples 100 --threads 1",
}


def follow(page, folder, capsys):
    text = (Path(__file__).parents[1] / "docs" / page).read_text("utf-8")
    lines = "".join(re.findall(r"```bash\n(.*?)```", text, re.S)).splitlines()
    for program, name, *arguments in map(shlex.split, lines):
        status = command(folder, name, *arguments, *SMALLER.get(name, "").split())
        assert (program, status) == ("ptt-dist", 0), capsys.readouterr().err
    assert [line.split()[1] for line in lines[:3]] == ["inspect", "train", "evaluate"]


def column(path, name):
    with path.open(encoding="utf-8", newline="") as stream:
        return [line[name] for line in csv.DictReader(stream, delimiter="\t")]


def test_proteins(tmp_path, capsys):
    table = load_table("builtin:family,rows=120,columns=14")
    texts = [table.alphabet.decode(row) for row in table.rows]
    records = [f">query/24-39\nmkA{texts[0][1:].replace('-', 'A')}\n"]
    records += [f">seq{n}\n..{text.replace('W', 'X')}\n" for n, text in enumerate(texts[1:], 1)]
    (tmp_path / "family.a2m").write_text("".join(records))
    follow("proteins.md", tmp_path, capsys)
    mutations = column(tmp_path / "mutations.tsv", "mutation")
    assert len(mutations) == 14 * 19 and mutations[0] == "A26C"
    assert len(column(tmp_path / "contacts.tsv", "score")) == 45
    assert column(tmp_path / "scores.tsv", "name")[-1] == "sample_50"
    assert column(tmp_path / "units.tsv", "name")[:2] == ["query/24-39", "seq1"]
    assert {path.name for path in tmp_path.glob("*.png")} == {"mutations.png", "contacts.png"}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Sequence logos" in page and "effective number of training sequences" in page


def test_genomes(tmp_path, capsys):
    rows = load_table("builtin:family,rows=120,columns=14,alphabet=binary").rows
    people = "\t".join(f"person{n}" for n in range(60))
    lines = [
        "##fileformat=VCFv4.2",
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{people}",
    ]
    for site, alleles in enumerate(rows.T, 1):
        calls = "\t".join(f"{a}|{b}" for a, b in alleles.reshape(-1, 2))
        lines.append(f"1\t{100 * site}\trs{site}\tA\tG\t.\tPASS\t.\tGT\t{calls}")
    (tmp_path / "cohort.vcf.gz").write_bytes(gzip.compress("\n".join([*lines, ""]).encode()))
    follow("genomes.md", tmp_path, capsys)
    assert load_table(tmp_path / "artificial.txt").rows.shape == (50, 14)
    for name in ("scores.tsv", "units.tsv"):
        names = column(tmp_path / name, "name")
        assert len(set(names)) == 120 and names[2].startswith("person1")
    assert "1:1400:A:G" in column(tmp_path / "pairs.tsv", "site_j")
    assert (
        column(tmp_path / "flips.tsv", "mutation")[0] == f"1:100:A:G:{rows[0, 0]}>{1 - rows[0, 0]}"
    )
    assert "<code>1:100:A:G</code> to <code>1:1400" in (tmp_path / "report.html").read_text("utf-8")
