"""What a store makes of users' code: hidden inputs, and objects given as settings."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
from stores import PROBLEM, computed, files

import coupling_lab as cl
from coupling_lab.storage.fingerprint import fingerprint
from coupling_lab.sweeps import tasks

pytestmark = pytest.mark.filterwarnings("error::coupling_lab.StaleStoreWarning")


def scaled(problem, a):
    return {"value": a * float(os.environ["SCALE"]), "missing": np.nan}


def values(store, grid):
    return cl.sweep(scaled, PROBLEM, grid={"a": grid}, store=store)["value"].tolist()


@pytest.fixture
def calls(monkeypatch):
    seen, outcomes = [], tasks.Work.outcomes
    monkeypatch.setattr(tasks.Work, "outcomes", lambda *call: seen.append(1) or outcomes(*call))
    monkeypatch.setenv("SCALE", "1")
    return seen


def test_one_cell_is_recomputed_for_a_users_code_and_none_for_ours(tmp_path, calls):
    for grid, expected in [([1, 2, 3], 3), ([1, 2, 3, 4, 5], 3), ([1, 2, 3, 4, 5], 1)]:
        calls.clear()
        assert values(tmp_path, grid) == grid
        assert len(calls) == expected
    computed(tmp_path)
    calls.clear()
    computed(tmp_path)
    assert not calls


def test_no_cell_from_before_a_hidden_change_is_used(tmp_path, calls, monkeypatch):
    values(tmp_path, [0, 1, 2, 7, 8])
    monkeypatch.setenv("SCALE", "10")
    assert values(tmp_path, [3, 4, 5]) == [30, 40, 50]
    with pytest.warns(cl.StaleStoreWarning, match="3 are computed again"):
        assert values(tmp_path, [0, 1, 2]) == [0, 10, 20]
    # Fresh cells now outnumber the two stale ones, which neither sweep above has met.
    with pytest.warns(cl.StaleStoreWarning, match="2 are computed again"):
        assert values(tmp_path, [1, 2, 3, 4, 5, 7, 8]) == [10, 20, 30, 40, 50, 70, 80]


def test_a_check_that_fails_trusts_nothing_and_deletes_nothing(tmp_path, calls, monkeypatch):
    values(tmp_path, [1, 2])
    before = files(tmp_path)
    monkeypatch.delenv("SCALE")
    with pytest.warns(cl.StaleStoreWarning, match="now fails"), pytest.raises(KeyError):
        values(tmp_path, [1, 2])
    assert files(tmp_path) == before


def test_each_of_a_users_problems_gets_its_own_check(tmp_path, monkeypatch):
    def problem(name):
        monkeypatch.setenv(name, "1")
        return cl.custom(lambda x, r: x - float(os.environ[name]) * r[:, None], n=4, d=1)

    problems = {name: problem(name) for name in ("FIRST", "SECOND", "THIRD")}
    assert computed(tmp_path, problems) == 9
    monkeypatch.setenv("FIRST", "2")
    with pytest.warns(cl.StaleStoreWarning):
        assert computed(tmp_path, problems) == 3


@dataclass
class Scaling:
    factor: float

    def step(self, x, gradient, state, step_size):
        return x - self.factor * step_size * gradient, state


@pytest.mark.parametrize(
    "setting",
    [
        cl.decreasing,
        lambda k: {"mine": cl.decreasing(k)},
        Scaling,
        lambda k: [Scaling(1), Scaling(k)],
        lambda k: {"mine": lambda rng, epoch, n: np.roll(np.arange(n), k)},
    ],
)
def test_a_changed_object_or_function_in_a_setting_is_noticed(setting, tmp_path):
    # The measure ignores the setting, so only the key can show the change.
    options = {"measure": lambda problem, step_size, position, component, part: 1.0}
    assert [computed(tmp_path, part=setting(k), **options) for k in (1, 2, 1)] == [3, 3, 0]


def test_a_torch_module_is_known_by_its_weights_and_its_layers():
    torch = pytest.importorskip("torch")

    def content(activation=torch.tanh, loss=torch.nn.functional.mse_loss, seed=0, layer="ReLU"):
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = torch.nn.Sequential(torch.nn.Linear(2, 1), getattr(torch.nn, layer)())

            def forward(self, X):
                return activation(self.layers(X))

        torch.manual_seed(seed)
        return {"model": Net(), "loss": loss}

    used = content()
    used["model"](torch.ones(1, 2)).sum().backward()
    assert fingerprint(used) == fingerprint(content())
    changes = [{}, {"activation": torch.sin}, {"seed": 1}, {"layer": "GELU"}]
    changes += [{"loss": torch.nn.HuberLoss(delta=delta)} for delta in (1, 2)]
    assert len({fingerprint(content(**change)) for change in changes}) == len(changes)


def test_a_jax_loss_is_known_by_its_code_and_its_parameters():
    jax = pytest.importorskip("jax")

    def content(activation=jax.nn.relu, weight=1.0):
        loss = jax.jit(lambda params, X: activation(X @ params["w"]).mean())
        return {"loss": loss, "params": {"w": jax.numpy.full(2, weight)}}

    used = content()
    jax.grad(used["loss"])(used["params"], np.ones((1, 2)))
    assert fingerprint(used) == fingerprint(content())
    changes = [{}, {"activation": jax.nn.gelu}, {"activation": jax.numpy.tanh}, {"weight": 2.0}]
    assert len({fingerprint(content(**change)) for change in changes}) == len(changes)


def test_optimisers_orderings_and_starts_have_keys_of_their_own(tmp_path):
    changes = [
        {},
        *({"optimizer": each} for each in (cl.sgd(0.5), cl.sgd(0.5, True), cl.adam())),
        *({"ordering": each} for each in (cl.buffer_shuffle(2), cl.buffer_shuffle(3), cl.grab())),
        {"ordering": lambda rng, epoch, n: rng.permutation(n)},
        *({"x0": lambda rng, scale=scale: rng.normal(0, scale, 1)} for scale in (1, 2)),
    ]
    for _ in ("computed", "stored"):
        for change in changes:
            cl.sweep(cl.record, PROBLEM, grid={"step_size": [0.1]}, store=tmp_path, **change)
        assert len(files(tmp_path)) == len(changes)
