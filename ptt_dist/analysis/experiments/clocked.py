"""Training for a given time instead of a given number of updates, to compare methods fairly."""

from dataclasses import replace

from ptt_dist.sampling.team import Team
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.loop import Progress, Trainer
from ptt_dist.training.settings import Settings

UNDECIDED = 10**12  # The `updates` of a run until its time is up.


class ClockedTrainer(Trainer):
    """The schedule follows the clock, so such a run is for one process and cannot be repeated."""

    def __init__(
        self, budget: float, team: Team, folder: RunFolder, settings: Settings, saves: float
    ) -> None:
        super().__init__(team, folder, settings, saves)
        self._budget = budget

    @property
    def _foreseen_updates(self) -> int:
        done = self.counters.update
        return max(done + 1, round(done * self._budget / self.seconds)) if done else UNDECIDED

    def _progress(self) -> Progress:
        updates = self.settings.updates if self.counters.finished else self._foreseen_updates
        return replace(super()._progress(), updates=updates)

    def _next(self) -> None:
        done = self.counters.update
        over = self.seconds >= self._budget and done > 0
        updates = done if over else self._foreseen_updates
        self.settings = self.settings.model_copy(update={"updates": updates})
        self.method.settings = self.settings
        if over:
            description = self.folder.description()
            description["settings"]["updates"] = done
            self.folder.describe(description)
            self.may_rewind = False  # No time is left to train again.
            self._finish()
        else:
            super()._next()
