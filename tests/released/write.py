"""Writes the archive of the current format: `python tests/released/write.py`, once per version."""

import json
import os
import signal
import tempfile
import zipfile
from contextlib import chdir, suppress
from pathlib import Path

import ptt_dist
from ptt_dist.data.builtin import builtin_family
from ptt_dist.storage.folder import FORMAT_VERSION

SMALL = {"hidden": 3, "chains": 32, "batch": 32, "reservoir": 1, "updates": 20, "threads": 1}
QUICK_RUNGS = {
    "updates": 40,
    "lr": 0.5,
    "step_cap": 0.6,
    "target_acceptance": 0.45,
    "log_every": 10,
}
RUNS = {
    "ptt": ("family.fasta", QUICK_RUNGS),
    "unfinished": ("family.fasta", QUICK_RUNGS | {"audit": "off"}),
    "pcd": ("table.csv", {"method": "pcd", "updates": 210}),  # With a snapshot.
    "pt": ("table.csv", {"method": "pt", "temperatures": 3, "audit": "off"}),
    "fpcd": ("table.csv", {"method": "fpcd", "audit": "off"}),
}


def write_data():
    family = builtin_family("builtin:family,rows=120,columns=8,alphabet=protein").table
    records = (f">s{n}\n{family.alphabet.decode(row)}\n" for n, row in enumerate(family.rows))
    Path("family.fasta").write_text("".join(records))
    rows = builtin_family("builtin:modes,rows=120,noise=0.1").table.rows
    lines = [["name", *(f"site{n}" for n in range(16))]]
    lines += [[f"row{n}", *map(str, row)] for n, row in enumerate(rows)]
    Path("table.csv").write_text("".join(",".join(line) + "\n" for line in lines))


def stop_early(progress):
    if progress.update == 30:
        os.kill(os.getpid(), signal.SIGTERM)


def facts(name):
    run = ptt_dist.Run(name)
    result = run.evaluate()
    return {
        **{key: getattr(result, key) for key in ("updates", "finished", "verdict", "rungs")},
        "log_likelihood": result.log_likelihood,
        "metrics": len(run.metrics()),
        "site_names": " ".join(run.site_names or []),
    }


def main():
    archive = Path(__file__).absolute().with_name(f"format-{FORMAT_VERSION}.zip")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_data()
        for name, (data, settings) in RUNS.items():
            with suppress(ptt_dist.Stopped):
                progress = stop_early if name == "unfinished" else None
                ptt_dist.train(data, name, progress=progress, **SMALL | settings)
        ptt_dist.Run("ptt").export("model.npz")
        ptt_dist.import_model("model.npz", "family.fasta", "imported", threads=1)
        expected = {name: {"data": data, "facts": facts(name)} for name, (data, _) in RUNS.items()}
        expected["imported"] = {"data": None, "facts": facts("imported")}
        Path("expected.json").write_text(json.dumps(expected, indent=1))
        with zipfile.ZipFile(archive, "x", zipfile.ZIP_DEFLATED) as zipped:
            for path in sorted(Path().rglob("*")):
                zipped.write(path)


if __name__ == "__main__":
    main()
