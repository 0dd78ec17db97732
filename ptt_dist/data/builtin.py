"""Sources such as `builtin:family,rows=1000,alphabet=rna`."""

import difflib
import inspect
from collections.abc import Callable, Collection
from typing import Any

from ptt_dist.data.alphabet import BY_NAME
from ptt_dist.data.generate import Family, generate_family, generate_modes
from ptt_dist.errors import InputError

PREFIX = "builtin:"

# For each option: its parser, and what to give when that fails.
_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "rows": (int, "a whole number, as in rows=5000"),
    "columns": (int, "a whole number, as in columns=60"),
    "alphabet": (lambda text: BY_NAME[text.lower()], "one of " + ", ".join(BY_NAME)),
    "shares": (lambda text: [float(part) for part in text.split("/")], "fractions, as in 0.7/0.3"),
    "noise": (float, "a probability, as in noise=0.01"),
    "seed": (int, "a whole number, as in seed=1"),
}
_GENERATORS: dict[str, Callable[..., Family]] = {"family": generate_family, "modes": generate_modes}


def builtin_family(source: str) -> Family:
    """Generate the family that a `builtin:` source describes, with its labels and profiles."""
    name, *items = (part.strip() for part in source.removeprefix(PREFIX).split(","))
    if name not in _GENERATORS:
        raise InputError(
            f"{source}: there is no built-in data set {name!r}. Use {PREFIX}family or "
            f"{PREFIX}modes, with any options after commas: {PREFIX}family,rows=1000."
        )
    options: dict[str, Any] = {}
    known = inspect.signature(_GENERATORS[name]).parameters
    for item in filter(None, items):
        key, _, text = (part.strip() for part in item.partition("="))
        if key not in known:
            raise InputError(f"{source}: there is no option {key!r}. {_suggest(key, known)}")
        if key in options:
            raise InputError(f"{source}: {key} is given twice. Keep one.")
        parse, remedy = _OPTIONS[key]
        try:
            options[key] = parse(text)
        except (KeyError, ValueError):
            raise InputError(f"{source}: {key} cannot be {text!r}. Give {remedy}.") from None
    return _GENERATORS[name](**options)


def _suggest(word: str, choices: Collection[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    hint = "; shares are separated by '/'" if "shares" in choices else ""
    return f"{guess}The options are {', '.join(choices)}{hint}."
