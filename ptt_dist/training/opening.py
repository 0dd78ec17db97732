"""Rank 0 opens the run folder for a job: it refuses the job, creates the run, or takes it up."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from ptt_dist.storage.folder import RunFolder
from ptt_dist.storage.records import Record
from ptt_dist.training.dataset import DataSource, Inputs, check_resume, create_run, reading_options
from ptt_dist.training.division import divide, report_division, weights_kind, weights_name
from ptt_dist.training.settings import Settings
from ptt_dist.training.state import first_checkpoint

log = logging.getLogger("ptt_dist")


def _report(inputs: Inputs) -> None:
    for table in filter(None, (inputs.data, inputs.test)):
        shape = "{:,} rows × {:,} columns".format(*table.rows.shape)
        log.info("Read %s: %s, %s.", table.source, shape, table.alphabet.name)
        for note in table.notes:
            log.info("  %s", note)


def open_run(
    folder: RunFolder,
    data: DataSource,
    test: DataSource | None,
    asked: Settings,
    admit: Callable[[Inputs, Settings], None],
    held: ExitStack,
) -> Settings:
    """Return the settings to train with; `held` gets the folder's lock.

    Everything that can be refused is, here or by `admit`, before the folder is touched.
    """
    inputs = Inputs.read(data, test, reading_options(folder, asked))

    def decide() -> Settings:
        if folder.is_run:
            return check_resume(folder, inputs, asked)
        return asked.completed(inputs.data.alphabet.is_binary)

    def described() -> Record | None:
        return folder.description() if folder.is_run else None

    before, settings = described(), decide()
    admit(inputs, settings)
    division = None
    if not folder.is_run and weights_kind(inputs.data, settings) == "given":
        division = divide(inputs.data, inputs.test, settings)  # Only these can be refused.
    held.enter_context(folder.claimed())
    if described() != before:  # Another job came and went before the claim.
        settings = decide()
    _report(inputs)
    if not folder.is_run:
        create_run(folder, inputs, settings, division)
    elif (description := folder.description())["settings"]["updates"] != settings.updates:
        folder.describe({**description, "settings": settings.model_dump()})
    if not folder.has_begun:
        folder.save_checkpoint(first_checkpoint(folder, settings.seed))
    report_division(folder.description())
    return settings.model_copy(update={"weights": weights_name(settings)})
