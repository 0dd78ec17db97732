"""Where one rank's time goes, and how much work it does. Nothing here affects a result."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Meter:
    """Time goes to the innermost open section, so the sections add up to the whole."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.counts: Counter[str] = Counter()
        self.settle: Callable[[], None] | None = None  # Waits for a GPU, when timing one.
        self._current, self._since = "other", time.perf_counter()

    def _switch(self, name: str) -> str:
        if self.settle:
            self.settle()
        now, previous = time.perf_counter(), self._current
        self.seconds[previous] += now - self._since
        self._current, self._since = name, now
        return previous

    @contextmanager
    def section(self, name: str) -> Iterator[None]:
        # A reservoir's build is reported as one cost, apart from its waiting.
        keep = self._current == "reservoir" and name != "waiting"
        outer = self._switch(self._current if keep else name)
        try:
            yield
        finally:
            self._switch(outer)

    def reading(self) -> dict[str, dict[str, float]]:
        self._switch(self._current)
        return {"seconds": dict(self.seconds), "counts": dict(self.counts)}
