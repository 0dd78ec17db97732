"""Which samples are wanted. It is light to import, so the commands can show its defaults."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from ptt_dist.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Method = Literal["ptt", "gibbs-random", "gibbs-data", "pt"]
SWEEPS, TEMPERATURES = 1000, 50  # Of the methods other than ptt.


@dataclass(frozen=True, eq=False)
class Request:
    count: int
    seed: int = 0
    clamp: str | None = None
    method: str = "ptt"
    sweeps: int = SWEEPS
    temperatures: int = TEMPERATURES
    starts: "NDArray[np.uint8] | None" = None  # For gibbs-data, in place of the training rows.

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            raise InputError(
                f"--method {self.method!r} is unknown. Choose from {', '.join(get_args(Method))}."
            )
        for name, least in (("count", 1), ("seed", 0), ("sweeps", 1), ("temperatures", 2)):
            if not least <= getattr(self, name) < 2**63:
                raise InputError(
                    f"--{name} {getattr(self, name)} is refused. Give {least} or more."
                )
