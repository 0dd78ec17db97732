"""Models as files: an `.npz` of plain arrays, or an archive of rbms."""

import logging
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import h5py
import numpy as np

from ptt_dist.analysis.archives import archive_bytes, read_archive
from ptt_dist.analysis.partition import known_partition
from ptt_dist.analysis.reading import announced
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.read import load_table
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError
from ptt_dist.model.rbm import Rbm
from ptt_dist.storage.files import new_file
from ptt_dist.training.dataset import DataSource

log = logging.getLogger("ptt_dist")
_PARAMETERS = ("weights", "visible_bias", "hidden_bias")
MAX_PARAMETER = 1e4  # Far beyond any trained model; float32 energies lose their meaning there.


@dataclass(frozen=True)
class ModelFile:
    model: Rbm
    alphabet: Alphabet
    weights: str = "none"  # The setting that gives the row weights it was trained with.
    log_z: float | None = None  # What the file claims, by its own convention.
    log_z_shift: float = 0.0  # log Z by that convention, less that of `model`.

    def read_data(self, data: DataSource, options: ReadOptions) -> Table:
        """The rows that the model was trained on."""
        sites = self.model.shape.sites
        return announced(load_table(data, self.alphabet, sites, options, trained_on=True))

    def weights_for(self, data: Table) -> str:
        """The setting for those rows. As in rbms, a data set's own weights come first."""
        if self.weights == "auto" and data.offers_weights:
            log.info("The rows count by the weights in %s, as they did for rbms.", data.source)
            return str(Path(data.source).absolute())  # Not a keyword, whatever its name.
        if self.weights == "auto" and self.alphabet.is_binary:
            log.warning(
                "The model was trained with row weights, which %s does not hold, so all rows "
                "count the same. `import --weights FILE` takes them.",
                data.source,
            )
        return self.weights


def write_model(path: Path, saved: SavedModel, force: bool) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".h5", ".hdf5"):
        raise InputError(
            f"Cannot export to {path}: give a file name that ends in .npz, or in .h5 for rbms."
        )
    with new_file(path, force) as stream:
        if suffix == ".npz":
            arrays: dict[str, Any] = saved.model.arrays()
            np.savez(stream, **arrays, alphabet=np.array(saved.alphabet.letters))
        else:
            partition = known_partition(saved)
            stream.write(archive_bytes(saved, partition.log_z if partition else None))


def _read_arrays(path: str | os.PathLike[str]) -> dict[str, Any]:
    names = (*_PARAMETERS, "alphabet")
    remedy = f"Give an .npz with the plain arrays {', '.join(names)}, as `export` writes it, "
    remedy += "or an .h5 archive of rbms."
    try:
        with Path(path).open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            if missing := [name for name in names if name not in archive.files]:
                raise InputError(f"{path} has no array {missing[0]!r}. {remedy}")
            return {name: np.asarray(archive[name]) for name in names}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read a model from {path}: {cause}. {remedy}") from None


def _is_archive(path: str | os.PathLike[str]) -> bool:
    try:
        return bool(h5py.is_hdf5(path))
    except OSError:  # Reading it as an .npz will say why.
        return False


def read_model(path: str | os.PathLike[str], options: ReadOptions) -> ModelFile:
    """Recognised by content. `options.alphabet` names the states of an archive."""
    asked = options.named_alphabet
    if _is_archive(path):
        found = read_archive(path, asked)
        model = _checked(path, found.arrays, found.alphabet)
        weights = "auto" if found.weighted else "none"
        file = ModelFile(model, found.alphabet, weights, found.log_z, found.log_z_shift)
    else:
        arrays = _read_arrays(path)
        try:
            alphabet = Alphabet("".join(arrays["alphabet"].astype(str).ravel()))
        except (InputError, UnicodeError) as error:
            raise InputError(f"{path}, array 'alphabet': {error}") from None
        file = ModelFile(_checked(path, arrays, alphabet), alphabet)
    if asked not in (None, file.alphabet):
        raise InputError(
            f"{path} is a model of {file.alphabet.name} data, but --alphabet says "
            f"{options.alphabet}. Leave out --alphabet."
        )
    return file


def _checked(path: str | os.PathLike[str], arrays: dict[str, Any], alphabet: Alphabet) -> Rbm:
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
    return Rbm.from_arrays({name: arrays[name].astype(np.float32) for name in _PARAMETERS})
