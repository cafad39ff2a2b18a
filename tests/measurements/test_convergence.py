"""Suboptimality against enumeration, the predicted exponents and published values."""

import numpy as np
import pytest
import truth
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from truth import ORDERINGS

import coupling_lab as cl

X, Y = truth.data("least_squares", 3, 2)
SMALL = cl.least_squares(X, Y, l2=0.2, radius=2.0)
MODEL = truth.linear("least_squares", X, Y, 0.2, 2.0)
FIXED_STEP = {"epochs": [3], "rule": lambda n, K: 0.4, "x0": [0.5, 0.5]}


def exact_gap(ordering, output, batch_size=1):
    path, _ = truth.sgd(MODEL, 0.4, truth.all_orders(3, 3, ordering), [0.5, 0.5], batch_size)
    steps = -(-3 // batch_size)
    kept = {
        "last": path[:, -1:],
        "average": path[:, :-1],
        "tail_average": path[:, steps:-1],
        "tail_epoch_starts": path[:, steps:-1:steps],
    }[output]
    optimum = np.linalg.solve(X.T @ X / 3 + 0.2 * np.eye(2), X.T @ Y / 3)
    return MODEL.objective(kept.mean(axis=1)).mean() - MODEL.objective(optimum)[0]


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("output", ["last", "average", "tail_average", "tail_epoch_starts"])
def test_every_ordering_and_output_matches_enumeration(output, batch_size):
    options = {"orderings": ORDERINGS, "output": output, "batch_size": batch_size}
    result = cl.convergence(
        SMALL, replicas=20_000, confidence=0.9999, rng=0, **options, **FIXED_STEP
    )
    for row in result.table.itertuples():
        exact = exact_gap(row.ordering, output, batch_size)
        assert row.lower - 1e-14 <= exact <= row.upper + 1e-14
        assert row.upper < 1.15 * row.lower


def test_intervals_with_the_fewest_replicas():
    exact = [exact_gap(ordering, "last") for ordering in ("reshuffle", "replacement")]
    tables = [cl.convergence(SMALL, replicas=32, rng=s, **FIXED_STEP).table for s in range(150)]
    for hits in np.transpose([(t["lower"] <= exact) & (exact <= t["upper"]) for t in tables]):
        truth.assert_covers(hits)


def test_the_step_rules_and_the_mark_at_kappa_squared():
    K = np.array([1, 400])
    logarithmic = 4 * 0.7 * np.log(3 * K) / (SMALL.mu * 3 * K)
    formulas = {
        "convex": np.minimum(2 / SMALL.L, 4 / (SMALL.G * np.sqrt(3 * K))),
        "few_epochs": np.minimum(2 / SMALL.L, logarithmic),
        "many_epochs": logarithmic,
    }
    for rule, step_sizes in formulas.items():
        table = cl.convergence(SMALL, epochs=K, rule=rule, l=0.7, orderings="reshuffle").table
        assert_allclose(table["step_size"], step_sizes)
        assert list(table["past_kappa_squared"]) == list((SMALL.L / SMALL.mu) ** 2 <= K)
        assert (set(table["verdict"]) == {"no bound"}) == (rule != "convex")


def test_exponents_on_the_example():
    result = cl.convergence(cl.example("breast-cancer"), replicas=64, rng=0)
    assert result.exponent("reshuffle").value <= -1.7
    assert -1.2 <= result.exponent("replacement").value <= -0.7


def test_the_piecewise_quadratic_attains_one_over_n_K_squared():
    problems = [cl.example("piecewise-quadratic", n=n) for n in (50, 100, 200)]
    options = {"epochs": [64, 128, 256, 512], "orderings": "reshuffle", "l": 1.0}
    result = cl.convergence(problems, rng=0, **options)
    assert result.exponent(log_power=2).value == pytest.approx(-2, abs=0.3)
    assert result.exponent(against="n", log_power=2).value == pytest.approx(-1, abs=0.3)


def test_exponent_intervals_hold_the_slope_of_the_exact_means():
    n, K = 4, np.array([4, 8, 16, 32])
    problem = cl.quadratic(np.ones((n, 1, 1)), [[1.0], [-1.0], [1.0], [-1.0]])
    step = 2 * np.log(n * K) / (n * K)
    exact = step / (2 - step) * (1 - (1 - step) ** (2 * n * K)) / 2
    slope = np.polyfit(np.log(K), np.log(exact), 1)[0]
    options = {"epochs": K, "orderings": "replacement", "replicas": 32}
    fits = [cl.convergence(problem, rng=s, **options).exponent("replacement") for s in range(100)]
    truth.assert_covers([fit.lower <= slope <= fit.upper for fit in fits])


def test_the_convex_bound_holds_with_its_constant():
    problem = cl.example("breast-cancer")
    result = cl.convergence(problem, epochs=[1, 16], rule="convex", orderings="reshuffle", rng=0)
    total = 569 * np.array([1, 16])
    assert_allclose(result.table["bound"], 0.26 * 400 / (4 * total) + 3 * 1.1 * 20 / np.sqrt(total))
    assert set(result.table["verdict"]) == {"holds"}
    assert result.unmet == ()


def test_a_diameter_that_is_too_small_is_named():
    result = cl.convergence(cl.example(), epochs=[1], rule="convex", D=0.01, replicas=32, rng=0)
    assert result.table["verdict"][0] == "violated"
    assert "diameter" in result.unmet[0]


@pytest.mark.parametrize(
    "name, published",
    [
        ("a", [2.47e-5, 1.94e-6, 3.29e-5, 8.34e-7, 3.21e-5, 4.86e-7]),
        ("b", [2.74e-5, 1.40e-6, 2.28e-5, 4.01e-7, 3.32e-5, 2.08e-7]),
    ],
)
def test_safran_and_shamir(name, published):
    table = cl.convergence(
        cl.example(f"safran-shamir-{name}"),
        epochs=[40, 1000],
        orderings=["replacement", "shuffle_once", "reshuffle"],
        rule=lambda n, K: np.log(n * K) / (n * K),
        x0=[-1 / 2, -1 / 400],
        rng=0,
    ).table
    assert np.abs(np.log(table["suboptimality"] / published)).max() < np.log(1.7)


def test_on_the_boundary_there_is_no_acceleration():
    problem = cl.least_squares(*truth.data("least_squares", 30, 3), l2=0.5, radius=0.05)
    result = cl.convergence(problem, epochs=[64, 256, 1024], orderings="reshuffle", rng=0)
    assert result.exponent(log_power=1).value == pytest.approx(-1, abs=0.25)
    assert any("interior optimum" in words for words in result.unmet)


@pytest.mark.parametrize("radius", [None, 0.7])
def test_rounding_is_not_reported_as_a_gap(radius):
    problem = cl.quadratic(np.tile(np.eye(3), (5, 1, 1)), [[1.1, 2.3, 0.3]] * 5, radius=radius)
    options = {"epochs": [50, 100], "rule": lambda n, K: 0.3, "output": "tail_average"}
    result = cl.convergence(problem, **options)
    assert not result.table["suboptimality"].any()
    with pytest.raises(cl.ResolutionError):
        result.exponent()


def test_a_wrong_given_minimiser_is_refused():
    wrong = cl.custom(MODEL.gradient, n=3, d=2, mu=0.2, minimizer=SMALL.minimizer() + 0.1)
    with pytest.raises(cl.NoMinimizerError, match="not the minimiser"):
        cl.convergence(wrong, epochs=[200], replicas=32, rng=0)


@pytest.mark.parametrize(
    "rule, formula",
    [
        (0.4, lambda k, i: 0.4),
        (cl.decreasing(0.4), lambda k, i: 0.4 / (1 + k)),
        ([0.4, 0.1, 0.3, 9.0], lambda k, i: [0.4, 0.1, 0.3][k]),
        (lambda n, K: lambda k, i: 1 / (K + k + i), lambda k, i: 1 / (3 + k + i)),
    ],
)
def test_a_step_or_a_schedule_as_the_rule_and_the_gradient_as_the_error(rule, formula):
    ends = truth.sgd(MODEL, formula, truth.all_orders(3, 3))[0][:, -1]
    exact = (MODEL.full_gradient(ends) ** 2).sum(axis=1).mean()
    options = {"quantity": "squared_gradient", "replicas": 2048, "confidence": 0.9999, "rng": 0}
    row = cl.convergence(SMALL, epochs=3, rule=rule, orderings="reshuffle", **options).table.iloc[0]
    assert 0.8 * exact < row["lower"] <= exact <= row["upper"]


def test_the_gradient_needs_no_minimiser():
    separable = cl.logistic(X, np.sign(X[:, 0]))
    result = cl.convergence(separable, epochs=[8, 64], rule=1.0, quantity="squared_gradient", rng=0)
    assert result.exponent().upper < 0


def test_the_default_rule_is_stable_on_badly_conditioned_least_squares():
    rows, targets = truth.data("least_squares", 200, 3)
    problem = cl.least_squares(rows * [30, 1, 0.1], targets)
    result = cl.convergence(problem, epochs=[8, 16], replicas=32, rng=0)
    assert result.settings["rule"] == "few_epochs"
    assert (result.table["step_size"] <= problem.step_limit).all()


@pytest.mark.parametrize(
    ("n", "drop_last", "cause"), [(256, False, None), (257, False, "short"), (257, True, "dropped")]
)
def test_an_unequal_batch_voids_the_fast_rate(n, drop_last, cause):
    problem = cl.least_squares(*truth.data("least_squares", n, 2), l2=1.0)
    options = {"batch_size": 32, "drop_last": drop_last, "orderings": "reshuffle", "replicas": 32}
    result = cl.convergence(problem, epochs=[64], rule="many_epochs", rng=0, **options)
    assert result.unmet == ((f"equal batches: the last batch is {cause}",) if cause else ())
    assert np.isnan(result.guaranteed_exponent) if cause else result.guaranteed_exponent == -2
    assert result.table["steps"][0] == 64 * (9 if cause == "short" else 8)


def test_a_step_size_means_what_it_means_elsewhere():
    """Called with (n, K), this schedule would leave an error of 0.138."""
    how = {"epochs": [8, 16], "orderings": "reshuffle", "replicas": 512, "rng": 0}
    schedules = (
        lambda epoch, position: 0.5 / (1 + epoch),
        cl.decreasing(0.5),
        0.5 / np.arange(1, 17),
    )
    first, *others = (cl.convergence(cl.example(), step_size=x, **how).table for x in schedules)
    assert 5e-6 < first["lower"][1] < 6.8e-6 < first["upper"][1] < 9e-6
    assert all(table["suboptimality"].equals(first["suboptimality"]) for table in others)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"rule": lambda epoch, position: 0.5 / (1 + epoch)}, "step_size=lambda epoch, position"),
        ({"rule": lambda k, i: 0.1 * k}, "look like a schedule's"),
        ({"rule": lambda a, b: 0.5 / (1 + a)}, "look like a schedule's"),
        ({"rule": lambda n, K: np.linspace(0.5, 0.1, n * K)}, "needs shape"),
        ({"rule": np.linspace(0.5, 0.1, 12)}, "rule as a table needs shape"),
        ({"step_size": lambda n, K: 1 / (1 + n * K)}, "convergence as rule="),
        ({"step_size": lambda step, epoch: 1 / (1 + epoch)}, r"called with \(epoch, position\)"),
        ({"step_size": [0.1] * 5}, "step_size as a table needs shape"),
        ({"step_size": 0.1, "rule": "convex"}, "only one"),
    ],
)
def test_a_step_size_that_could_be_read_as_another_is_refused(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        cl.convergence(SMALL, epochs=[2, 4], **arguments)


@pytest.mark.parametrize(
    "rule", [lambda a, b: 1 / (a * b), lambda n, k: 1 / (1 + k), lambda *_: 0.1]
)
def test_a_rule_may_have_other_names(rule):
    table = cl.convergence(SMALL, epochs=4, rule=rule, replicas=32).table
    assert (table["step_size"] == rule(3, 4)).all()


@pytest.mark.parametrize("name", ["rule", "step_size"])
@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        (0.5, "0.5"),
        (cl.decreasing(0.5), "decreasing(0.5,"),
        ([0.1, 0.3, 0.5], "[0.1, 0.3, 0.5] by"),
    ],
)
def test_the_schedule_is_recorded_printed_and_captioned(name, schedule, words, tmp_path):
    how = {"epochs": [1, 2, 3], "replicas": 32, name: schedule}
    cl.convergence(SMALL, **how).save(tmp_path / "result")
    result, swept = cl.load(tmp_path / "result"), cl.sweep(cl.convergence, SMALL, grid={}, **how)
    assert f"step_size={words}" in repr(result)
    for source in result, swept[swept["epochs"] == 3]:
        caption = cl.plots.caption(cl.plots.convergence(source, Figure().gca()))
        assert words in caption and ("α = 0.5" in caption) == (schedule == 0.5)


@pytest.mark.parametrize(
    ("measure", "plot", "options"),
    [
        (cl.coupling_distance, cl.plots.distance, {"position": 2, "component": 0}),
        (cl.iterate_bias, cl.plots.bias, {"position": 2}),
        (cl.drift, cl.plots.drift, {}),
        (cl.coupling_map, cl.plots.coupling_map, {}),
        (cl.variance_reduction, cl.plots.epoch_error, {}),
        (cl.loss_curve, cl.plots.loss_curve, {}),
    ],
)
def test_every_result_shows_its_schedule(measure, plot, options):
    result = measure(SMALL, lambda epoch, position: 0.1 * (1 + position), replicas=64, **options)
    for text in repr(result), cl.plots.caption(plot(result, Figure().gca())):
        assert "[0.1, 0.2, 0.3] by step" in text
