"""Training for a given time instead of a given number of updates, to compare methods fairly."""

from ptt_dist.sampling.team import Team
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.loop import Trainer
from ptt_dist.training.settings import Settings

UNDECIDED = 10**12  # The `updates` of a run until its time is up.


class ClockedTrainer(Trainer):
    """The schedule follows the clock, so such a run is for one process and cannot be repeated."""

    def __init__(
        self, budget: float, team: Team, folder: RunFolder, settings: Settings, saves: float
    ) -> None:
        super().__init__(team, folder, settings, saves)
        self._budget = budget

    def _next(self) -> None:
        done, used = self.counters.update, self.seconds / self._budget
        over = used >= 1 and done > 0
        updates = done if over else max(done + 1, round(done / used)) if done else UNDECIDED
        self.settings = self.settings.model_copy(update={"updates": updates})
        if over:
            description = self.folder.description()
            description["settings"]["updates"] = done
            self.folder.describe(description)
            self.may_rewind = False  # No time is left to train again.
            self._finish()
        else:
            super()._next()
