"""Means that rare runs carry: the tail's index, the second draw, and what a result then says."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import truth
from calibration_suite import rare_runs
from calibration_suite.truths import matrices

import coupling_lab as cl
from coupling_lab.coupling.bracket import Jumps
from coupling_lab.coupling.families import Families
from coupling_lab.coupling.pairs import Place
from coupling_lab.coupling.worst import Search
from coupling_lab.sampling import runs
from coupling_lab.sampling.effort import Effort
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.simulation.setup import Simulation
from coupling_lab.statistics import intervals

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(30, 2))
NOISELESS = cl.least_squares(X, X @ [1.0, -2.0])
STEP = 1 / NOISELESS.L
SHRINKING = RANDOM.uniform(0.05, 1, 400)


def says_why(result):
    return any(entry.kind == "rare runs" for entry in result.unmet)


@pytest.mark.parametrize("index", [0.3, 0.8])
def test_the_index_of_a_power_law_is_its_exponent(index):
    draws = np.random.default_rng(1).random((4096, 200)) ** -index
    found = intervals.tail_index(draws, np.ones((4096, 1)))
    assert abs(found.mean() - index) < 4 * index / np.sqrt(64 * 200)
    assert np.mean(intervals.is_heavy(found, 4096)) == pytest.approx(float(index > 0.5), abs=0.1)


@pytest.mark.parametrize("rest", [0.0, 1e-9])
def test_a_rare_event_of_one_size_is_no_heavy_tail(rest):
    draws = rest * np.random.default_rng(1).random(4096)
    draws[:12] = 1.0
    assert intervals.tail_index(draws, np.ones(4096)) == 0


def test_a_heavy_tail_opens_only_the_ends_that_it_can_reach():
    draws = np.random.default_rng(1).random(1024) ** -2.0
    _, lower, upper = intervals.Moments.of(draws, tail_index=2.0).limits(0.025)
    assert np.isfinite(lower) and upper == np.inf
    assert intervals.Moments.of(draws - 2, tail_index=2.0).limits(0.025)[1] == -np.inf


def test_the_limits_of_a_weighted_median_cover():
    """Draws from N(1, 1), weighted back to N(0, 1), whose median is 0."""
    draws = np.random.default_rng(1).normal(size=(400, 128))
    draws[:, ::2] += 1
    weights = 1 / (0.5 + 0.5 * np.exp(draws - 0.5))
    found = np.array(
        [intervals.median_limits(*each, 0.025) for each in zip(draws, weights, strict=True)]
    )
    truth.assert_covers((found[:, 1] <= 0) & (found[:, 2] >= 0))
    assert np.median(found[:, 2] - found[:, 1]) < 0.7


@pytest.fixture(scope="module")
def rates():
    how = {"epochs": [4, 6, 8], "orderings": ["replacement"], "rule": STEP, "confidence": 0.999}
    return cl.convergence(NOISELESS, rng=0, **how)


def test_without_noise_the_mean_has_no_upper_limit_but_the_median_has(rates):
    row = rates.table.iloc[-1]
    assert row.upper == np.inf and says_why(rates) and "rare runs" in repr(rates)
    orders = np.random.default_rng(1).integers(30, size=(4000, 8, 30))
    model = truth.linear("least_squares", NOISELESS.X, NOISELESS.y)
    median = np.median(model.objective(truth.sgd(model, STEP, orders)[0][:, -1]))
    assert row.median_lower < median < row.median_upper < 30 * row.median_lower
    assert matrices.Runs(X, NOISELESS.y, STEP, np.zeros(2), "replacement").loss(240) > 100 * median


def test_only_the_median_then_has_an_exponent(rates):
    with pytest.raises(cl.ResolutionError, match='of="median"'):
        rates.exponent("replacement")
    assert rates.exponents().empty
    assert rates.exponents(of="median")["exponent"].item() < -10


def test_the_figure_shows_the_median_and_no_mean(rates):
    ax = cl.plots.convergence(rates)
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    assert np.isin(rates.table["median"], drawn).all()
    assert not np.isin(rates.table["suboptimality"], drawn).any()
    assert "upper end is infinite at 3 of 3 points" in cl.plots.caption(ax)
    plt.close(ax.figure)


@pytest.mark.parametrize("radius", [None, 2.0])
def test_a_theorem_stands_in_for_the_missing_limit_but_confirms_nothing(radius):
    problem = cl.least_squares(SHRINKING[:, None], 0 * SHRINKING, radius=radius)
    how = {"position": 80, "x0": [1.0], "replicas": 128, "rng": 0}
    distance = cl.coupling_distance(problem, 1.0, component=3, **how)
    assert distance.upper == (distance.sharp_bound if radius else np.inf)
    assert distance.verdict == "inconclusive" and says_why(distance)
    bias = cl.iterate_bias(problem, 1.0, **how)
    assert bias.value_upper == (bias.value_bound if radius else np.inf)
    assert bias.value_verdict == "inconclusive" and says_why(bias)
    del how["position"]
    cells = cl.coupling_map(problem, 1.0, positions=[1, 80], components=[3, 4], **how)
    assert (cells.upper[1] == (cells.sharp_bound[1] if radius else np.inf)).all()
    assert (cells.upper[0] < cells.sharp_bound[0]).all() and says_why(cells)


def test_rtol_is_not_met_by_a_heavy_sample():
    problem = cl.least_squares(SHRINKING[:, None], 0 * SHRINKING)
    how = {"position": 80, "component": 3, "x0": [1.0], "replicas": 256, "max_replicas": 4096}
    result = cl.coupling_distance(problem, 1.0, rtol=5.0, rng=0, **how)
    assert (result.precision_met, result.replicas) == (False, 4096)


def test_a_loss_curve_keeps_its_light_points():
    problem = cl.least_squares(SHRINKING[:, None], 0 * SHRINKING)
    result = cl.loss_curve(problem, 1.0, at=[(0, 2), (0, 40)], x0=[1.0], rng=0)
    assert list(np.isinf(result.table["loss_upper"])) == [False, True] and says_why(result)


def test_a_long_row_that_can_come_again_and_again_leaves_no_limit():
    """Its mean square grows by 45% in each step, through chains that no run contains."""
    problem = rare_runs.two_rare_rows(2000).problem
    how = {"positions": [1000], "rng": 0}
    assert cl.drift(problem, 0.5, ordering="replacement", **how).table["upper"][0] == np.inf
    assert cl.drift(problem, 0.5, **how).table["upper"][0] < 60


def test_clean_data_keeps_its_limits():
    problem = cl.least_squares(np.ones((500, 1)), RANDOM.normal(size=500))
    how = {"epochs": [1], "orderings": ["reshuffle"], "rule": 0.5, "replicas": 32}
    assert all(np.isfinite(cl.convergence(problem, rng=s, **how).table.upper[0]) for s in range(60))


def test_the_cost_of_a_curve_beside_an_outlier_is_linear_in_the_epochs(monkeypatch):
    problem, advance, steps = rare_runs.make("one outlier", 500).problem, Simulation.advance, []

    def counted(self, state, taken, *others, **keywords):
        steps[-1] += len(state[0]) * len(taken.sizes)
        return advance(self, state, taken, *others, **keywords)

    monkeypatch.setattr(Simulation, "advance", counted)
    monkeypatch.setattr(runs, "tail_index", lambda *_: 0.0)  # second draws come at random
    for epochs in (4, 16):
        steps.append(0)
        at = [(epoch, i) for epoch in range(epochs) for i in (100, 400)]
        with cl.thread_limit(1):
            cl.loss_curve(problem, 0.5, epochs=epochs, at=at, rng=0)
    assert steps[1] < 6 * steps[0]  # it would be 16 times


def test_the_report_copes(tmp_path):
    report = cl.analyze(NOISELESS, tmp_path, step_sizes=[0.01, STEP], quick=True)
    assert any("rare runs" in note for note in report.notes)
    assert "inf" not in repr(report).replace("infinite", "").replace(str(tmp_path), "")


def test_a_result_gives_the_runs_that_it_really_drew(rates):
    assert rates.table["replicas"].max() == 32 * 128 and rates.settings["replicas"] == 128
    assert "4096 drawn)" in repr(rates)


@pytest.mark.parametrize("replicas, most, drawn", [(64, 200, 136), (64, 100, 64), (None, 40, 40)])
def test_max_replicas_holds_without_rtol_too(replicas, most, drawn):
    problem = cl.least_squares(SHRINKING[:, None], 0 * SHRINKING)
    how = {"position": 80, "component": 3, "x0": [1.0], "replicas": replicas, "rng": 0}
    assert cl.coupling_distance(problem, 1.0, max_replicas=most, **how).replicas == drawn


@pytest.mark.parametrize(
    "indices, rtol, sizes",
    [
        ([0.5], None, [100]),
        ([0.9, 0.4], None, [100, 400]),
        ([0.9, 0.5, 0.9], None, [100, 400, 3200]),
        ([0.5, 0.5], 1.0, [100, 100]),
        ([0.9, 0.5, 0.4], 1.0, [100, 400, 3200]),
    ],
)
def test_after_a_heavy_round_only_a_clearly_light_one_is_kept(indices, rtol, sizes):
    rounds = []

    def one_round(draw):
        rounds.append(draw)
        return SimpleNamespace(tail_index=indices[len(rounds) - 1], error_ratio=0.1)

    Effort(100, 10**6, 0, 10**5, rtol).draw_one(one_round)
    assert [draw.size for draw in rounds] == sizes and len({x.seed for x in rounds}) == len(sizes)
    assert rtol is None or sum(draw.share for draw in rounds[1:]) <= 1


def test_a_rival_of_the_worst_row_with_a_heavy_tail_keeps_no_limit_of_its_own():
    problem = cl.least_squares(SHRINKING[:100, None], np.zeros(100))
    place = Place.checked(problem, 1.0, 0, 80, x0=[1.0])
    trial = TrialRun(place.simulation, 80, 0)
    search = Search(Families(place, trial), 2, np.full(100, 7.0), Jumps.at(place, trial))
    assert search.worst_row(1024, 0.025, 0).rival_upper == 7.0


def test_a_running_mean_gives_the_squares_about_the_final_one():
    random, mean = np.random.default_rng(0), intervals.RunningMean()
    vectors, weights = 1e6 + random.normal(size=(20, 3)), random.random(20)
    parts = (slice(0, 1), slice(1, 9), slice(9, 20))
    squares = np.concatenate([mean.squared_deviations(vectors[k], weights[k]) for k in parts])
    exact = np.trace(np.cov(vectors.T, aweights=weights, bias=True))
    assert np.average(squares, weights=weights) == pytest.approx(exact, rel=1e-8)
