"""What a user can say about how a file is read. Each field is also a setting and a flag."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ptt_dist.data.alphabet import BY_NAME, Alphabet
from ptt_dist.data.limits import MAX_STATES

_ALPHABET_WORDS = ("auto", *BY_NAME)

# What can be said anew of a file to test or score. For the rest, the run's columns decide.
FOR_OTHER_FILES = ("alphabet", "missing", "unphased", "multiallelic", "id_columns", "coding")


def _option(default: Any, metavar: str, description: str, **bounds: Any) -> Any:
    extra: dict[str, Any] = {"metavar": metavar}
    return Field(default=default, description=description, json_schema_extra=extra, **bounds)


class ReadOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    alphabet: str = _option(
        "auto",
        "NAME|LETTERS",
        "`protein`, `rna`, `dna`, `binary`, or your own letters in the order of their states",
    )
    inserts: Literal["auto", "drop", "keep"] = _option(
        "auto", "drop|keep", "Insert columns of an alignment, marked by lower case, dots or RF"
    )
    ragged: Literal["refuse", "drop"] = _option(
        "refuse", "refuse|drop", "FASTA records and table rows of another length than the first"
    )
    missing: Literal["refuse", "drop", "zero"] = _option(
        "refuse", "refuse|drop|zero", "Missing calls of a VCF or table: drop the site, or read 0"
    )
    unphased: Literal["refuse", "drop", "keep"] = _option(
        "refuse",
        "refuse|drop|keep",
        "Unphased heterozygous calls of a VCF: drop the site, or keep the order as written",
    )
    multiallelic: Literal["refuse", "drop", "merge"] = _option(
        "refuse",
        "refuse|drop|merge",
        "VCF sites with several ALT alleles: drop the site, or read every ALT as 1",
    )
    first_rows: int | None = _option(None, "N", "Use only so many of the data's rows", ge=1)
    id_columns: int | None = _option(
        None, "N", "Leading columns of a table that are not data; recognised by default", ge=0
    )
    array_name: str | None = _option(
        None, "NAME", "The array to read from an .npz, HDF5 or Zarr that holds several"
    )
    coding: Literal["states", "packed", "grey"] = _option(
        "states",
        "states|packed|grey",
        "What an array's numbers are: states, bytes of 8 packed bits, or grey levels cut at 128",
    )

    @property
    def named_alphabet(self) -> Alphabet | None:
        return (
            None
            if self.alphabet == "auto"
            else BY_NAME.get(self.alphabet) or Alphabet(self.alphabet)
        )

    @field_validator("alphabet")
    @classmethod
    def _name_or_letters(cls, value: str) -> str:
        if value.lower() in _ALPHABET_WORDS:
            return value.lower()
        printable = all("!" <= letter <= "~" and letter != ">" for letter in value)
        if not (printable and 2 <= len(set(value)) == len(value) <= MAX_STATES):
            raise ValueError(
                f"give a name, or 2 to {MAX_STATES} different ASCII letters without spaces or '>'"
            )
        return value
