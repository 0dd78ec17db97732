"""Makes a run of an outside model, so that every other command works on it."""

import os
from dataclasses import asdict
from typing import Any

from numpy.typing import ArrayLike

from ptt_dist.analysis.auditing import checked_partition
from ptt_dist.analysis.exchange import read_model
from ptt_dist.analysis.reading import announced, split_options
from ptt_dist.analysis.run import Run
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.errors import InputError, Stopped
from ptt_dist.sampling.trajectory import FIRST
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import IMPORTED, DataSource, Inputs, create_run
from ptt_dist.training.division import divide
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
    weights: str | os.PathLike[str] | ArrayLike | None = None,
    seed: int = 0,
    audit: str = "on",
    **options: Any,
) -> Run:
    """Make the run `out` of `model`, an `.npz` or an archive of rbms, trained on all of `data`.

    Its log Z is found through a ladder of interpolated models, and audited. `weights` is the
    setting of `train`; by default "none", unless the archive says that rbms used weights.
    `options` say how `data` is read, or are `device`, `threads`, `kernels` and `timeout`.
    """
    folder, (reading, resources) = RunFolder(out), split_options(options)

    def create() -> None:
        file = read_model(model, reading)
        rbm, table = file.model, file.read_data(data, reading)
        values = {
            "hidden": rbm.shape.hidden,
            "holdout": 0,
            "shrink": 0,
            "seed": seed,
            "audit": audit,
            "weights": file.weights_for(table) if weights is None else weights,
            **reading.model_dump(),
        }
        settings = checked(Settings, values)

        inputs = Inputs.beside(table, test, reading)
        if inputs.test:
            announced(inputs.test)

        def require_no_run() -> None:
            if folder.is_run and folder.has_begun:
                raise InputError(f"{folder.path} is already a run. Choose another --out.")

        require_no_run()
        division = divide(inputs.data, inputs.test, settings)
        with folder.claimed():
            require_no_run()
            create_run(folder, inputs, settings, division, method=IMPORTED, updates=0)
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
