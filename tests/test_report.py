"""The report: its numbers against plain oracles, its awkward runs, and its page in a browser."""

import html
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist

import ptt_dist
from ptt_dist.analysis import drawing, partition
from ptt_dist.analysis.report import gathering, logos, statistics, writing
from ptt_dist.analysis.report.history import History
from ptt_dist.analysis.saved import SavedModel
from ptt_dist.data.alphabet import BINARY, RNA
from ptt_dist.data.summary import one_hot
from ptt_dist.sampling.equilibrium import Unsound
from ptt_dist.storage.folder import RunFolder
from ptt_dist.training.dataset import StoredRows, stored_names
from ptt_dist.training.settings import Resources

TINY = {"hidden": 3, "updates": 60, "chains": 64, "reservoir": 2048, "audit": "off", "threads": 1}
QUICK = {"samples": 200, "threads": 1}
SCRIPT = "<script>document.title='run'</script>"
RUN_NAME = "_$\\frac{$ <i>&蛋"  # Markup to matplotlib and to HTML, and a glyph that the font lacks.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """A run on named RNA rows, with those rows by name."""
    folder, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    states = np.repeat(rng.integers(5, size=(2, 12)), 40, 0)
    states = np.where(rng.random(states.shape) < 0.3, rng.integers(5, size=states.shape), states)
    rows = {f"{SCRIPT}é{index}": RNA.decode(row) for index, row in enumerate(states)}
    text = "".join(f">{name} a description\n{row}\n" for name, row in rows.items())
    (data := folder / "<b>family.fasta").write_text(text, "utf-8")
    return ptt_dist.train(data, folder / RUN_NAME, **TINY), rows


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """A PCD run on 4 × 4 pictures, with nothing held out."""
    rows = (np.random.default_rng(0).random((50, 16)) < 0.3).astype(np.uint8)
    out = tmp_path_factory.mktemp("report") / "squares"
    return ptt_dist.train(rows, out, method="pcd", holdout=0, **TINY)


@pytest.fixture(scope="module")
def page(family, squares, tmp_path_factory):
    """From the command, on runs of two data sets, one of them unreliable."""
    folder = tmp_path_factory.mktemp("page")
    shutil.copytree(family[0].path, folder / "convicted")
    audit = {"verdict": "unreliable", "log_z": 1.0, "log_z_error": 0.1, "claimed_log_z": 0.0}
    audit |= {"reasons": ["Mass is missing."], "remedy": "Train again."}
    SavedModel.load(RunFolder(folder / "convicted")).remember("audit", audit)
    command = [sys.executable, "-m", "ptt_dist", "report", family[0].path, squares.path]
    command += ["convicted", "--out", "page.html", "--figures", "new/figures", "--samples", "200"]
    done = subprocess.run([*command, "--threads", "1"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "page.html", done


def test_names_follow_their_rows_into_the_run(family, squares):
    run, rows = family
    stored = StoredRows.open(folder := RunFolder(run.path))
    found = {}
    for role, states in (("train", stored.train.rows), ("test", stored.test.rows)):
        found |= zip(stored_names(folder, role), map(RNA.decode, states), strict=True)
    assert found == rows
    assert stored_names(RunFolder(squares.path), "train") is None


def test_the_verdict_comes_first_and_data_sets_stay_apart(page):
    path, done = page
    text = path.read_text("utf-8")
    assert done.stdout == "Wrote the report to page.html\n"
    assert done.stderr.count("Warning") == 1 and "convicted is `unreliable`" in done.stderr
    verdicts, first, second = text.split("<h2>Data set")
    assert all(words in verdicts for words in ("Mass is missing.", "Train again.", "unaudited"))
    assert "badge unreliable" in first and "squares" not in first
    assert "Run 2 has no curves" in second and "no held-out rows" in second
    both = {"moments", "components", "shares", "replicas", "neighbours"}
    expected = {f"{name}-1.png" for name in (*both, "likelihood", "ladder", "logos")}
    expected |= {f"{name}-2.png" for name in (*both, "pictures")}
    assert {file.name for file in (path.parent / "new" / "figures").iterdir()} == expected


def test_the_page_in_a_browser(page, tmp_path):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        required = os.environ.get("PTT_DIST_REQUIRE_BROWSER") == "1"
        (pytest.fail if required else pytest.skip)("needs Chromium: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    address, complaints, requests = page[0].as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch_persistent_context(
            tmp_path / "profile",
            executable_path=program,
            args=CHROMIUM_FLAGS,
            chromium_sandbox=os.geteuid() != 0,
        )
        tab = browser.new_page()
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", lambda error: complaints.append(error))
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(address, wait_until="load")
        images = tab.evaluate("[...document.images].map(i => [i.naturalWidth, i.alt])")
        assert len(images) == 14 and all(width and alt for width, alt in images)
        assert tab.locator("script, b, i").count() == 0 and tab.title() != "run"
        names = tab.locator("td.name code").all_inner_texts()
        assert len(names) == 10 and all(name.startswith(SCRIPT) for name in names)
        assert RUN_NAME in tab.inner_text("body") and "<b>family" in tab.inner_text("body")
        browser.close()
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [address]


@pytest.mark.parametrize(
    ("out", "options", "words"),
    [
        ("old.html", {}, "already exists"),
        ("old", {"force": True}, "is a folder"),
        ("missing/new.html", {}, "Cannot create"),
        ("n" * 300, {}, "Cannot create"),
        ("new.html", {"figures": "old"}, "shares.png already exists"),
        ("new.html", {"figures": "old.html"}, "Cannot create"),
        ("new.html", {"figures": "new.html"}, "both the page and a folder"),
        ("new.html", {"figures": "new", "figure_format": "svg"}, "png or pdf"),
        ("new.html", {"figure_format": "pdf"}, "Add --figures"),
        ("new.html", {"samples": 0}, "--samples 0"),
        ("new.html", {"figures": "new", "image_shape": (3, 5)}, "has 16 binary sites"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_precede_the_slow_work(squares, tmp_path, monkeypatch, out, options, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(writing, "gather")
    Path("old").mkdir()
    for name in ("old.html", "old/shares.png"):
        Path(name).write_text("mine")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(ptt_dist.InputError, match=words):
        ptt_dist.report(squares, out, **options)
    assert set(tmp_path.rglob("*")) == before and Path("old.html").read_text() == "mine"


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning:matplotlib")
@pytest.mark.parametrize("rows", [[[1]], [[0, 1, 1]] * 5, [[0], [1], [1]]], ids=str)
def test_constant_and_tiny_data(rows, tmp_path):
    run = ptt_dist.train(np.array(rows, np.uint8), tmp_path / "run", **TINY | {"updates": 2})
    text = ptt_dist.report(run, tmp_path / "page.html", samples=1, threads=1).read_text("utf-8")
    assert "Is it copying?" in text and "nan" not in text.split("<img")[0]


def test_the_posters_methods(squares, tmp_path):
    rows = np.array(StoredRows.open(RunFolder(squares.path)).train.rows)
    methods = ("cd", "fpcd", "pt")
    runs = [ptt_dist.train(rows, tmp_path / name, method=name, **TINY) for name in methods]
    text = ptt_dist.report(runs, tmp_path / "page.html", **QUICK).read_text("utf-8")
    assert "not estimated" not in text
    for run in runs:
        assert f"<td>{run.evaluate(ladder='saved').log_likelihood:.3f} ± " in text


def test_imported_and_unfinished_runs_as_pdf(squares, tmp_path):
    rows = np.array(StoredRows.open(RunFolder(squares.path)).train.rows)
    squares.export(tmp_path / "model.npz")
    imported = ptt_dist.import_model(tmp_path / "model.npz", rows, tmp_path / "a", audit="off")

    def interrupt(progress):
        if progress.update == 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        settings = TINY | {"holdout": 0, "checkpoint_seconds": 1e-9}
        ptt_dist.train(rows, tmp_path / "b", progress=interrupt, **settings)
    (out := tmp_path / "page.html").write_text("old")
    options = {"figures": tmp_path, "figure_format": "pdf", "image_shape": (2, 8), "force": True}
    text = ptt_dist.report([imported, tmp_path / "b"], out, **options, **QUICK).read_text("utf-8")
    assert "trained elsewhere" in text and "Training is unfinished" in text
    assert "Data set" not in text
    assert [file.read_bytes()[:4] for file in tmp_path.glob("*.pdf")] == [b"%PDF"] * 8


def test_a_ladder_that_does_not_hold(family, squares, tmp_path, monkeypatch, caplog):
    def climb(*_, **__):
        raise Unsound("swap acceptance fell to 0.000")

    for module in (drawing, partition):
        monkeypatch.setattr(module, "climb", climb)
    shutil.copytree(squares.path, tmp_path / "pcd", ignore=shutil.ignore_patterns("ladder-*"))
    monkeypatch.setattr(logging.getLogger("ptt_dist"), "propagate", True)
    out = ptt_dist.report([family[0], tmp_path / "pcd"], tmp_path / "page.html", **QUICK)
    text = html.unescape(out.read_text("utf-8"))
    assert text.count("All that needs samples is left out") == 2 and "not sampled" in caplog.text
    assert "not estimated" in text and "Is it copying?" not in text and "Moments" not in text


def test_a_row_of_weight_3_counts_three_times(squares, tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "_sample", lambda *_: (None, None))
    monkeypatch.setattr(partition, "_climbed", lambda *_, **__: partition.Partition(0.0, 0.1, []))
    rows = np.array(StoredRows.open(RunFolder(squares.path)).train.rows)
    repeats, models = 1 + 2 * rows[:, 0], []
    squares.export(file := tmp_path / "model.npz")
    for data, weights in ((rows, repeats), (rows.repeat(repeats, 0), None), (rows, None)):
        out = tmp_path / str(len(models))
        ptt_dist.import_model(file, data, out, weights=weights, audit="off", threads=1)
        models.append(SavedModel.load(RunFolder(out)))
    groups, request = gathering.by_data(models), drawing.Request(1)
    weighted, repeated, plain = gathering.gather(groups, request, None, Resources(threads=1))

    def numbers(data):
        (run,), moments = data.runs, data.train
        activities = [unit.mean_activity for unit in run.units]
        parts = moments.means, moments.covariances, data.shares, data.points, activities
        return np.concatenate([*map(np.ravel, parts), [run.train_log_likelihood]])

    np.testing.assert_allclose(numbers(weighted), numbers(repeated), atol=1e-4)
    assert (weighted.train.rows, weighted.effective_rows) == (50, repeats.sum())
    assert plain.effective_rows is None and plain.train.means[0] < weighted.train.means[0]


def test_a_logo_stacks_letters_by_their_weights():
    weights = np.array([[0, 3, 1, -4, 0], [-1, 0, 0, 0, 1]], float)
    axes = Figure().subplots()
    logos._logo(axes, gathering.Unit("h1", 1, 0.5, 1, np.array([7, 2]), [], weights), RNA)
    boxes = [path.get_extents() for path in axes.collections[0].get_paths()]
    found = [(round(box.intervalx.mean()), round(box.y0), round(box.y1)) for box in boxes]
    assert found == [(0, -1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 4), (1, -4, 0)]
    assert [text.get_text() for text in axes.texts] == ["3", "8"]


def test_a_rewind_takes_scores_and_rungs_back():
    lines = [{"event": "score", "update": update} for update in (10, 20, 30)]
    lines += [{"event": "rung", "frozen_at": update} for update in (10, 25)]
    lines += [{"event": "rewind", "update": 10}, {"event": "score", "update": 20}]
    history = History.of(lines)
    assert (history.scores, history.undone) == ([lines[0], lines[-1]], lines[1:3])
    assert history.rungs == [lines[3]]


@pytest.mark.parametrize("alphabet", [BINARY, RNA], ids=lambda alphabet: alphabet.name)
def test_moments_and_distances_match_plain_formulas(alphabet, monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK_ROWS", 7)
    monkeypatch.setattr(statistics, "_BLOCK_SITES", 4)
    rng = np.random.default_rng(0)
    rows = rng.integers(alphabet.states, size=(30, 9), dtype=np.uint8)
    units = statistics.paired_units(rows, alphabet, rng)
    sites = units if alphabet.is_binary else units // alphabet.states
    expected = np.cov(one_hot(rows, alphabet).toarray()[:, units].T, bias=True)
    found = statistics.moments(rows, alphabet, units).covariances
    np.testing.assert_allclose(found, expected[sites[:, None] < sites], atol=1e-6)

    table = (9 * cdist(rows, rows, "hamming")).round() + 99 * np.eye(30)
    distances, nearest = statistics.nearest(rows, rows, np.arange(30))
    assert (distances == table.min(1)).all() and (nearest == table.argmin(1)).all()


def test_copying_shows_and_more_training_rows_do_not_fake_it():
    rows = np.random.default_rng(0).integers(2, size=(2600, 64), dtype=np.uint8)
    train, test, fresh = np.split(rows, [1200, 1600])
    honest = statistics.neighbours(fresh, train, test, BINARY, 0)
    assert honest.copies == 0 and abs(honest.nearer_to_train - 0.5) < 0.05
    copied = statistics.neighbours(train[100:], train, test, BINARY, 0)
    assert copied.copies == 1000 and copied.nearer_to_train > 0.6
    assert copied.closest[0] == (100, 0)


@pytest.mark.parametrize(
    ("trained", "reported", "status"), [(0, 0, 0), (3, 0, 3), (0, 1, 1), (3, 1, 3), (75, 0, 75)]
)
def test_quickstart_ends_with_a_report(tmp_path, trained, reported, status):
    shutil.copytree(Path(__file__).parents[1] / "launch", tmp_path / "launch")
    (program := tmp_path / ".venv" / "bin" / "ptt-dist").parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\necho "$@"\n[ $1 = train ] && exit {trained}\nexit {reported}\n')
    program.chmod(0o755)
    command = ["launch/quickstart.sh", "--out", "my run", "--threads", "1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    expected = ["report --out my run/report.html --force --threads=1 -- my run"] * (trained != 75)
    assert (done.returncode, done.stdout.splitlines()[1:]) == (status, expected)
