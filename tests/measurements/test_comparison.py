"""`compare`, against exact recursions and on methods and metrics that are awkward."""

import math
from itertools import permutations

import numpy as np
import pytest
from calibrated import cells, short_intervals
from calibration_suite.comparisons import EPOCHS, exact_error, targets

import coupling_lab as cl
from coupling_lab import plots
from coupling_lab.measurements import comparison

Y = targets("clean", 100)
ONES = cl.least_squares(np.ones((100, 1)), Y)
TWO = ["reshuffle", "replacement"]


def compared(methods=TWO, problem=ONES, **options):
    how = {"epochs": EPOCHS, "metric": "suboptimality", "replicas": 128, "rng": 0}
    return cl.compare(problem, methods, **how | options)


def rows(*arguments, **options):
    return list(compared(*arguments, **options).table.itertuples())


def is_near(row, truth):
    """Within twice the margins of a 95% interval, which chance passes once in 10,000."""
    return 2 * row.lower - row.value <= truth <= 2 * row.upper - row.value


def descend(y, step_sizes):
    x = 0.0
    for target, step_size in zip(y, step_sizes, strict=True):
        x -= step_size * (x - target)
    return x


def test_the_exact_recursion_agrees_with_every_order():
    y, one_epoch = np.array([0.0, 1.0, 5.0]), []
    for order in permutations(y):
        one_epoch.append(descend([np.mean(order[:2]), order[2]], [0.3, 0.3]))
    ends = np.zeros(1)
    for _ in range(EPOCHS):
        ends = np.add.outer(0.7**2 * ends, one_epoch).ravel()
    assert exact_error(y, "reshuffle", 0.3, 2) == pytest.approx(np.mean((ends - 2) ** 2) / 2)


@pytest.mark.parametrize(
    "name",
    [
        "lognormal | two orderings, 32 replicas",
        "clean | two orderings, loss",
        "clean | equal methods, cyclic",
    ],
)
def test_limits_hold_and_the_tuning_loses_little(name):
    assert not short_intervals(f"compare | {name}")
    assert (cells(f"compare | {name}", 5)["upper_over_lower"].filter(like="least") < 1.1).all()


def test_it_answers_in_a_sentence_for_each_method():
    result = compared(["reshuffle", "replacement", "flip_flop"], replicas=512)
    assert list(result.table["verdict"]) == ["baseline", "worse", "better"]
    assert "replacement is worse than reshuffle. At its tuned step size, 0.00" in repr(result)
    assert set(result.tuning["method"]) == set(result.table["method"])
    assert result.table["ratio"][1] == result.table["value"][1] / result.table["value"][0]


def test_many_runs_do_not_rank_equal_methods_by_their_tuning():
    """At this start the error falls steeply, and runs differ by far less than the two grids do."""
    noisy = cl.least_squares(np.c_[np.ones(4), [0.1, -0.1] * 2], 1e-6 * np.arange(4))
    methods = {"one": {}, "other": {"schedule": lambda share: 0.77}}
    for ordering in ("reshuffle", "cyclic"):
        how = {"x0": [1, 1], "batch_size": 4, "ordering": ordering}
        one, other = rows(methods, noisy, **how)
        assert one.upper < other.lower or other.upper < one.lower
        assert other.verdict == "unclear" and other.ratio_lower < 1 < other.ratio_upper


def test_within_samples_more_only_while_it_is_unclear():
    methods = {"one": {}, "same": {}, "worse": "replacement"}
    one, same, worse = rows(methods, within=0.3, replicas=64)
    assert (same.verdict, worse.verdict) == ("as good", "worse")
    assert 1 / 1.3 <= same.ratio_lower < same.ratio_upper <= 1.3
    assert worse.replicas < same.replicas == one.replicas


def test_the_looks_share_the_chance_of_a_miss(monkeypatch):
    looks, real = [], comparison.final_error
    monkeypatch.setattr(comparison, "final_error", lambda *a: looks.append(a[-1]) or real(*a))
    compared({"one": {}, "same": {}}, step_size=0.01, within=1e-6, replicas=32)
    assert [look.replicas for look in looks[::2]] == [32, 128, 512, 2048]
    assert sum(1 - look.confidence for look in looks[::2]) == pytest.approx(0.05)
    assert len({look.seed for look in looks}) == 8


def test_a_difference_within_the_factor_is_as_good_even_if_it_is_sure():
    _, replaced = rows(metric="loss", within=0.01)
    assert replaced.verdict == "as good" and replaced.ratio_lower > 1


def test_a_loss_that_is_nearly_all_constant_is_tuned_and_printed_with_its_digits():
    result = compared(metric=lambda x: ONES.value(x) + 1e6)
    base, other = result.table.itertuples()
    assert exact_error(Y, "reshuffle", base.step_size) < 1.1 * exact_error(Y, "reshuffle", 0.0083)
    assert other.verdict == "worse" and "1.00000000" in result.sentences()[1]


def test_a_negative_metric_has_a_verdict_and_a_difference_but_no_ratio():
    base, other = rows(metric=lambda x: ONES.value(x) - 10)
    truth = np.diff([exact_error(Y, row.method, row.step_size) for row in (base, other)])[0]
    assert other.verdict == "worse" and math.isnan(other.ratio)
    assert truth == pytest.approx(
        other.difference, abs=other.difference_upper - other.difference_lower
    )


@pytest.mark.parametrize("constant", [0.0, 3.0, -3.0])
def test_a_constant_metric_ranks_nothing(constant):
    how = {"metric": lambda x: np.full(len(x), constant), "replicas": 32}
    assert rows(**how)[1].verdict == "unclear"
    assert rows(**how, within=0.1)[1].verdict == "as good"


@pytest.mark.parametrize("metric", ["loss", "suboptimality", "squared_gradient"])
def test_errors_of_rounding_are_not_ranked(metric):
    a = np.linspace(0.9, 1.1, 100)
    noiseless = cl.least_squares(a[:, None], a * math.pi)
    for row in rows(["reshuffle", "cyclic"], noiseless, metric=metric, replicas=32):
        assert row.value == 0 and row.verdict in ("baseline", "unclear")


def test_a_plateau_is_crossed():
    """An error rate does not change until the steps are large enough to pass the threshold."""
    slow = {"schedule": lambda share: 2**-12}
    (row,) = rows([slow], metric=lambda x: x[:, 0] < 0.5, replicas=32)
    assert row.value == 0


@pytest.mark.parametrize("direction", ["down", "up"])
def test_a_best_step_off_the_range_is_said_and_the_method_is_not_called_worse(direction):
    if direction == "down":
        problem, how = ONES, {"x0": [1.0], "ordering": "replacement"}
    else:  # the further x goes, the better
        problem = cl.quadratic(np.zeros((4, 1, 1)), np.ones((4, 1)))
        how = {"metric": lambda x: 1 / (1 + np.abs(x[:, 0]))}
    result = compared({"one": {}, "other": {"batch_size": 2}}, problem, replicas=32, **how)
    assert result.table["verdict"][1] == "unclear"
    assert [entry.kind for entry in result.unmet] == ["best step"] * 2


def test_a_method_that_diverges_loses_and_ends_nothing():
    result = compared({"tuned": {}, "fixed": {"step_size": 3.0}})
    assert result.table["verdict"][1] == "worse" and result.table["value"][1] == math.inf
    assert result.sentences()[1].endswith("At the given step size, 3, it diverges.")
    assert rows({"fixed": {"step_size": 3.0}, "tuned": {}})[1].verdict == "better"
    never = compared(metric=lambda x: np.where(x[:, 0] == 0, 1.0, np.nan), replicas=32)
    assert never.table["verdict"][1] == "unclear" and "every step size" in repr(never)
    assert "diverges" in plots.caption(plots.comparison(never, plots.panels()[1][0]))


def test_a_step_that_first_diverges_in_the_final_runs_gives_way(monkeypatch):
    real = comparison.final_error

    def fragile(simulation, *rest):
        if simulation.schedule.largest > 0.0075:
            raise cl.DivergenceError("a rare run")
        return real(simulation, *rest)

    monkeypatch.setattr(comparison, "final_error", fragile)
    (row,) = rows(["reshuffle"])
    assert 0.006 < row.step_size <= 0.0075 and is_near(
        row, exact_error(Y, "reshuffle", row.step_size)
    )


def test_without_an_upper_limit_a_method_is_not_called_better():
    def rare(x):
        return np.abs(x[:, 0] - 1) ** -2.0

    result = compared({"far": {"step_size": 1e-3}, "near": {"step_size": 0.01}}, metric=rare)
    assert result.table["upper"][1] == result.table["ratio_upper"][1] == math.inf
    assert [entry.kind for entry in result.unmet] == ["rare runs"] and "for near" in repr(result)


@pytest.mark.parametrize(
    ("schedule", "factor"),
    [
        ("linear", lambda share: 1 - share),
        ("cosine", lambda share: (1 + np.cos(np.pi * share)) / 2),
        (lambda share: min(4 * share, 1), lambda share: np.minimum(4 * share, 1)),
    ],
)
def test_a_schedule_multiplies_the_step(schedule, factor):
    (row,) = rows(["cyclic"], schedule=schedule, step_size=0.01)
    end = descend(np.tile(Y, EPOCHS), 0.01 * factor(np.arange(600) / 600))
    assert row.value == pytest.approx((end - 1) ** 2 / 2, rel=1e-6)


def test_each_method_has_its_own_batches_and_length_of_an_epoch():
    half = cl.from_sampler(lambda seed: range(50))
    methods = {"single": {"batch_size": 1}, "shared": {}, "half": {"ordering": half}}
    single, shared, halved = rows(methods, batch_size=7, replicas=32, metric="loss")
    assert is_near(single, exact_error(Y, "reshuffle", single.step_size) + 0.5)
    assert is_near(shared, exact_error(Y, "reshuffle", shared.step_size, 7) + 0.5)
    means = [Y[start : min(start + 7, 50)].mean() for start in range(0, 50, 7)] * EPOCHS
    assert halved.value == pytest.approx(ONES.value([descend(means, [halved.step_size] * 48)]))


def test_what_a_sampler_does_wrong_is_passed_on():
    def favouring(rng, epoch, n):
        return rng.integers(n // 2, size=n)

    methods = {"fixed": lambda rng, epoch, n: np.arange(n), "favouring": favouring}
    result = compared(methods, step_size=0.01, replicas=32)
    assert [entry.kind for entry in result.unmet] == ["same orders", "objective"]
    assert result.table["unmet"][1].startswith("objective: favouring uses some rows")


def test_a_random_start_makes_the_stored_order_random():
    (row,) = rows(["cyclic"], x0=lambda rng: rng.normal(size=1))
    end = descend(np.tile(Y, EPOCHS), [row.step_size] * 600)
    assert row.replicas >= 128 and is_near(row, ((end - 1) ** 2 + (1 - row.step_size) ** 1200) / 2)


def test_another_problem_is_a_held_out_loss():
    held_out = cl.least_squares(np.ones((2, 1)), [0.4, 0.6])
    (row,) = rows(["cyclic"], metric=held_out)  # it is best to stop half-way
    assert row.value == pytest.approx(0.005, rel=1e-3) and row.replicas == 2


def test_a_network_needs_no_minimum():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    X = np.linspace(-1, 1, 16)[:, None]
    problem = cl.from_torch(model, torch.nn.functional.mse_loss, X, X)
    methods = {"tuned": {}, "timid": {"step_size": 1e-4}}
    how = {"metric": "loss", "epochs": 2, "batch_size": 4, "replicas": 32}
    assert rows(methods, problem, optimizer=cl.adam(), **how)[1].verdict == "worse"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"methods": {"mine": {"batchsize": 4}}}, "'batch_size'.*not 'batchsize'(.|\n)*'mine'"),
        ({"methods": ["reshufle"]}, "methods must be one of"),
        ({"methods": "reshuffle"}, "methods must be a list"),
        ({"methods": []}, "at least one"),
        ({"methods": ["cyclic", "cyclic"]}, "two called cyclic"),
        ({"metric": "accuracy"}, "metric must be one of"),
        ({"metric": cl.example()}, "metric has 30 parameters"),
        ({"metric": lambda x: float(np.sum(x**2))}, r"shaped \(runs, d\).*the shape \(\)"),
        ({"metric": lambda x: x[0] ** 2}, r"shaped \(runs, d\).*the shape \(1,\)"),
        ({"metric": lambda x: np.ones((3, 1)) @ x}, r"shaped \(runs, d\).*It raised"),
        ({"metric": lambda x: x[:, 0] * np.nan}, "nan at the start"),
        ({"schedule": "cos"}, "schedule must be one of"),
        ({"schedule": lambda share: 0.5 - share}, "never negative"),
        ({"schedule": lambda epoch, position: 1}, r"\(share\)"),
        ({"schedule": "linear", "step_size": cl.decreasing(0.1)}, "step_size must be a number"),
        ({"within": 0}, "within must be positive"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        compared(**options)


def test_it_repeats_saves_and_sweeps(tmp_path):
    methods = {"plain": {}, "momentum": {"optimizer": cl.sgd(momentum=0.5)}}
    how = {"methods": methods, "replicas": 32, "store": tmp_path / "store", "rng": 0}
    table = cl.sweep(cl.compare, ONES, grid={"epochs": [1, 2]}, **how)
    assert list(table["method"]) == [*methods] * 2
    result = cl.compare(ONES, methods, epochs=2, replicas=32, rng=int(table["seed"][3]))
    assert result.table["value"][1] == table["value"][3]
    result.save(tmp_path / "result")
    loaded = cl.load(tmp_path / "result")
    assert repr(loaded) == repr(result) and loaded.tuning.equals(result.tuning)


def test_the_plot_marks_each_best_step_and_keeps_names_as_text():
    result = compared({"sgd": {}, "_$5 or $6": "replacement"}, metric="loss")
    ax = plots.comparison(result, plots.panels()[1][0])
    stars = [line.get_xydata()[0] for line in ax.lines if line.get_marker() == "*"]
    np.testing.assert_array_equal(stars, result.table[["step_size", "value"]])
    assert ax.get_legend_handles_labels()[1] == ["sgd", r" _\$5 or \$6"]
    low, high = ax.get_ylim()  # the difference shows, although it is tiny beside the loss
    assert low < result.table["value"].min() and high - low < 50 * result.table["difference"][1]


def test_a_metric_for_which_higher_is_better_is_pointed_out():
    def kinds(metric):
        return [entry.kind for entry in compared(["cyclic"], metric=metric).unmet]

    assert "metric" in kinds(lambda x: np.exp(-ONES.value(x))) and not kinds(ONES.value)
