"""The examples in the README and the docs run, and the API page is complete."""

import re
from pathlib import Path

import numpy as np
import pytest
import truth

import coupling_lab as cl

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_page(page, blocks=None):
    names = {"__name__": __name__}
    for block in examples(page)[:blocks]:
        exec(block, names)
    return names


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_page_with_an_example_has_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").glob("test_*.py"))
    for page in (ROOT / "docs").glob("*.md"):
        assert not examples(page) or f'{page.name}"' in tests, page.name


def test_the_readme_examples(capsys):
    ladder, _, own_loop = examples("README.md")  # test_watch_recipes.py runs the Trainer's
    exec(ladder, names := {})
    assert "holds" in capsys.readouterr().out
    assert Path("ladder.pdf").stat().st_size > 0
    exec(own_loop, names)
    assert "W_1 is in [0.00" in capsys.readouterr().out


def test_the_tutorial_does_its_three_jobs(capsys):
    names = run_page("docs/tutorial.md")
    assert Path("ladder.pdf").stat().st_size and Path("mechanism.pdf").stat().st_size
    equal, short = map(float, re.findall(r"about (\S+) times less", capsys.readouterr().out))
    assert equal > 1000 * short
    names["test_my_estimator"]()
    names["my_estimator"] = lambda *laws: 0.05
    with pytest.raises(AssertionError):
        names["test_my_estimator"]()


def test_the_figures_page_draws_a_column_wide_figure(capsys):
    run_page("docs/figures.md")
    assert "the upper end has exponent" in capsys.readouterr().out
    assert b"/MediaBox [ 0 0 234 172.8 ]" in Path("distance.pdf").read_bytes()


@pytest.mark.parametrize(
    ("page", "name", "first_step"),
    [("docs/parts.md", "ProximalL1", -0.495), ("docs/contributing.md", "SignDescent", -0.5)],
)
def test_a_page_s_optimiser_takes_its_step(page, name, first_step):
    optimizer = run_page(page)[name]()
    run = cl.record(cl.example("linear"), 0.5, optimizer=optimizer, ordering="cyclic", at=[(0, 1)])
    assert run.iterates[0, 0, 0] == pytest.approx(first_step)


@pytest.mark.parametrize(
    ("page", "blocks", "written"),
    [
        ("docs/report.md", None, "report/report.html"),
        ("docs/saving.md", None, "run.zip"),
        ("docs/sweeps.md", -1, "cells"),  # the last one needs a cluster
    ],
)
def test_a_page_writes_what_it_says(page, blocks, written):
    run_page(page, blocks)
    assert Path(written).exists()


@pytest.mark.parametrize(("index", "library"), [(0, "numpy"), (1, "jax"), (2, "torch")])
def test_the_custom_losses_follow_their_formula(index, library):
    pytest.importorskip(library)
    blocks, names = examples("docs/custom.md"), {}
    assert len(blocks[0].splitlines()) < 20
    for block in dict.fromkeys([blocks[0], blocks[index]]):
        exec(block, names)
    X, y = names["X"], names["y"]

    def gradient(x, r):
        return np.tanh((X[r] * x).sum(axis=1) - y[r])[:, None] * X[r]

    run = cl.record(names["problem"], 0.05, replicas=4, rng=0)
    path, _ = truth.sgd(truth.Model(*X.shape, None, gradient), 0.05, run.orders())
    np.testing.assert_allclose(run.iterates[:, 0], path[:, -1], rtol=1e-9)


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in cl.__all__ if not re.search(rf"[`.]{name}\b", page)] == []
    assert all(getattr(cl, name) is not None for name in cl.__all__)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, target, anchor)
