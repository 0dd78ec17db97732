"""Signals and the time limit. They only set a flag; the ranks then agree on where to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class StopRequest:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.time_limit: float | None = None
        self._signal: str | None = None

    def __call__(self, number: int, _frame: FrameType | None) -> None:
        self._signal = signal.Signals(number).name

    @property
    def reason(self) -> str | None:
        """Why this process wants to stop, if it does."""
        if self.time_limit is not None and time.monotonic() - self.started >= self.time_limit:
            return self._signal or "the time limit"
        return self._signal


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """Turn signals into a request. A nested use shares the outer request, and its clock."""
    outer = signal.getsignal(signal.SIGTERM)
    if isinstance(outer, StopRequest):
        yield outer
        return
    request = StopRequest()
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
