"""What a user can say about how a file is read. Each field is also a setting and a flag."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ReadOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    alphabet: Literal["auto", "protein", "rna", "dna", "binary"] = Field(
        default="auto",
        description="The kind of data, where it cannot be recognised",
        json_schema_extra={"metavar": "protein|rna|dna|binary"},
    )
