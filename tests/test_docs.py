"""The manual's examples run, print what the pages show, and bear out what the pages say of them."""

import re
from pathlib import Path

import calibration_tables
import matplotlib.pyplot as plt
import numpy as np
import page_examples
import pandas as pd
import pytest
import truth
from calibrated import CASES
from page_examples import PAGES, ROOT, agrees, examples
from pages import run_page, run_recipes

import coupling_lab as cl

# Other tests run these, example by example, since some need optional packages.
RECIPES = {"custom.md", "own_loop.md", "shuffle_quality.md", "watching.md"}


def idea(names):
    assert names["result"].lower <= 0.5 <= names["result"].upper


def tutorial(names):
    assert Path("ladder.pdf").stat().st_size and Path("mechanism.pdf").stat().st_size
    x, y, weights = names["x"], names["y"], names["weights"]
    assert names["my_estimator"](x, weights, y, weights) == pytest.approx(0.05, abs=0.0025)


def intervals(names):
    assert np.isinf(names["row"]["upper"]) and np.isfinite(names["row"]["median_upper"])


def derivation(names):
    weighted = [names["chances"][order] * names["weight"](order) for order in names["orders"]]
    np.testing.assert_allclose(weighted, np.full(24, 1 / 24))


def samplers(names):
    assert names["final"].table["ratio_lower"][1] > 2 and names["row"]["dependence_upper"] < 0


def compare(names):
    assert list(names["cheap"].table["verdict"]) == ["baseline", "worse", "worse", "as good"]


def data(names):
    theirs = np.append(names["theirs"].coef_, names["theirs"].intercept_)
    np.testing.assert_allclose(names["ours"], theirs, rtol=1e-6)


def figures(names):
    assert b"/MediaBox [ 0 0 234 172.8 ]" in Path("distance.pdf").read_bytes()


def first_step(optimizer):
    run = cl.record(cl.example("linear"), 0.5, optimizer=optimizer, ordering="cyclic", at=[(0, 1)])
    return run.iterates[0, 0, 0]


def parts(names):
    assert first_step(names["ProximalL1"]()) == pytest.approx(-0.495)


def contributing(names):
    assert first_step(names["SignDescent"]()) == pytest.approx(-0.5)


CLAIMS = (
    idea,
    tutorial,
    intervals,
    derivation,
    samplers,
    compare,
    data,
    figures,
    parts,
    contributing,
)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [x for x in PAGES if examples(x) and x.name not in RECIPES], ids=lambda page: page.name
)
def test_a_page_shows_what_its_examples_print(page):
    assert not any(example.is_fragment for example in examples(page))
    names = run_page(page)
    for check in CLAIMS:
        if check.__name__ == page.stem:
            check(names)


def test_the_calibration_page_is_made_from_a_table_of_every_case():
    page, cells = calibration_tables.PAGE.read_text("utf-8"), pd.read_csv(calibration_tables.CELLS)
    assert calibration_tables.with_tables(page, cells) == page
    assert set(cells[["measurement", "case", "setting"]].agg(" | ".join, axis=1)) == set(CASES)


def test_every_claim_has_its_page():
    assert {check.__name__ for check in CLAIMS} <= {page.stem for page in PAGES}


@pytest.mark.parametrize(
    ("phrase", "library"), [("cl.custom", "numpy"), ("from_jax", "jax"), ("from_torch", "torch")]
)
def test_the_custom_losses_follow_their_formula(phrase, library):
    pytest.importorskip(library)
    assert len(examples(ROOT / "docs/custom.md")) == 3
    names = run_recipes("docs/custom.md", *dict.fromkeys(["cl.custom", phrase]))
    X, y = names["X"], names["y"]

    def gradient(x, r):
        return np.tanh((X[r] * x).sum(axis=1) - y[r])[:, None] * X[r]

    run = cl.record(names["problem"], 0.05, replicas=4, rng=0)
    path, _ = truth.sgd(truth.Model(*X.shape, None, gradient), 0.05, run.orders())
    np.testing.assert_allclose(run.iterates[:, 0], path[:, -1], rtol=1e-9)


@pytest.mark.parametrize(
    ("printed", "is_same"),
    [
        ("row 3:   [0.13, 2.04e-05] holds", True),
        ("row 3: [0.12, 2.1e-05] holds", False),
        ("row 4: [0.12, 2.01e-05] holds", False),
        ("row 3: [-0.12, 2.01e-05] holds", False),
        ("row 3: [0.12, inf] holds", False),
        ("row 3: [0.12, 2.01e-05] violated", False),
        ("", False),
    ],
)
def test_only_last_digits_and_spaces_may_differ(printed, is_same):
    assert agrees("row 3: [0.12, 2.01e-05] holds", printed) == is_same


def test_outputs_are_added_replaced_and_removed(tmp_path):
    def block(code, output=None):
        return f"```python\n{code}\n```\n" + (f"\n```output\n{output}\n```\n" if output else "")

    page = tmp_path / "page.md"
    page.write_text(
        "Text.\n".join([block("x = 2", "old"), block("print(x)"), block("print(3)", 9)])
    )
    page_examples.refresh(page)
    wanted = [block("x = 2"), block("print(x)", 2), block("print(3)", 3)]
    assert page.read_text() == "Text.\n".join(wanted)


def test_links_lead_somewhere_in_the_repository():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, target, anchor)
