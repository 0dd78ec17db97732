"""Phased VCF: one row per haplotype and one column per record. htslib parses the calls."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from ptt_dist.data import limits
from ptt_dist.data.alphabet import BINARY
from ptt_dist.data.formats.request import Request, counted
from ptt_dist.data.formats.sites import Fault, choose_sites
from ptt_dist.data.names import Names
from ptt_dist.data.stream import Stream, quote
from ptt_dist.data.table import Table, row_blocks
from ptt_dist.errors import InputError

_FIXED = 9  # CHROM to FORMAT.
_MISSING, _ABSENT = 2, 3  # In place of an allele: a dot, or the second of a haploid call.
_CODES = np.array([0, 1, _ABSENT, _MISSING], np.uint8)  # By htslib's numbers: 0, 1, -2, -1.

# Lines are handed over one by one, so that they pass the same decoding and limits as any text, and
# under this header, so that flaws in the file's own, which says nothing about calls, do no harm.
_HEADER = (
    "##fileformat=VCFv4.4\n##contig=<ID=1>\n"
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
    "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{}\n"
)


class _Calls:
    """The records so far, with two places for each sample."""

    def __init__(self, name: str, samples: list[bytes]) -> None:
        self.name, self.samples = name, samples
        self.cells, self.comments = bytearray(), 0
        self.labels: list[bytes] = []
        self.lines: list[int] = []
        self.unphased: list[int] = []  # For each record, the first such sample, or -1.
        self.multiallelic: list[bool] = []

    def place(self, site: int, sample: int | None = None) -> str:
        where = f"line {self.lines[site]} ({quote(self.labels[site])})"
        return where if sample is None else f"{where}, sample {quote(self.samples[sample])}"

    def add(self, number: int, line: bytes, parser: Any) -> None:
        if (found := line.count(b"\t") + 1) != _FIXED + len(self.samples):
            raise InputError(
                f"{self.name}, line {number}: {found} fields, but the #CHROM line has "
                f"{_FIXED + len(self.samples)}. Mend it, or copy a truncated file again."
            )
        chrom, position, _, ref, alt, _, _, _, calls = line.split(b"\t", _FIXED - 1)
        self.labels.append(b":".join((chrom.strip(), position, ref.upper(), alt.upper())))
        self.lines.append(number)
        limits.check_shape(self.name, 2 * len(self.samples), len(self.lines))
        alts = 0 if alt == b"." else alt.count(b",") + 1
        alleles, phased = self._parse(calls, alts, parser)
        unphased = ~phased & (alleles[:, 0] != alleles[:, 1]) & (alleles.min(axis=1) >= 0)
        self.unphased.append(int(unphased.argmax()) if unphased.any() else -1)
        self.multiallelic.append(alts > 1)
        self.cells += _CODES[np.minimum(alleles, 1)].data

    def _parse(self, calls: bytes, alts: int, parser: Any) -> tuple[np.ndarray, np.ndarray]:
        """(samples, 2) alleles, and (samples,) whether they are phased."""
        try:
            record = parser.variant_from_string("1\t1\t.\tA\tC\t.\t.\t.\t" + calls.decode())
            parsed = record.genotype.array()
        except Exception:  # cyvcf2 raises nothing more specific.
            raise InputError(
                f"{self.name}, {self.place(-1)}: the calls {quote(calls)} cannot be read. "
                "FORMAT must have GT, and each sample a call such as 0|1 in its place."
            ) from None
        alleles, phased = parsed[:, :-1], parsed[:, -1] == 1
        if alleles.shape[1] > 2:
            raise InputError(
                f"{self.name}, {self.place(-1, (alleles[:, 2] != -2).argmax())}: the call has more "
                "than two alleles. Keep only haploid and diploid samples."
            )
        if (unknown := (alleles > alts) | (alleles < -2)).any():
            raise InputError(
                f"{self.name}, {self.place(-1, unknown.any(axis=1).argmax())}: the call names an "
                "allele that ALT does not list. Mend or remove the record."
            )
        if alleles.shape[1] == 1:
            alleles = np.hstack([alleles, np.full_like(alleles, -2)])
        return alleles, phased


def read_vcf(stream: Stream, request: Request) -> Table:
    calls = _read_calls(stream)
    codes = np.frombuffer(calls.cells, np.uint8).reshape(len(calls.lines), -1)
    used = _haplotypes(codes)
    missing = np.concatenate(
        [(codes[block][:, used] >= _MISSING).any(axis=1) for block in row_blocks(*codes.shape)]
    )

    def describe_missing(site: int) -> str:
        haplotype = used[(codes[site, used] >= _MISSING).argmax()]
        cause = "the call is missing"
        if codes[site, haplotype] == _ABSENT:
            cause = (
                "the call is haploid but others of this sample are not, so one allele is missing"
            )
        return f"{calls.place(site, haplotype // 2)}: {cause}"

    faults = (
        Fault("missing", missing, describe_missing),
        Fault(
            "unphased",
            np.array(calls.unphased) >= 0,
            lambda site: f"{calls.place(site, calls.unphased[site])}: the call is unphased",
        ),
        Fault(
            "multiallelic",
            np.array(calls.multiallelic),
            lambda site: f"{calls.place(site)}: the site is multiallelic",
        ),
    )
    chosen, notes = choose_sites(stream.name, len(codes), Names.of(calls.labels), faults, request)
    rows = np.empty((len(used), len(chosen)), np.uint8)
    for block in row_blocks(len(chosen), len(used)):
        rows[:, block] = (codes[chosen[block]][:, used] == 1).T
    owners = used // 2
    ploidy = np.bincount(owners)
    names = (
        calls.samples[owner] + ((b"_A", b"_B")[place] if ploidy[owner] == 2 else b"")
        for owner, place in zip(owners, used % 2, strict=True)
    )
    notes += counted({"haploid samples, with one row each": int((ploidy == 1).sum())})
    notes += counted({"comment lines among the records skipped": calls.comments})
    site_names = Names.of(calls.labels[site] for site in chosen)
    return Table(
        rows, BINARY, stream.name, notes, Names.of(names), site_names, owners, format="VCF"
    )


def _haplotypes(codes: np.ndarray) -> np.ndarray:
    """The places in use: all but the second of each sample that is always haploid."""
    called, absent = np.zeros((2, codes.shape[1]), bool)
    for block in row_blocks(*codes.shape):
        called |= (codes[block] < _MISSING).any(axis=0)
        absent |= (codes[block] == _ABSENT).any(axis=0)
    return np.flatnonzero(called | ~absent)


def _read_calls(stream: Stream) -> _Calls:
    from cyvcf2.cyvcf2 import Writer, set_htslib_log_level

    set_htslib_log_level(0)  # It would print a warning for each field that _HEADER leaves out.
    lines = _tabbed_lines(stream)
    header = next((line for _, line in lines if line[:6].upper() == b"#CHROM"), b"")
    if header.count(b"\t") >= _FIXED + limits.MAX_SAMPLES:
        raise InputError(
            f"{stream.name} has over {limits.MAX_SAMPLES:,} samples, which is the limit. "
            "Select some with `bcftools view -S`."
        )
    samples = [sample.strip() for sample in header.split(b"\t")[_FIXED:]]
    if not samples:
        raise InputError(
            f"{stream.name} has no #CHROM line that names samples. "
            "Give a VCF with genotypes, and with tabs between its fields."
        )
    calls = _Calls(stream.name, samples)
    numbers = "\t".join(map(str, range(len(samples))))
    with closing(Writer.from_string(os.devnull, _HEADER.format(numbers))) as parser:
        for number, line in lines:
            if not line.startswith(b"#"):
                calls.add(number, line, parser)
            elif line[:6].upper() == b"#CHROM" and line != header:
                raise InputError(
                    f"{stream.name}, line {number}: a second #CHROM line names other samples. "
                    "Join VCFs with `bcftools merge`."
                )
            else:
                calls.comments += 1
    if not calls.lines:
        raise InputError(f"{stream.name} is a VCF without records. Check how it was written.")
    return calls


def _tabbed_lines(stream: Stream) -> Iterator[tuple[int, bytes]]:
    """Undo what editors and spreadsheets do: spaces for tabs, padding, and quotes."""
    for number, padded in stream.lines():
        if line := padded.replace(b'"', b"").strip():
            yield number, line if b"\t" in line else b"\t".join(line.split())
