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


def test_the_readme_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (ladder, own_loop), names = examples("README.md"), {}
    exec(ladder, names)
    assert "holds" in capsys.readouterr().out
    assert (tmp_path / "ladder.pdf").stat().st_size > 0
    exec(own_loop, names)
    assert "W_1 is in [0.00" in capsys.readouterr().out


def test_the_figures_page_draws_a_column_wide_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(examples("docs/figures.md")[0], {})
    assert "the upper end has exponent" in capsys.readouterr().out
    assert b"/MediaBox [ 0 0 234 172.8 ]" in (tmp_path / "distance.pdf").read_bytes()


@pytest.mark.parametrize("page", ["parts", "tutorial", "testing", "contributing"])
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for block in examples(f"docs/{page}.md"):
        exec(block, names)
    if page == "testing":
        names["test_my_estimator"]()
        names["my_estimator"] = lambda *laws: 0.05
        with pytest.raises(AssertionError):
            names["test_my_estimator"]()
    elif page == "tutorial":
        assert (tmp_path / "ladder.pdf").stat().st_size > 0
    else:
        optimizer = names["ProximalL1" if page == "parts" else "SignDescent"]()
        run = cl.record(
            cl.example("linear"), 0.5, optimizer=optimizer, ordering="cyclic", at=[(0, 1)]
        )
        assert run.iterates[0, 0, 0] == pytest.approx(-0.495 if page == "parts" else -0.5)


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
        for target in re.findall(r"\]\(([^):#]+)[#)]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
