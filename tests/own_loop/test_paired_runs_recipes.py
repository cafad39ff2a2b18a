"""The recipes in docs/own_loop.md run as they stand."""

import pytest
from page_examples import ROOT, examples
from pages import run_recipes

import coupling_lab as cl

PAGE = "docs/own_loop.md"


def test_every_recipe_is_tested():
    assert len(examples(ROOT / PAGE)) == 4


def test_scikit_learn_agrees_with_the_library_s_own_runs():
    theirs = run_recipes(PAGE, "SGDClassifier")["distance"]
    ours = cl.coupling_distance(cl.example(), 1e-3, epoch=1, position=284, component=3, p=1, rng=0)
    assert max(theirs.lower, ours.lower) <= min(theirs.upper, ours.upper)
    assert theirs.upper / theirs.lower <= 1.6


@pytest.mark.parametrize("library", ["torch", "optax"])
def test_a_network_has_a_distance_and_a_bias(library):
    pytest.importorskip(library)
    names = run_recipes(PAGE, f"import {library}")
    assert 0 < names["distance"].lower < names["distance"].upper
    assert names["bias"].value_lower > 0
    assert names["bias"].repeat_noise == 0


def test_a_job_array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    distance = run_recipes(PAGE, "plan.zip")["distance"]
    assert distance.lower < 1 / 999 < distance.upper
