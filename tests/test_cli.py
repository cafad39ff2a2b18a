"""`coupling-lab analyze`, from its options to the page in a browser."""

import contextlib
import html
import io
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import coupling_lab as cl
from coupling_lab.cli import main
from coupling_lab.report import analysis, subject, writing
from coupling_lab.report.topics import FIGURES, TITLES

FILE_NAME, TARGET, FEATURE = "=1+1 <script>$x_$.csv", "<script>alert(1)</script>", "=1+1$\\a$"
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def analyze(out, *flags):
    return main(["analyze", *map(str, flags), "--out", str(out), "--quick"])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Separable classes, so that only l2 gives them a minimiser, and stored by class."""
    random = np.random.default_rng(0)
    signs = np.repeat([-1, 1], 32)
    columns = {
        "long" * 40: random.choice(["$a", "<b>"], 64),
        "size": signs * random.uniform(1, 2, 64),
        FEATURE: random.choice(["=2+2", "@b"], 64),
        TARGET: np.where(signs > 0, "<i>yes", "=no"),
    }
    path = tmp_path_factory.mktemp("data") / FILE_NAME
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def report(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    (out / "notes.txt").write_text("mine")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert analyze(out, data, "--seed", 7) == 0
    assert printed.getvalue().endswith(f"Report: {out / 'report.html'}\n")
    return out


@pytest.fixture
def without_drawing(monkeypatch):
    """Rendering takes most of a quick run's time, and `report` covers it."""
    monkeypatch.setattr(writing.plots, "save", lambda _, path: path.touch())


def test_every_figure_has_its_files(report):
    expected = {f"{name}.{end}" for name in FIGURES for end in ("pdf", "png", "csv")}
    expected |= {"report.html", "settings.json"}
    assert {path.name for path in report.iterdir()} == expected | {"notes.txt"}
    settings = json.loads((report / "settings.json").read_text("utf-8"))
    assert set(settings["files"]) == expected
    assert (settings["format_version"], settings["seed"]) == (1, 7)
    assert settings["versions"]["numpy"] == np.__version__


def test_the_settings_and_a_rows_seed_repeat_its_numbers(report, data):
    settings = json.loads((report / "settings.json").read_text("utf-8"))
    numbers = ["step_size", "estimate", "lower", "upper", "bound", "sharp_bound"]
    row = pd.read_csv(report / "step_size.csv", converters=dict.fromkeys(numbers, float)).iloc[-1]
    prepared = cl.prepare(cl.read_table(data))
    result = cl.coupling_distance(
        cl.logistic(prepared.X, prepared.y, l2=settings["problem"]["l2"]),
        **row[["step_size", "p", "position", "component"]].to_dict(),
        replicas=settings["plan"]["replicas"],
        rng=row["seed"],
    )
    for name in [*numbers, "verdict"]:
        assert row[name] == getattr(result, name)


def test_the_page_tells_the_chain_in_order_and_states_the_choices(report):
    page = (report / "report.html").read_text("utf-8")
    chapters = ["1. Order", "2. Coupling", "3. Bias", "4. Variance reduction", "5. Rate"]
    titles = ["What should I change?", "Contents", "Checks", *chapters, "Choices"]
    places = [page.index(f"<h2>{title}</h2>") for title in titles]
    assert places == sorted(places)
    for topic in ("labels", "scaling", "l2", "L", "μ", "G", "step sizes", "effort", "seed"):
        assert f"<dt>{topic}</dt>" in page


def test_names_stay_text(report):
    page = (report / "report.html").read_text("utf-8")
    assert "<script" not in page
    for name in (FILE_NAME, TARGET, "=1+1$"):
        assert name in html.unescape(page)
    for path in report.glob("*.csv"):
        texts = pd.read_csv(path).select_dtypes(exclude=["number", "bool"]).to_numpy().ravel()
        assert not [text for text in texts if str(text).startswith(("=", "+", "-", "@"))]


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not os.environ.get("CI"):
        pytest.importorskip("playwright")
        if executable is None:
            pytest.skip("there is no chromium on PATH")
    assert executable, "CI needs chromium on PATH"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=BROWSER_FLAGS)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_in_a_browser(browser, report, tmp_path, width):
    alone = shutil.copy(report / "report.html", tmp_path)
    context = browser.new_context(viewport={"width": width, "height": 800}, offline=True)
    page, requests, complaints = context.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(f"file://{alone}")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert not complaints
    assert FILE_NAME in page.inner_text("h1")
    _, reduction, _, is_sorted, _ = page.locator(".verdict").all_inner_texts()
    assert "halves the variance" in reduction and is_sorted.startswith("Yes")
    assert "Shuffle the file once" in page.inner_text("#answers")
    answers, first_figure = (
        page.locator(name).first.bounding_box() for name in ("#answers", "img")
    )
    assert answers["y"] < 400 and answers["y"] + answers["height"] < first_figure["y"]

    # Every verdict is whole on the screen, and a check's is on the line where that check begins.
    for verdict in page.locator(".verdict, #checks td b:not(:empty)").all():
        box = verdict.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= width
        assert verdict.evaluate("e => e.parentElement.scrollWidth <= e.parentElement.clientWidth")
    for row in page.locator("#checks tbody tr").all():
        check, verdict = (cell.bounding_box() for cell in row.locator("td").all()[:2])
        assert check["y"] == verdict["y"]

    assert not page.is_visible("#drift img")
    page.click("nav a[href='#drift']")
    assert page.is_visible("#drift img")
    for heading in page.locator("details:not([open]) summary").element_handles():
        heading.click()
    sizes = page.evaluate("[...document.images].map(i => [i.naturalWidth, i.clientWidth])")
    assert len(sizes) == len(FIGURES) and np.min(sizes) >= 320
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_every_link_leads_somewhere_and_every_file_has_one(report):
    page = (report / "report.html").read_text("utf-8")
    places = {f"#{name}" for name in re.findall(r' id="(.+?)"', page)} - {"#opening", "#answers"}
    files = {f"{name}.{end}" for name in FIGURES for end in ("pdf", "png", "csv")}
    assert set(re.findall(r'href="(.+?)"', page)) == places | files


def test_a_log_gets_one_line_for_each_topic(data, tmp_path, capsys, without_drawing):
    assert analyze(tmp_path, data, "--step-sizes", 0.01) == 0
    titles = [line.partition(": ")[0] for line in capsys.readouterr().err.splitlines()]
    assert titles == ["Looking for x*", *TITLES.values(), "Drawing"]


def test_without_a_minimiser_the_rest_still_appears(data, report, tmp_path, without_drawing):
    out = shutil.copytree(report, tmp_path / "out")
    assert analyze(out, data, "--l2", 0, "--batch-size", 3) == 0
    page = (out / "report.html").read_text("utf-8")
    assert "The epoch error at x*.</b> It needs x*, but this loss has no minimiser" in page
    assert "Yes. The bound is" in page and "bounds it by 2αG/b" in page
    assert "by the full batch size, 3, although the last batch has only 1" in page
    assert (out / "step_size.csv").exists() and not list(out.glob("convergence.*"))


def test_three_words_get_softmax_and_the_summary_names_dropped_rows(
    tmp_path, capsys, without_drawing
):
    rows = [f"{'abc'[k % 3]}x,{k % 5},{'' if k == 4 else k % 7}" for k in range(13)]
    (tmp_path / "birds.csv").write_text("\n".join(["species,bill,mass", *rows]))
    flags = ["--target", "species", "--missing", "drop", "--step-sizes", 0.1, "--component", 5]
    assert analyze(tmp_path / "out", tmp_path / "birds.csv", *flags) == 0
    summary = capsys.readouterr().out
    assert "softmax(n=12, d=6" in summary and "The loss is softmax, as there are 3" in summary
    assert "Dropped 1 " in summary and "line 6" in summary
    assert set(pd.read_csv(tmp_path / "out" / "step_size.csv")["component"]) == {5}


def test_weights_balanced_classes_and_an_intercept(report, tmp_path, capsys, without_drawing):
    X, people = np.random.default_rng(0).normal(size=(12, 2)), np.arange(12) % 5 * 1000
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "ill": np.arange(12) < 3, "people": people})
    table.to_csv(tmp_path / "survey.csv", index=False)
    out = shutil.copytree(report, tmp_path / "out")  # a report without them is replaced
    flags = ["--weights", "people", "--balanced", "--intercept", "--scale", "none", "--l2", 50]
    assert analyze(out, tmp_path / "survey.csv", *flags, "--step-sizes", 1e-5) == 0
    summary = capsys.readouterr().out
    assert "logistic(n=12, d=3, l2=50, weighted, intercept)" in summary
    assert "μ > 0, which an intercept rules out" in summary
    settings = json.loads((out / "settings.json").read_text("utf-8"))
    assert [settings["options"][k] for k in ("weights", "balanced")] == ["people", True]
    weights = people * people.sum() / 2 / np.where(table["ill"], people[:3].sum(), people[3:].sum())
    longest = (weights * (1 + (X**2).sum(axis=1))).max()
    assert settings["problem"]["L"] == pytest.approx(50 + longest / 4)
    assert people[settings["plan"]["component"]] > 0


def test_weights_and_the_intercept_outlast_the_empty_columns():
    X = sparse.csr_array(([1.0, 2.0, -1.0], [2, 7, 2], [0, 1, 2, 3]), (3, 9))
    for make in (cl.logistic, cl.softmax):
        wide = make(X, [0, 1, 1], l2=0.1, sample_weight=[1, 5, 2], intercept=True)
        narrow = subject.without_empty_columns(subject.Subject(wide, "wide")).problem
        kept = wide.minimizer().reshape(10, -1)[[2, 7, 9]]
        np.testing.assert_allclose(narrow.minimizer(), kept.ravel(), atol=1e-12)


def test_a_cluster_fills_a_store_that_a_rerun_reads(tmp_path, monkeypatch, without_drawing):
    distributed = pytest.importorskip("distributed")
    flags = ["--step-sizes", 0.01, "--store", tmp_path / "store"]
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        assert analyze(tmp_path / "first", *flags, "--scheduler", cluster.scheduler_address) == 0
        assert cluster.scheduler.n_tasks > 0
    monkeypatch.setattr("coupling_lab.sweeps.tasks.Work.outcomes", None)
    assert analyze(tmp_path / "second", *flags) == 0
    first, second = (sorted((tmp_path / name).glob("*.csv")) for name in ("first", "second"))
    assert len(first) == len(FIGURES)
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--step-sizes", "0"], "--step-sizes"),
        (["--l2", "nan"], "--l2"),
        (["--radius", "-1"], "--radius"),
        (["--replicas", "3"], "--replicas"),
        (["--position", "569"], "--position"),
        (["--position", "100", "--batch-size", "8"], "--position"),
        (["--component", "569"], "--component"),
        (["--batch-size", "569"], "--batch-size"),
        (["--loss", "hinge"], "needs a DATA file"),
        (["--store", __file__], "store must be a folder"),
        (["no-such-file.csv"], "no-such-file.csv"),
    ],
)
def test_bad_options_get_one_line_before_any_work(tmp_path, capsys, monkeypatch, flags, cause):
    monkeypatch.setattr(analysis, "Measurer", None)
    assert analyze(tmp_path / "out", *flags) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "out").exists()


def test_a_file_as_the_folder_is_refused(data, capsys):
    assert analyze(data / "below") == 1
    assert "--out must be a folder" in capsys.readouterr().err


def test_an_interrupt_exits_quietly(tmp_path, capsys, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(subject, "load_subject", interrupt)
    assert analyze(tmp_path) == 130
    assert capsys.readouterr().err == "coupling-lab: interrupted\n"


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "coupling_lab", "analyze", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "--step-sizes" in run.stdout and "ARFF" in run.stdout and "argparse" in loaded
    assert not loaded & {"numba", "ot", "seaborn", "numpy"}
