"""Makes a run of an outside model, so that every other command works on it."""

import os
from dataclasses import asdict
from typing import Any

from ptt_dist.analysis.auditing import checked_partition
from ptt_dist.analysis.exchange import read_model
from ptt_dist.analysis.run import Run
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.read import load_table
from ptt_dist.errors import InputError, Stopped
from ptt_dist.sampling.trajectory import FIRST
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import IMPORTED, DataSource, Inputs, create_run
from ptt_dist.training.job import recording_status
from ptt_dist.training.settings import Settings, checked, resources_from
from ptt_dist.training.state import Counters, Score
from ptt_dist.training.teams import joined_team, stop_reason


def import_model(
    model: str | os.PathLike[str],
    data: DataSource,
    out: str | os.PathLike[str],
    *,
    test: DataSource | None = None,
    seed: int = 0,
    audit: str = "on",
    **resources: Any,
) -> Run:
    """Make the run `out` of the `.npz` file `model`, which was trained on all of `data`.

    Its log Z is found through a ladder of interpolated models, and audited.
    """
    folder = RunFolder(out)

    def create() -> None:
        rbm, alphabet = read_model(model)
        values = {
            "hidden": rbm.shape.hidden,
            "holdout": 0,
            "shrink": 0,
            "seed": seed,
            "audit": audit,
        }
        settings, sites = checked(Settings, values), rbm.shape.sites
        table = load_table(data, alphabet, sites)
        inputs = Inputs(table, None if test is None else load_table(test, alphabet, sites))

        def require_no_run() -> None:
            if folder.is_run and folder.has_begun:
                raise InputError(f"{folder.path} is already a run. Choose another --out.")

        require_no_run()
        with folder.claimed():
            require_no_run()
            create_run(folder, inputs, settings, method=IMPORTED, updates=0)
            last = {**rbm.arrays(), "score": asdict(Score(0, 0))}
            counters = asdict(Counters(finished=True))
            state: dict[str, Any] = {"rungs": [FIRST], "sampler": {}, "best": None, "audit": None}
            folder.save_checkpoint({"counters": counters, "last": last, **state})

    with joined_team(resources_from(resources)) as team:
        team.world.on_root(create)
        saved = team.world.on_all(lambda: SavedModel.load(folder))
        with recording_status(team.world, folder, lambda: saved.audit):
            try:
                checked_partition(team, saved)
            except Stopped:
                raise Stopped(
                    f"Stopped by {stop_reason(team.world)}. {folder.path} is imported; "
                    "`ptt-dist evaluate` builds its ladder."
                ) from None
    return Run(out)
