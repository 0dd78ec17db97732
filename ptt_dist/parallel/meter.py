"""Where one rank's time goes, and how much work it does. Nothing here affects a result."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable


class _Section:
    """A class, since a generator costs more than some of the sections that it would time."""

    def __init__(self, switch: Callable[[str], str], name: str) -> None:
        self._switch, self._name = switch, name

    def __enter__(self) -> None:
        self._outer = self._switch(self._name)

    def __exit__(self, *_: object) -> None:
        self._switch(self._outer)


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

    def section(self, name: str) -> "_Section":
        # A reservoir's build is reported as one cost, apart from its waiting.
        keep = self._current == "reservoir" and name != "waiting"
        return _Section(self._switch, self._current if keep else name)

    def reading(self) -> dict[str, dict[str, float]]:
        self._switch(self._current)
        return {"seconds": dict(self.seconds), "counts": dict(self.counts)}
