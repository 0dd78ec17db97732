"""Runs an experiment's tasks. Each leaves a run folder and a result, and is done only once."""

import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ptt_dist.analysis import isl
from ptt_dist.analysis.experiments.clocked import UNDECIDED, ClockedTrainer
from ptt_dist.analysis.experiments.description import Description
from ptt_dist.analysis.experiments.measures import MEASURES, Subject
from ptt_dist.analysis.grid import Task
from ptt_dist.analysis.report.history import History
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.builtin import PREFIX
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.read import load_table
from ptt_dist.errors import InputError, Unreliable
from ptt_dist.storage.files import replace_json, writing
from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import Record
from ptt_dist.training.job import TrainerMaker, run_job
from ptt_dist.training.learner import Diverged
from ptt_dist.training.loop import GaveUp, Progress, Trainer
from ptt_dist.training.settings import gather_settings
from ptt_dist.training.teams import joined_team

log = logging.getLogger("ptt_dist")


def _short(source: str) -> str:
    return source if source.startswith(PREFIX) else Path(source).name


class Experiment:
    def __init__(self, description: Description, out: Path) -> None:
        self.description, self.out = description, out
        if (
            out.exists()
            and not (out / "results").is_dir()
            and (not out.is_dir() or any(out.iterdir()))
        ):
            raise InputError(
                f"{out} holds something other than an experiment. Choose another --out."
            )
        for task in description.tasks:
            self._require_same(task)
        with writing(out):
            (out / "results").mkdir(parents=True, exist_ok=True)

    def _terms(self, task: Task) -> Record:
        """What a task's result depends on. Files count by their names, so that they can move."""
        settings = gather_settings(None, task.settings)[0].model_dump(exclude_unset=True)
        method = self.description.method.model_dump(include={"measure", "samples"})
        if method["measure"] == "isl":
            method["isl_sweeps"] = self.description.budget.isl_sweeps
        if method["measure"] == "samples" and settings.get("method", "ptt") != "ptt":
            method["ladder_rows"] = self.description.budget.ladder_rows
        sources = {"data": task.data, "test": task.test, "images": self.description.method.images}
        names = {key: _short(source) for key, source in sources.items() if source}
        return {"minutes": self.description.budget.minutes, **names, **method, **settings}

    def _folder(self, task: Task) -> RunFolder:
        return RunFolder(self.out / "runs" / task.name)

    def _path(self, task: Task) -> Path:
        return self.out / "results" / f"{task.name}.json"

    def _stored(self, task: Task) -> Record | None:
        try:
            stored: Record = json.loads(self._path(task).read_text())
            stored["terms"].keys()
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"{self._path(task)} is damaged. Delete it, and it is measured again."
            ) from None
        return stored

    def _require_same(self, task: Task) -> None:
        stored, terms = self._stored(task), self._terms(task)
        begun = stored and ("figures" in stored or self._folder(task).is_run)
        old = stored["terms"] if stored and begun else terms
        for key in sorted(old.keys() | terms.keys()):
            if old.get(key) != terms.get(key):
                raise InputError(
                    f"{self.out} was begun with {key} = {old.get(key)} for {task.name}, and now it "
                    f"is {terms.get(key)}. Repeat the first command, or choose another --out."
                )

    def result(self, task: Task) -> Record | None:
        stored = self._stored(task)
        return stored if stored and "figures" in stored else None

    def conduct(self, task: Task, progress: Callable[[Progress], None] | None) -> None:
        """Train and measure. A run that breaks down is a finding, measured as it was saved."""
        if self.result(task):
            return
        log.info("Task %s.", task.name)
        replace_json(self._path(task), {"terms": self._terms(task)})
        folder = self._folder(task)
        method, budget = self.description.method, self.description.budget
        values, ending = dict(task.settings), "finished"
        trainer: TrainerMaker = Trainer
        if minutes := budget.minutes:
            values["updates"] = None if folder.is_run else UNDECIDED
            trainer = partial(ClockedTrainer, 60 * minutes)
        settings, resources = gather_settings(None, values)
        try:
            run_job(task.data, task.test, folder, settings, resources, progress, trainer)
        except (Unreliable, GaveUp, Diverged) as cause:
            log.warning("%s", cause)
            ending = "diverged" if isinstance(cause, Diverged) else "gave up"
        saved, history = SavedModel.load(folder), History.of(folder.metrics())
        with joined_team(resources, alone=True) as team:
            result = MEASURES[method.measure](Subject(team, task, saved, method, budget))
        # The last score comes after the final estimate of log Z and the audit.
        lines = (*history.scores[:-1], *history.undone, *history.rewinds)
        run = {
            "updates": saved.score.update,
            "seconds": max((line["seconds"] for line in lines), default=0.0),
            "rewinds": len(history.rewinds),
            "ending": ending,
        }
        replace_json(self._path(task), {"terms": self._terms(task), "run": run, **result})

    def reference(self) -> isl.Isl | None:
        """The ISL of the training images themselves."""
        method = self.description.method
        if not (method.reference and method.images):
            return None
        grey = ReadOptions(coding="grey")
        sets = (load_table(file, options=grey) for file in (method.reference, method.images))
        return isl.parzen(*map(isl.intensities, sets))
