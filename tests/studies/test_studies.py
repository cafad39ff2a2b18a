"""Each study in quick mode, with a check of what it is there to show."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context

STUDIES = Path(__file__).parents[2] / "studies"


@pytest.fixture
def study(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(STUDIES)
        monkeypatch.setattr(
            "sys.argv", [name, *arguments, "--quick", "--out", str(tmp_path), "--dpi", "30"]
        )
        runpy.run_path(str(STUDIES / f"{name}.py"), run_name="__main__")
        assert (tmp_path / f"{name}.pdf").stat().st_size and (tmp_path / f"{name}.png").exists()
        return {path.stem[len(name) + 1 :]: pd.read_csv(path) for path in tmp_path.glob("*.csv")}

    return run


def test_clouds(study):
    (found,) = study("clouds")["summary"].itertuples()
    # A run stays as it is unless the row was among its first 284; the error is 0.031.
    assert found.coincide == pytest.approx(1 - 284 / 569, abs=0.125)
    assert 0 < found.shift < found.coupled < found.radius / 10


def test_orderings(study):
    tables = study("orderings")
    assert list(tables["ranking"]["method"]) == ["reshuffle", "shuffle_once", "flip_flop"]
    table = tables["quadratic"]
    width = table["value_upper"] - table["value_lower"]
    assert ((table["value_bias"] - table["closed_form"]).abs() <= width).all()
    starts = table.query("epoch == 1 and position == 0").set_index("ordering")
    assert starts["value_upper"]["flip_flop"] < 0 < starts["value_lower"]["shuffle_once"]
    assert starts["value_bias"]["reshuffle"] == 0


def test_last_batch(study):
    tables = study("last_batch")
    by_momentum = tables["reductions"].query("size == 1").set_index(["momentum", "last"])
    single, with_momentum = by_momentum.loc[0.0], by_momentum.loc[0.9]
    assert with_momentum["upper"]["step scaled"] < with_momentum["lower"]["loss scaled"]
    uneven = single.loc[["kept", "dropped"]]
    assert (abs(uneven["value"] - uneven["closed_form"]) < uneven["upper"] - uneven["lower"]).all()
    assert single["lower"]["step scaled"] > 10 * uneven["upper"].max()
    gaps = tables["gaps"].query("size == 1").set_index(["momentum", "last"])["value"]
    assert gaps[0, "step scaled"] < gaps[0, "kept"] / 100
    assert gaps[0.9, "step scaled"] > gaps[0.9, "kept"] / 3 > 10 * gaps[0.9, "loss scaled"]


def test_staircase(study):
    pytest.importorskip("transformers")
    for drop in study("staircase")["drops"].itertuples():
        assert abs(drop.logged - drop.unused_loss) < 3 * drop.standard_error
        assert abs(drop.loss) < drop.unused_loss / 3


def test_samplers(study, tmp_path):
    pytest.importorskip("transformers")
    path = tmp_path / "rows"  # the classes share their features, so they pull x opposite ways
    path.write_text("\n".join(f"{int(k % 4 == 0)} {1 + k % 3}:1 {4 + k % 5}:1" for k in range(160)))
    tables = study("samplers", str(path))
    curves = tables["curves"][tables["curves"]["position"] > 0].groupby("sampler").first()
    grouped = curves.loc["length grouping"]
    assert abs(grouped["composition"]) > 5 * abs(grouped["dependence"])
    errors = tables["errors"].set_index("sampler")
    assert errors["verdict"]["shards, sorted by label"] == "worse"
    reductions = tables["reductions"].set_index("sampler")
    assert reductions["lower"]["plain shuffle"] > reductions["upper"]["shards, sorted by label"]
    assert reductions["lower"]["weighted loss"] > 10 * reductions["upper"]["weighted sampler"]


def test_distance(study):
    assert set(study("distance")["table"]["verdict"]) == {"holds"}


def test_ladder(study):
    for table in study("ladder").values():
        assert (table["lower"] < table["local_bound"]).all()
        assert table["lower"][0] == pytest.approx(table["prediction"][0], rel=0.25)


def test_worst_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = STUDIES / "worst_rows.py"
    assert sum(map(bool, script.read_text(encoding="utf-8").splitlines()[1:])) <= 10
    with rc_context():
        table = runpy.run_path(str(script))["table"]
    assert table["problem"].nunique() == 3 and set(table["verdict"]) == {"holds"}
    assert b"/MediaBox [ 0 0 234 172.8 ]" in (tmp_path / "worst.pdf").read_bytes()


def test_optimizers(study):
    smallest = study("optimizers")["distances"].query("step_size == 1e-5").set_index("optimizer")
    assert smallest["lower"]["sgd(momentum=0.99)"] > smallest["bound"]["sgd()"]


def test_sawtooth(study):
    last = study("sawtooth")["curve"].query("epoch == 9").set_index("position")
    assert last["bias"][0] == 0 < last["bias_lower"][45] < last["bias_upper"][45] < last["bias"][90]


def test_buffer_sizes(study):
    table = study("buffer_sizes")["table"].set_index("method")
    assert table["verdict"]["buffer_shuffle(128)"] == "worse"
    assert table["upper"]["block_shuffle(36, buffer=1)"] < table["lower"]["buffer_shuffle(1)"]


def test_network(study):
    pytest.importorskip("torch")
    tables = study("network")
    small, large = tables["distances"].query("observe == 'iterate'").itertuples()
    assert 0 < small.lower < small.upper < large.lower
    assert (tables["curves"]["bias_lower"] > 0).any()


def test_variance_at_optimum(study):
    smallest = study("variance_at_optimum")["errors"].head(2).set_index("method")
    assert smallest["upper"]["sgdo"] < 1e-6 * smallest["lower"]["sgd"]


def test_estimator(study):
    tables = study("estimator")
    full, small = (dict(list(tables[name].groupby("method"))) for name in ("full", "small"))
    assert full["replacement"]["lower"].min() > 2 > full["coupled"]["upper"].max()
    assert small["exact"]["value"].to_numpy() == pytest.approx(small["coupled"]["value"], rel=0.3)


def test_whole_map(study):
    tables = study("whole_map")
    assert len(tables["cells"]) == len(tables["rows"]) ** 2
    assert tables["rows"]["mean_shift"].corr(tables["rows"]["gradient_deviation"]) > 0.9


def test_bias(study):
    table = study("bias")["by_position"]
    assert (table["value_upper"] < table["value_chain"]).all()
    assert (table["value_chain"] < table["value_bound"]).all()


def test_stored_gradients(study):
    nearest = study("stored_gradients")["by_distance"].head(4).set_index("method")["error"]
    assert max(nearest["svrg"], nearest["saga"]) < nearest["sgdo"] < nearest["sgd"]


def test_rates(study):
    tables = study("rates")
    assert tables["orderings"]["ordering"].nunique() == 5
    assert set(tables["convex"].query("ordering == 'reshuffle'")["verdict"]) == {"holds"}


def test_limits(study):
    tables = study("limits")
    assert tables["hinge"]["unmet"].str.contains("smoothness").all()
    assert tables["boundary"]["unmet"].str.contains("interior optimum").all()


def test_safran_shamir(study):
    ratios = study("safran_shamir")["comparison"]["ratio"]
    assert len(ratios) == 6 and ratios.between(1 / 2, 2).all()


def test_w8a(study, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "rows"
    rows = (f"{random.choice([-1, 1])} {1 + k % 3}:1 {4 + k % 5}:1" for k in range(640))
    path.write_text("\n".join(rows))
    tables = study("w8a", str(path))
    assert set(tables["measured"]["verdict"]) == {"holds"}
    assert (tables["protocol"]["estimate"] / tables["measured"]["estimate"]).between(0.3, 3).all()


def table_of(name, folder, *options):
    # In a process of its own, since a study's workers import it again.
    command = [sys.executable, STUDIES / f"{name}.py", "--quick", "--out", folder, *options]
    subprocess.run(command, check=True, capture_output=True)
    return pd.read_csv(folder / f"{name}.csv")


def test_width(tmp_path):
    table = table_of("width", tmp_path)
    assert table["ratio"].min() >= 1
    assert table["ratio"][table["case"] == "small"].median() <= 1.2


def test_calibration(tmp_path):
    table = table_of("calibration", tmp_path, "--processes", "1")
    assert {"heavy tails", "duplicate rows", "identical"} <= set(table["case"])
    assert table["coverage"].mean() >= 0.92
    assert table["too_high"][table["case"] == "identical"].max() == 0
