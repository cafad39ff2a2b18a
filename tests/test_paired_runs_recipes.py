"""The recipes in docs/own_loop.md run as they stand."""

import pytest
from test_docs import examples

import coupling_lab as cl


def recipe(index):
    names = {}
    exec(examples("docs/own_loop.md")[index], names)
    return names


def test_scikit_learn_agrees_with_the_library_s_own_runs():
    theirs = recipe(0)["distance"]
    ours = cl.coupling_distance(cl.example(), 1e-3, epoch=1, position=284, component=3, p=1, rng=0)
    assert max(theirs.lower, ours.lower) <= min(theirs.upper, ours.upper)
    assert theirs.upper / theirs.lower <= 1.6


@pytest.mark.parametrize(("index", "library"), [(1, "torch"), (2, "optax")])
def test_a_network_has_a_distance_and_a_bias(index, library):
    pytest.importorskip(library)
    names = recipe(index)
    assert 0 < names["distance"].lower < names["distance"].upper
    assert names["bias"].value_lower > 0
    assert names["bias"].repeat_noise == 0


def test_a_job_array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The recipe's plan is unseeded, so this allows far more than its sampling error.
    assert recipe(3)["distance"].estimate == pytest.approx(1 / 999, rel=0.5)
