"""Models as `.npz` files of plain arrays."""

import os
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.errors import InputError
from ptt_dist.model.rbm import Rbm
from ptt_dist.storage.files import new_file

_PARAMETERS = ("weights", "visible_bias", "hidden_bias")
MAX_PARAMETER = 1e4  # Far beyond any trained model; float32 energies lose their meaning there.


def write_model(path: Path, model: Rbm, alphabet: Alphabet, force: bool) -> None:
    if path.suffix.lower() != ".npz":
        raise InputError(f"Cannot export to {path}: give a file name that ends in .npz.")
    arrays: dict[str, Any] = {**model.arrays(), "alphabet": np.array(alphabet.letters)}
    with new_file(path, force) as stream:
        np.savez(stream, **arrays)


def _read_arrays(path: str | os.PathLike[str]) -> dict[str, Any]:
    names = (*_PARAMETERS, "alphabet")
    remedy = f"Give an .npz with the plain arrays {', '.join(names)}, as `export` writes it."
    try:
        with Path(path).open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            if missing := [name for name in names if name not in archive.files]:
                raise InputError(f"{path} has no array {missing[0]!r}. {remedy}")
            return {name: np.asarray(archive[name]) for name in names}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read a model from {path}: {cause}. {remedy}") from None


def read_model(path: str | os.PathLike[str]) -> tuple[Rbm, Alphabet]:
    arrays = _read_arrays(path)
    try:
        alphabet = Alphabet("".join(arrays["alphabet"].astype(str).ravel()))
    except (InputError, UnicodeError) as error:
        raise InputError(f"{path}, array 'alphabet': {error}") from None
    weights, visible, hidden = (arrays[name] for name in _PARAMETERS)
    letters = () if alphabet.is_binary else (alphabet.states,)
    fitting = visible.shape[1:] == letters and weights.shape == (*visible.shape, *hidden.shape)
    if not (fitting and visible.ndim and hidden.ndim == 1 and weights.size):
        site = "sites" + "".join(f", {count}" for count in letters)
        raise InputError(
            f"{path}: weights {weights.shape}, visible_bias {visible.shape} and hidden_bias "
            f"{hidden.shape} do not fit the alphabet {alphabet.letters}. "
            f"They must be ({site}, hidden), ({site}) and (hidden)."
        )
    for name in _PARAMETERS:
        if arrays[name].dtype.kind not in "fiu" or not (abs(arrays[name]) <= MAX_PARAMETER).all():
            raise InputError(
                f"{path}: the array {name!r} must hold finite numbers within ±{MAX_PARAMETER:g}. "
                "Export the model again from before it diverged."
            )
    return Rbm.from_arrays(
        {name: arrays[name].astype(np.float32) for name in _PARAMETERS}
    ), alphabet
