"""How far PTT's step cap is opened, by how fast the model has been crossing the ladder's links.

One cap cannot serve a whole run. At first the steps all point one way: a large model crosses a link
in ten updates, its modes' weights overshoot, and the builds that follow are slow or fail. Later the
steps are mostly noise, a link takes hundreds of updates, and the same cap only holds learning back.
"""

from ptt_dist.training.settings import Settings

SLOWEST, FASTEST = 1 / 4, 2
SHORT_RUN = 500  # Updates. Slowing down costs some hundreds, which such a run cannot spare.


def pace(span: int, settings: Settings) -> float:
    """The cap's factor. `span` is the updates since the second rung below was frozen."""
    if not settings.pace_updates:
        return 1.0
    slowest = min(1, max(SLOWEST, SHORT_RUN / settings.updates))
    return min(FASTEST, max(slowest, span / settings.pace_updates))
