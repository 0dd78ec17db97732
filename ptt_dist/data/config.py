"""Reads a TOML file of settings."""

import os
import tomllib
from pathlib import Path
from typing import Any

from ptt_dist.errors import InputError


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        content = Path(path).read_bytes()
        wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        return tomllib.loads(content.decode("utf-16" if wide else "utf-8-sig", "replace"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write lines such as method = "ptt".'
        ) from None
