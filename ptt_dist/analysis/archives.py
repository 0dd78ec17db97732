"""The HDF5 archives of the package rbms, as of its version 0.6.0."""

import io
import logging
import os
import re
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.alphabet import BINARY, DNA, PROTEIN, RNA, Alphabet
from ptt_dist.errors import InputError

log = logging.getLogger("ptt_dist")
Arrays = dict[str, NDArray[Any]]
NAMES = {"weights": "weight_matrix", "visible_bias": "vbias", "hidden_bias": "hbias"}
MOST_NUMBERS = 1 << 29  # In one array: 2 GiB as float32.
UNSEEN_PENALTY = 30  # Nats. A letter that an archive lacks then adds under 1e-13 to log Z.
_ALPHABETS = {"protein": PROTEIN, "rna": RNA, "dna": DNA}
_TYPES = ("BBRBM", "PBRBM", "IIRBM")
_OTHER_TYPES = {
    "BGRBM": "its hidden units are Gaussian",
    "IGRBM": "its hidden units are Gaussian",
    "PBM": "it has no hidden layer",
}
_REMEDY = "Give the archive that `rbms train` wrote."


@dataclass(frozen=True)
class Archive:
    """The last model of an archive, in the form of the `.npz` format."""

    arrays: Arrays
    alphabet: Alphabet
    weighted: bool  # Whether it was trained with row weights.
    log_z: float | None  # If the archive holds one.
    log_z_shift: float  # rbms' log Z less that of `arrays`, which have the same distribution.


def _value(file: h5py.File, name: str, most: int) -> NDArray[Any] | None:
    """The dataset `name`, or None. Links and storage that lead to other files are not followed."""
    node = file
    for part in name.split("/"):
        link = node.get(part, getlink=True) if isinstance(node, h5py.Group) else None
        if link is None:
            return None
        if not isinstance(link, h5py.HardLink):
            raise ValueError(f"{name} is a link, not data")
        node = node[part]
    if not isinstance(node, h5py.Dataset) or node.shape is None:
        return None
    if node.external or node.is_virtual:
        raise ValueError(f"{name} is stored in another file")
    if node.size > most or node.dtype.itemsize > (1024 if most == 1 else 8):
        raise ValueError(f"{name} has shape {node.shape} of {node.dtype}, which is too large")
    return np.asarray(node[()])


def _scalar(file: h5py.File, name: str) -> Any:
    value = _value(file, name, 1)
    item = value.item() if value is not None and value.size else None
    return item.decode(errors="replace") if isinstance(item, bytes) else item


def _model_type(path: str | os.PathLike[str], file: h5py.File) -> str:
    kind = _scalar(file, "model_type")
    if kind is None:
        what = "holds data, not a model" if "samples" in file else "has no dataset model_type"
        raise InputError(f"{path} {what}. {_REMEDY}")
    if kind not in _TYPES:
        raise InputError(
            f"{path} holds a model of type {kind}, which ptt-dist cannot represent: "
            f"{_OTHER_TYPES.get(kind, 'the type is unknown')}. It reads {', '.join(_TYPES)}."
        )
    return str(kind)


def _parameters(path: str | os.PathLike[str], file: h5py.File, group: str, potts: bool) -> Arrays:
    arrays = {}
    for ours, theirs in NAMES.items():
        array = _value(file, f"{group}/params/{theirs}", MOST_NUMBERS)
        if array is None or array.dtype.kind not in "fiu":
            raise InputError(f"{path} has no array of numbers {group}/params/{theirs}. {_REMEDY}")
        arrays[ours] = array
    weights, visible, hidden = (array.shape for array in arrays.values())
    if (len(visible), len(hidden), weights) != (1 + potts, 1, visible + hidden) or 0 in weights:
        raise InputError(
            f"{path}, {group}: weight_matrix {weights}, vbias {visible} and hbias {hidden} do not "
            f"fit each other and the model's type. {_REMEDY}"
        )
    return arrays


def _alphabet(path: str | os.PathLike[str], word: Any, states: int) -> Alphabet:
    remedy = "Give the letters of its states, in order, with --alphabet."
    if word is None and states != PROTEIN.states:
        raise InputError(f"{path} has {states} states but names no alphabet. {remedy}")
    try:
        return PROTEIN if word is None else _ALPHABETS.get(word) or Alphabet(str(word))
    except InputError:
        raise InputError(f"{path} names the alphabet {word!r}, which is none. {remedy}") from None


def _from_spins(arrays: Arrays) -> tuple[Arrays, float]:
    """Put 2v − 1 and 2h − 1 for the spins. The constant that is left over shifts log Z."""
    weights, visible, hidden = (array.astype(np.float64) for array in arrays.values())
    parts = 4 * weights, 2 * (visible - weights.sum(1)), 2 * (hidden - weights.sum(0))
    return dict(zip(NAMES, parts, strict=True)), weights.sum() - visible.sum() - hidden.sum()


def _from_two_states(arrays: Arrays) -> tuple[Arrays, float]:
    weights, visible, hidden = (array.astype(np.float64) for array in arrays.values())
    parts = (
        weights[:, 1] - weights[:, 0],
        visible[:, 1] - visible[:, 0],
        hidden + weights[:, 0].sum(0),
    )
    return dict(zip(NAMES, parts, strict=True)), visible[:, 0].sum()


def _with_unseen_letters(arrays: Arrays, count: int) -> Arrays:
    """rbms ends its states at the last one seen. The others get the site's mean, less a penalty."""

    def padded(array: NDArray[Any], penalty: float) -> NDArray[Any]:
        unseen = array.mean(1, keepdims=True) - penalty
        return np.concatenate([array, unseen.repeat(count, 1)], 1)

    return arrays | {
        "weights": padded(arrays["weights"], 0),
        "visible_bias": padded(arrays["visible_bias"], UNSEEN_PENALTY),
    }


def _fit_alphabet(path: str | os.PathLike[str], arrays: Arrays, alphabet: Alphabet) -> Arrays:
    states = arrays["visible_bias"].shape[1]
    if states > alphabet.states:
        raise InputError(
            f"{path} has {states} states, but the alphabet {alphabet.letters} has "
            f"{alphabet.states}. Give the letters of its states, in order, with --alphabet."
        )
    if unseen := alphabet.letters[states:]:
        log.info(
            "%s has no states for %s. Each costs %d nats more than a site's average letter.",
            path, unseen, UNSEEN_PENALTY,
        )  # fmt: skip
        return _with_unseen_letters(arrays, len(unseen))
    return arrays


@np.errstate(all="ignore")  # What is not finite is refused later, by name.
def read_archive(path: str | os.PathLike[str], alphabet: Alphabet | None) -> Archive:
    """`alphabet` overrides the archive's word, which is `protein` unless rbms was told another."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            kind = _model_type(path, file)
            saves = [name for name in file if re.fullmatch("update_[0-9]{1,18}", str(name))]
            if not saves:
                raise InputError(f"{path} has no group update_N, so no model. {_REMEDY}")
            last = max(saves, key=lambda name: int(name.removeprefix("update_")))
            arrays = _parameters(path, file, last, potts=kind == "PBRBM")
            word, weighted = (
                _scalar(file, f"dataset_args/{n}") for n in ("alphabet", "use_weights")
            )
            log_z = _scalar(file, f"{last}/log_z")
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(f"Cannot read a model from {path}: {error}. {_REMEDY}") from None
    log.info("Read the %s of %s from %s.", kind, last, path)
    shift = 0.0
    if kind == "PBRBM":
        alphabet = alphabet or _alphabet(path, word, arrays["visible_bias"].shape[1])
        arrays = _fit_alphabet(path, arrays, alphabet)
        if alphabet.is_binary:
            arrays, shift = _from_two_states(arrays)
    else:
        alphabet = BINARY
        if kind == "IIRBM":
            arrays, shift = _from_spins(arrays)
    if shift:
        log.info("With units of 0 and 1 its likelihoods are the same, and log Z is %+.4f.", -shift)
    log_z = log_z if isinstance(log_z, float) and np.isfinite(log_z) else None
    return Archive(arrays, alphabet, bool(weighted), log_z, float(shift))


def archive_bytes(saved: SavedModel, log_z: float | None) -> bytes:
    """An archive with the model as its one update. No gauge is changed, so no energy is."""
    shape, settings, update = saved.model.shape, saved.settings, max(1, saved.score.update)
    chains = saved.rows.train.spread(settings.chains) if saved.chains is None else saved.chains
    words = {alphabet: word for word, alphabet in _ALPHABETS.items()} | {BINARY: "protein"}
    seconds = [
        line["seconds"]
        for line in saved.folder.metrics()
        if line.get("update") == update and "seconds" in line
    ]
    numpy_state = np.random.RandomState(settings.seed % 2**32).get_state()
    arrays = {NAMES[name]: array for name, array in saved.model.arrays().items()}
    entries = {
        **{f"params/{name}": array for name, array in arrays.items()},
        **{f"numpy_rng_arg{place}": part for place, part in enumerate(numpy_state)},
        **({} if log_z is None else {"log_z": log_z}),
        "torch_rng_state": torch.Generator().manual_seed(settings.seed).get_state().numpy(),
        "flags/checkpoint": True,
        "time": float(max(seconds, default=0)),
        "learning_rate": np.array([settings.lr], np.float32),
    }
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file["model_type"] = "BBRBM" if shape.is_binary else "PBRBM"
        file["parallel_chains"] = chains.astype(np.float32)
        file["hyperparameters/num_visibles"] = shape.sites
        file["hyperparameters/num_hiddens"] = shape.hidden
        file["hyperparameters/num_chains"] = len(chains)
        file["dataset_args/alphabet"] = words.get(saved.alphabet, saved.alphabet.letters)
        file["dataset_args/use_weights"] = saved.rows.train.weights is not None
        group = file.create_group(f"update_{update}")
        for name, value in entries.items():
            group[name] = value
        for name in arrays:  # Where earlier versions of rbms look.
            group[name] = group["params"][name]
    return content.getvalue()
