"""Recognise a file by its content, and refuse by name what cannot be read."""

import re
from collections.abc import Callable

from ptt_dist.data.formats.arrays import read_idx, read_npy
from ptt_dist.data.formats.containers import HDF5, read_hdf5, read_npz
from ptt_dist.data.formats.fasta import read_fasta
from ptt_dist.data.formats.interleaved import CLUSTAL, STOCKHOLM, read_clustal, read_stockholm
from ptt_dist.data.formats.request import Request
from ptt_dist.data.formats.text import read_text
from ptt_dist.data.formats.vcf import read_vcf
from ptt_dist.data.stream import Stream
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError

Reader = Callable[[Stream, Request], Table]

_UNPACK = "Unpack it first."
_TO_FASTA = "Convert it to aligned FASTA."
_TO_ARRAY = "Save the rows with numpy.save."
_TO_KNOWN = "Give an alignment, a VCF, a table of 0 and 1, or an array."

# For the first pattern that matches the start: its reader, or what it is and the remedy.
_Signatures = dict[bytes, Reader | tuple[str, str]]
_BYTES: _Signatures = {
    rb"\x93NUMPY": read_npy,
    rb"PK\x03\x04": read_npz,  # Any other zip has been unpacked.
    HDF5.pattern: read_hdf5,
    rb"\x00\x00\x08\x03": read_idx,
    rb"\x00\x00\x08\x01": ("an idx file of labels", "Give the file of images, *-idx3-ubyte."),
    rb"BCF\x02": ("a BCF file", "Convert it with `bcftools view -Oz`."),
    rb"\x6c\x1b[\x00\x01\x02\x10]": ("a PLINK file", "Export it as a phased VCF."),
    rb"\x28\xb5\x2f\xfd": ("a Zstandard file", _UNPACK),
    rb"(?s).{257}ustar(\x00|  \x00)": ("a tar archive", _UNPACK),
    rb"\xd0\xcf\x11\xe0|\{\\rtf": ("a spreadsheet or a document", "Save it as CSV or plain text."),
    rb"\x80[\x02-\x05]": ("a Python pickle", _TO_ARRAY),
}
_ANY_LINE = rb"(?im)(?s:.*?)^[ \t]*"  # A title may come first.
_TEXT: _Signatures = {
    _ANY_LINE + rb'"?(##fileformat=VCF|#CHROM\W+POS)': read_vcf,
    _ANY_LINE + STOCKHOLM.pattern: read_stockholm,
    rb"(?i)#NEXUS": ("a NEXUS file", _TO_FASTA),
    rb"\x00?>": read_fasta,
    rb"(?s)[^>]*[\x00-\x08]{2}": ("a binary file of unknown format", _TO_KNOWN),
    _ANY_LINE + rb">": read_fasta,
    _ANY_LINE + CLUSTAL.pattern: read_clustal,
    rb"\d+ +\d+\s*\n\S+ +[A-Za-z-]{10}": ("a PHYLIP alignment", _TO_FASTA),
    rb"(\S+ ){2}\d+ [ACGT]+ [ACGT]+ [01?-]": (
        "an IMPUTE or SHAPEIT .hap file, with one line per site",
        "Convert it with `bcftools convert --hapsample2vcf`.",
    ),
}


def choose_reader(stream: Stream) -> Reader:
    for start, signatures in ((stream.head, _BYTES), (stream.head_text().lstrip(), _TEXT)):
        for pattern, outcome in signatures.items():
            if not re.match(pattern, start):
                continue
            if callable(outcome):
                return outcome
            raise InputError(f"{stream.name} is {outcome[0]}, which cannot be read. {outcome[1]}")
    return read_text
