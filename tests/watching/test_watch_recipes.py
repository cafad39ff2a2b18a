"""The recipes in docs/watching.md run as they stand."""

import matplotlib.pyplot as plt
import pytest
from page_examples import ROOT, examples
from pages import run_recipes

pytest.importorskip("torch")
PAGE, PYTORCH = "docs/watching.md", "def build"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def assert_shows_a_bias(result, epochs):
    assert result.unmet == result.assumed == ()
    assert len(result.table) == 8 * epochs + 1 and len(result.log) == 47 * epochs
    assert result.table.query("position > 20")["bias"].mean() > 0.002


def test_every_recipe_is_tested():
    assert len(examples(ROOT / PAGE)) == 6


def test_trainer(tmp_path):
    pytest.importorskip("transformers")
    from trainers import build

    recipe = next(example for example in examples(ROOT / PAGE) if example.is_fragment)
    recipe.run(names := {"trainer": build(tmp_path)})
    result = names["watch"].result()
    assert result.unmet == () and len(result.log) == 12
    assert (tmp_path / "staircase.png").stat().st_size


def test_pytorch_and_the_mean_over_orders():
    names = run_recipes(PAGE, PYTORCH, "looks =", "mean_curve")
    assert_shows_a_bias(names["result"], epochs=5)
    assert len(names["result"].held_out) == 5 and "reuse" in names["result"].causes
    assert len(names["middle"]) == 5 and (names["middle"]["bias_lower"] > 0).any()


def test_lightning():
    pytest.importorskip("lightning")
    names = run_recipes(PAGE, PYTORCH, "import lightning")
    assert_shows_a_bias(names["watching"].watch.result(), epochs=3)
