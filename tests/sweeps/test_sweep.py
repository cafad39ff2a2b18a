"""The table, the seeds and the failures of a sweep."""

import threading

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import coupling_lab as cl
from coupling_lab.measurements.registry import ESTIMATORS, Estimator

PROBLEM = cl.example("safran-shamir-b", n=6)
WHERE = {"position": 3, "component": 1, "replicas": 256}


def sweep(measure, grid, **options):
    return cl.sweep(measure, PROBLEM, grid=grid, **{"rng": 1, "progress": False, **options})


def draw(problem, a=1, b=None, step_size=None, rng=None):
    return np.random.default_rng(rng).random()


def seed_of(**settings):
    return sweep(draw, {}, **settings)["seed"][0]


def test_each_row_is_what_a_direct_call_with_its_seed_gives():
    table = sweep(cl.coupling_distance, {"step_size": [1e-3, 2e-3], "p": [1, 2]}, **WHERE)
    assert list(table.columns[:2]) == ["step_size", "p"]
    assert list(table.columns[-2:]) == ["seed", "failure"]
    assert table["p"].tolist() == [1, 2, 1, 2]
    assert table["failure"].isna().all()
    for row in table.itertuples():
        direct = cl.coupling_distance(PROBLEM, row.step_size, p=row.p, rng=row.seed, **WHERE)
        assert (row.estimate, row.lower, row.upper) == (direct.estimate, direct.lower, direct.upper)


def test_sweep_results_are_the_objects_behind_the_table():
    grid = {"step_size": [1e-3, 2e-3]}
    cells = cl.sweep_results(cl.coupling_distance, PROBLEM, grid=grid, rng=1, **WHERE)
    table = sweep(cl.coupling_distance, grid, **WHERE)
    assert [cell.settings for cell in cells] == [{"step_size": s, **WHERE} for s in (1e-3, 2e-3)]
    assert [cell.result.upper for cell in cells] == table["upper"].tolist()
    assert [cell.result.seed for cell in cells] == table["seed"].tolist()


def test_a_float_becomes_one_column_and_a_measure_without_rng_gets_none():
    table = sweep(cl.exact_distance, {"p": [1, 2]}, step_size=1e-3, position=2, component=0)
    exact = [cl.exact_distance(PROBLEM, 1e-3, position=2, component=0, p=p) for p in (1, 2)]
    assert list(table.columns) == ["p", "value", "seed", "failure"]
    assert table["value"].tolist() == exact
    assert table["seed"].isna().all()


@pytest.mark.parametrize(
    ("result", "columns"),
    [
        ({"x": 1.0, "y": "a"}, {"x": [1.0], "y": ["a"]}),
        ({"x": [1, 2]}, {"x": [1, 2]}),
        (pd.Series({"x": 1.0}), {"x": [1.0]}),
        (cl.Estimate(2.0, 1.0, 3.0), {"value": [2.0], "lower": [1.0], "upper": [3.0]}),
        (pd.DataFrame({"k": [7], "x": [1]}).set_index("k"), {"k": [7], "x": [1]}),
        ({"seed": 3, "a": 4}, {"result_seed": [3], "result_a": [4]}),
    ],
)
def test_what_a_users_measure_may_return(result, columns, tmp_path):
    for _ in ("computed", "stored"):
        table = sweep(lambda problem, a: result, {"a": [5]}, store=tmp_path)
        assert table.drop(columns=["a", "seed", "failure"]).to_dict("list") == columns
        assert (table["a"] == 5).all()


def test_a_setting_does_not_overwrite_the_results_column_of_that_name():
    table = sweep(
        cl.convergence, {"epochs": [[2, 4], [3, 5]]}, orderings=["cyclic"], rule=lambda *_: 1e-3
    )
    assert table["epochs"].tolist() == [[2, 4], [2, 4], [3, 5], [3, 5]]
    assert table["result_epochs"].tolist() == [2, 4, 3, 5]


def test_extending_or_reordering_the_grid_changes_no_cell():
    small = sweep(draw, {"a": [1, 2], "b": ["x", "y"]}).set_index(["a", "b"])
    large = sweep(draw, {"b": ["z", "y", "x"], "a": [3, 2, 1]}).set_index(["a", "b"])
    assert_frame_equal(large.loc[small.index], small)
    assert large["seed"].is_unique
    assert not set(large["seed"]) & set(sweep(draw, {"a": [1, 2], "b": ["x"]}, rng=2)["seed"])


def test_one_setting_has_one_seed_however_it_is_written():
    assert len({seed_of(a=a) for a in (2, 2.0, np.float64(2), np.int32(2), np.array(2.0))}) == 1
    assert len({seed_of(b=b) for b in ([0, 1], (0.0, 1), np.arange(2.0), range(2))}) == 1
    assert seed_of() == seed_of(a=1) == seed_of(a=1.0, b=None)
    assert seed_of(a=2) == sweep(draw, {"a": [2]})["seed"][0]
    assert seed_of(step_size=lambda k, i: 1 / (k + 1)) == seed_of(
        step_size=lambda e, _: 1 / (1 + e)
    )
    different = (2, 2 + 1e-15, "2", [2], [[2]], True, 2**60, 2**60 + 1, [2**60], [2**60 + 1])
    assert len({seed_of(b=b) for b in different}) == len(different)


def test_seeds_are_the_same_in_every_release():
    assert seed_of(a=0.5, b=["x", 1], step_size=cl.decreasing(0.1)) == 2879926432013428


def test_without_rng_a_sweep_is_fresh_and_can_be_repeated():
    first, second = (sweep(draw, {"a": [1, 2]}, rng=None) for _ in range(2))
    assert not set(first["value"]) & set(second["value"])
    assert_frame_equal(sweep(draw, {"a": [1, 2]}, rng=first.attrs["rng"]), first)


def test_cells_that_differ_in_p_share_a_call_and_are_stored_apart(monkeypatch, tmp_path):
    estimator, calls = ESTIMATORS[cl.coupling_distance], []

    def for_each_p(problem, **settings):
        calls.append((settings["step_size"], settings["p"]))
        return estimator.for_each_p(problem, **settings)

    monkeypatch.setitem(ESTIMATORS, cl.coupling_distance, Estimator(estimator.version, for_each_p))
    grid = {"p": [1, 2], "step_size": [1e-3, 2e-3]}
    table = sweep(cl.coupling_distance, grid, store=tmp_path, **WHERE)
    assert calls == [(1e-3, [1, 2]), (2e-3, [1, 2])]
    assert table["seed"][0] == table["seed"][2] != table["seed"][1]
    again = sweep(cl.coupling_distance, {"step_size": [2e-3]}, store=tmp_path, **WHERE)
    assert again["upper"][0] == table["upper"][3]
    assert len(list(tmp_path.iterdir())) == 4


def test_a_failing_cell_is_reported_loses_no_others_and_is_not_stored(tmp_path):
    grid = {"step_size": [1e-3, 1e9], "p": [3, 2]}
    with pytest.warns(cl.FailedCellsWarning, match="3 of 4 cells failed.*p must be one of"):
        table = sweep(cl.coupling_distance, grid, store=tmp_path, **WHERE)
    assert table["upper"].isna().tolist() == table["failure"].notna().tolist() == [1, 0, 1, 1]
    assert table["failure"][3].startswith("DivergenceError: the run diverged")
    assert table["step_size"].tolist() == [1e-3, 1e-3, 1e9, 1e9]
    assert len(list(tmp_path.iterdir())) == 1


def test_if_every_cell_fails_the_first_error_is_raised():
    with pytest.raises(cl.DivergenceError, match="Every cell"):
        sweep(cl.coupling_distance, {"step_size": [1e9, 2e9]}, **WHERE)
    with pytest.raises(TypeError, match="measure must return"):
        sweep(lambda problem, a: None, {"a": [1]})


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"stepsize": [0.1]}, {}, "stepsize"),
        ({"step_size": [0.1]}, {"replica": 8}, "'replica'"),
        ({"p": [1]}, {}, "step_size"),
        ({"position": [1]}, {}, "position is both"),
        ({"step_size": []}, {}, "step_size.*empty"),
        ({"step_size": 0.1}, {}, "step_size.*list"),
        ({"ordering": "cyclic"}, {}, "ordering.*list"),
        ({"rng": [1, 2]}, {}, "rng"),
        ([0.1], {}, "grid"),
        ({"step_size": [0.1]}, {"executor": 4}, "executor"),
        ({"step_size": [0.1]}, {"store": True}, "store"),
        ({"step_size": [0.1]}, {"store": __file__}, "store must be a folder"),
    ],
)
def test_bad_arguments_are_named(grid, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep(cl.coupling_distance, grid, **WHERE, **options)


def test_the_progress_bar_counts_cells(capsys):
    sweep(draw, {"a": [1, 2, 3]})
    assert capsys.readouterr().err == ""
    sweep(draw, {"a": [1, 2, 3]}, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_a_measure_that_edits_a_setting_or_reuses_its_answer_changes_no_other_cell():
    answer = {"total": np.zeros(1)}

    def measure(problem, a, start, options):
        start += a
        options["seen"].append(problem.pop())
        answer["total"][0] = start.sum() + len(options["seen"])
        return answer

    shared = {"start": np.zeros(2), "options": {"seen": [], "lock": threading.Lock()}}
    table = cl.sweep(measure, [PROBLEM], grid={"a": [1, 2, 3]}, **shared)
    assert table["total"].tolist() == [3, 5, 7]
    assert not shared["start"].any()


def test_a_dict_of_problems_gives_their_own_sweeps_under_a_column(tmp_path):
    problems = {"b": PROBLEM, "a": cl.example("safran-shamir-a", n=6)}
    options = {"grid": {"step_size": [1e-3, 2e-3], "p": [1, 2]}, "rng": 1, **WHERE}
    table = cl.sweep(cl.coupling_distance, problems, store=tmp_path, **options)
    assert list(table.columns[:5]) == ["problem", "n", "d", "step_size", "p"]
    for name, problem in problems.items():
        rows = table[table["problem"] == name].drop(columns=["problem", "n", "d"])
        rows = rows.reset_index(drop=True)
        assert_frame_equal(rows, cl.sweep(cl.coupling_distance, problem, **options))
        cl.sweep(cl.coupling_distance, problem, store=tmp_path, **options)
    assert len(list(tmp_path.iterdir())) == 8
    cells = cl.sweep_results(cl.coupling_distance, problems, store=tmp_path, **options)
    assert [cell.problem for cell in cells] == table["problem"].tolist() == [*"bbbbaaaa"]


def test_a_failure_names_its_problem_and_bad_dicts_are_refused():
    problems = {6: PROBLEM, 4: cl.example(n=4)}
    with pytest.warns(cl.FailedCellsWarning, match="At problem=4"):
        cl.sweep(lambda problem: 1 / (problem.n - 4), problems, grid={})
    for bad, grid in [({}, {}), ({"a": None}, {}), (problems, {"problem": [1]})]:
        with pytest.raises((TypeError, ValueError), match="problem"):
            cl.sweep(lambda first, **settings: 1, bad, grid=grid)


def test_a_sweep_over_problems_gives_their_sizes_to_plot_against():
    problems = {name: cl.example("linear", n=n) for name, n in (("few", 4), ("many", 8))}
    how = {"position": 0.5, "component": 0, "replicas": 32, "rng": 0}
    table = cl.sweep(cl.coupling_distance, problems, grid={"step_size": [0.1]}, **how)
    assert list(table)[:3] == ["problem", "n", "d"]
    assert (table["n"].tolist(), table["d"].tolist()) == ([4, 8], [1, 1])
    assert cl.plots.distance(table, x="n").lines[0].get_xdata().tolist() == [4, 8]
