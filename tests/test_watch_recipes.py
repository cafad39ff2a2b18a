"""The recipes in docs/watching.md run as they stand."""

import matplotlib.pyplot as plt
import pytest
from test_docs import examples

import coupling_lab as cl

torch = pytest.importorskip("torch")
TRAINER, PYTORCH, LIGHTNING, MEAN, PAIRS = examples("docs/watching.md")


@pytest.fixture
def run(tmp_path, monkeypatch):
    def blocks(*recipes, **names):
        torch.manual_seed(0)
        for recipe in recipes:
            exec(recipe, names)
        return names

    monkeypatch.chdir(tmp_path)
    yield blocks
    plt.close("all")


def assert_shows_a_bias(result):
    assert result.unmet == result.assumed == ()
    assert len(result.table) == 25 and len(result.log) == 3 * 47
    assert result.table.query("position > 20")["bias"].mean() > 0.002


@pytest.mark.parametrize("recipe", [TRAINER, examples("README.md")[1]], ids=["page", "README"])
def test_trainer(recipe, run, tmp_path):
    pytest.importorskip("transformers")
    from trainers import build

    result = run(recipe, cl=cl, trainer=build(tmp_path))["watch"].result()
    assert result.unmet == () and len(result.log) == 12
    assert (tmp_path / "staircase.png").stat().st_size


def test_pytorch(run):
    names = run(PYTORCH)
    result = names["train"](*names["build"]())
    assert_shows_a_bias(result)
    assert len(result.held_out) == 3


def test_lightning(run):
    pytest.importorskip("lightning")
    assert_shows_a_bias(run(PYTORCH, LIGHTNING)["watching"].watch.result())


def test_the_mean_over_orders(run):
    middle = run(PYTORCH, MEAN)["curve"].to_frame().query("position == 24")
    assert len(middle) == 3 and (middle["bias_lower"] > 0).all()


def test_a_plan_from_a_checkpoint(run):
    distance = run(PYTORCH, PAIRS)["distance"]
    assert 0 < distance.lower < distance.upper and distance.repeat_noise == 0
