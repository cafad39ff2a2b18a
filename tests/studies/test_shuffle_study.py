"""The study of a shuffle's quality, and the truth of its calibration."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose

STUDIES = Path(__file__).parents[2] / "studies"


@pytest.mark.parametrize("size, buffer", [(2, 1), (2, 3), (6, 2), (1, 1)])
def test_the_slots_products_match_enumeration(size, buffer, monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    from calibration_suite.shuffles import slot_products

    y = np.random.default_rng(0).normal(size=6)
    streams = np.array(
        [np.concatenate(each) for each in itertools.permutations(y.reshape(-1, size))]
    )
    values = streams[:, truth.buffer_orders(6, buffer)].reshape(-1, 6)
    assert_allclose(slot_products(y, size, buffer), values.T @ values / len(values))


def test_the_study_finds_the_sorted_file(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(STUDIES)
    monkeypatch.setattr("sys.argv", ["study", "--quick", "--out", str(tmp_path), "--dpi", "30"])
    runpy.run_path(str(STUDIES / "shuffle_quality.py"), run_name="__main__")
    cases = pd.read_csv(tmp_path / "shuffle_quality_cases.csv").query("model == 'linear'")
    worst = cases.loc[cases["loss"].idxmax()]
    assert worst["stored"] == "by label" and worst["labels' ratio"] == cases["labels' ratio"].max()
