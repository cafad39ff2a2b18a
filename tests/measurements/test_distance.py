import numpy as np
import pytest
import truth
from distances import REFERENCE, both, measure_reference
from scipy import sparse, stats

import coupling_lab as cl

WHERE = {"position": 284, "component": 3}
both_orders = pytest.mark.parametrize("p", [1, 2])


@pytest.fixture(scope="module")
def example():
    return cl.example("breast-cancer")


def assert_covers(problem, step_size, exact, seeds=30, **options):
    """`exact` holds W_1 and W_2."""
    runs = [both(problem, step_size, rng=seed, **options) for seed in range(seeds)]
    for value, results in zip(exact, zip(*runs, strict=True), strict=True):
        truth.assert_covers([result.lower <= value <= result.upper for result in results])
    return runs


@pytest.mark.parametrize("case", REFERENCE)
def test_the_interval_holds_the_reference_values(case):
    runs = [measure_reference(case, replicas=512, rng=seed) for seed in range(16)]
    for exact, results in zip((case["W1"], case["W2"]), zip(*runs, strict=True), strict=True):
        truth.assert_covers([result.lower <= exact <= result.upper for result in results])
        assert np.median([result.estimate for result in results]) / exact == pytest.approx(
            1, abs=0.15
        )


def test_the_interval_is_narrow_on_the_reference_cases():
    ratios = [r.upper / r.lower for case in REFERENCE for r in measure_reference(case, rng=0)]
    assert np.median(ratios) <= 1.2
    assert max(ratios) <= 1.5


@pytest.mark.parametrize("batch_size", [1, 2])
def test_it_tells_a_position_from_its_neighbours(batch_size):
    X, y = truth.data("least_squares", 7, 2)
    model, options = truth.linear("least_squares", X, y), {"batch_size": batch_size}
    exact = {i: [truth.distance(model, 0.2, i, 0, p, **options) for p in (1, 2)] for i in (1, 2, 3)}
    where = {"position": 2, "component": 0, "replicas": 1024}
    runs = assert_covers(cl.least_squares(X, y), 0.2, exact[2], 12, **where, **options)
    assert all(exact[1][0] < w1.lower and w1.upper < exact[3][0] for w1, _ in runs)
    assert runs[0][0].bound == pytest.approx(2 * 0.2 * runs[0][0].G / batch_size)
    assert runs[0][0].sharp_bound == pytest.approx(runs[0][0].bound * 2 * batch_size / 7)


def test_transport_in_groups_holds_the_distance_between_subset_sums():
    # With constant gradients only the set of used components matters, and the sets can be listed.
    b = np.random.default_rng(0).normal(size=(14, 4))
    sets = np.array([k for k in range(2**14) if k.bit_count() == 11])[:, None] >> np.arange(14) & 1
    exact = [truth.transport(sets @ b, sets[sets[:, 0] == 0] @ b, p) for p in (1, 2)]
    problem = cl.quadratic(np.zeros((14, 4, 4)), b)
    runs = assert_covers(problem, 1.0, exact, 12, position=11, component=0, replicas=1024)
    assert all(result.upper_method == "transport" for run in runs for result in run)


@pytest.mark.parametrize("replicas", [32, 256])
def test_an_outlier_that_the_sample_misses_is_still_covered(replicas):
    b = np.random.default_rng(0).normal(size=(600, 1))
    b[7] = 3000
    exact = [truth.transport(b, b[1:], 1), cl.wasserstein(b, b[1:])]
    problem = cl.quadratic(np.zeros((600, 1, 1)), b)
    assert_covers(problem, 1.0, exact, position=1, component=0, replicas=replicas)


@both_orders
@pytest.mark.parametrize("position", [1, 150, 399])
def test_the_linear_instance_attains_the_sharp_bound(position, p):
    where = {"position": position, "component": 0, "p": p, "replicas": 256, "rng": 0}
    result = cl.coupling_distance(cl.example("linear", n=400), 0.1, **where)
    exact = 0.2 * (position / 400) ** (1 / p)
    assert result.sharp_bound == pytest.approx(exact)
    assert 0.99 * exact < result.lower <= exact <= result.upper < 1.000001 * exact
    assert (result.verdict, result.unmet, result.G_source) == ("holds", (), "proved")


def test_the_mean_shift_has_its_closed_form_in_high_dimension():
    centres = np.random.default_rng(0).normal(size=(200, 600))
    problem = cl.custom(lambda x, r: x - centres[r], n=200, d=600)
    result = cl.coupling_distance(problem, 0.01, position=20, component=5, replicas=512, rng=0)
    shift = (1 - 0.99**20) * np.linalg.norm(centres[5] - centres.mean(axis=0)) / 199
    assert result.lower_method == "mean shift"
    assert 0.97 * shift < result.lower <= shift
    assert [words.split(":")[0] for words in result.assumed] == [
        "convexity",
        "smoothness",
        "rare events",
    ]


def test_on_a_line_the_ends_nearly_meet(example):
    problem = cl.logistic(3 * example.X[:, :1], example.y)
    for result in both(problem, 0.1, **WHERE, replicas=65536, rng=0):
        assert 1 < result.upper / result.lower <= 1.03


@pytest.mark.parametrize(
    ("step_size", "position", "widest"),
    [(1e-3, 284, (1.35, 2.0)), (1e-3, 1, (1.25, 1.25)), (1.0, 284, (1.62, 4.2))],
)
def test_widths_on_the_example(example, step_size, position, widest):
    results = both(example, step_size, position=position, component=3, rng=0)
    for result, limit in zip(results, widest, strict=True):
        assert result.lower <= result.estimate <= result.upper <= limit * result.lower
        assert result.verdict == "holds"


@both_orders
def test_the_distance_is_proportional_to_small_steps(example, p):
    steps = np.array([1e-10, 1e-6, 1e-5, 1e-4])
    results = [
        cl.coupling_distance(example, step, **WHERE, p=p, replicas=1024, rng=seed)
        for seed, step in enumerate(steps)
    ]
    value, upper = np.transpose([(result.estimate, result.upper) for result in results])
    exponent = cl.fit_exponent(steps[1:], value[1:], 2 * value[1:] - upper[1:], upper[1:])
    assert 0.95 < exponent.lower < exponent.upper < 1.05
    value, margin = value / steps, (upper - value) / steps
    assert abs(value[0] - value[-1]) < 2 * np.hypot(margin[0], margin[-1])


def test_the_first_position_is_as_precise_as_the_middle(example):
    early, middle = (both(example, 1e-3, position=i, component=3, rng=1)[0] for i in (1, 284))
    assert early.upper / early.lower <= middle.upper / middle.lower
    assert max(result.sampling_error / result.estimate for result in (early, middle)) < 0.025


@pytest.mark.parametrize("where", [{**WHERE, "ordering": "replacement"}, {**WHERE, "position": 0}])
def test_the_distance_is_zero_where_nothing_depends_on_the_component(example, where):
    result = cl.coupling_distance(example, 0.1, epoch=1, **where)
    assert (result.lower, result.estimate, result.upper, result.verdict) == (0, 0, 0, "holds")


def test_identical_components_give_zero():
    problem = cl.least_squares(np.ones((50, 3)), np.ones(50))
    for result in both(problem, 0.01, position=20, component=3, replicas=1024, rng=0):
        assert (result.lower, result.upper) == (0, 0)


def test_the_concave_instance_breaks_the_bound():
    result = both(cl.example("concave"), 3 / 400, position=399, component=0, rng=0)[0]
    assert (result.verdict, result.G) == ("violated", pytest.approx(1.2))
    assert result.estimate / (3 / 400) == pytest.approx(6.3, abs=0.15)
    assert [words.split(":")[0] for words in result.unmet] == ["convexity"]


@pytest.mark.parametrize(
    ("step_size", "options", "words"),
    [
        (8.0, {}, "above 2/L"),
        (lambda epoch, position: 0.02 * (1 + position), {}, "above 2/L"),
        (0.1, {"G": 0.01}, "above G"),
    ],
)
def test_unmet_hypotheses_are_named(example, step_size, options, words):
    result = cl.coupling_distance(example, step_size, **WHERE, replicas=32, rng=0, **options)
    assert len(result.unmet) == 1
    assert words in result.unmet[0]
    assert words in str(result)


def test_g_is_labelled_and_never_clips_the_estimate():
    problem = cl.least_squares(*truth.data("least_squares", 9, 2))
    where = {"position": 4, "component": 0, "replicas": 256, "rng": 0}
    observed, given = (cl.coupling_distance(problem, 0.1, G=G, **where) for G in (None, 1e-6))
    assert (observed.G_source, given.G_source, given.verdict) == ("observed", "given", "violated")
    assert problem.gradient_distances(np.zeros(2)).max() <= observed.G
    assert given.upper == observed.upper


def test_a_schedule_is_bounded_by_the_first_step_of_the_epoch():
    X, y = truth.data("logistic", 4, 2)
    model, schedule = truth.linear("logistic", X, y), cl.decreasing(0.8, per="step")
    exact = [
        truth.distance(model, lambda k, i: 0.8 / (1 + 4 * k + i), 2, 1, p, epoch=1) for p in (1, 2)
    ]
    where = {"epoch": 1, "position": 2, "component": 1, "replicas": 256}
    result = assert_covers(cl.logistic(X, y), schedule, exact, 12, **where)[0][0]
    assert result.bound == pytest.approx(2 * 0.16 * result.G)


@pytest.mark.parametrize(
    ("ordering", "epoch"), [("cyclic", 0), ("buffer_shuffle(8)", 1), ("grab", 3)]
)
def test_orderings_that_the_coupling_does_not_cover_are_refused(example, ordering, epoch):
    with pytest.raises(ValueError, match=f"does not cover.*{ordering[:6]}"):
        cl.coupling_distance(example, 0.1, **WHERE, ordering=ordering, epoch=epoch)


@pytest.mark.parametrize(
    ("ordering", "epoch", "position", "batch_size"),
    [
        ("shuffle_once", 0, 2, 1),
        ("shuffle_once", 2, 0, 1),
        ("shuffle_once", 1, 1, 2),
        ("flip_flop", 1, 3, 1),
        ("flip_flop", 1, 2, 2),
        ("flip_flop", 2, 1, 2),
    ],
)
def test_other_orderings_get_their_own_law(ordering, epoch, position, batch_size):
    n = 4 if (ordering, epoch) == ("flip_flop", 2) else 5
    X, y = truth.data("least_squares", n, 2)
    orders, steps = truth.all_orders(n, epoch + 1, ordering), -(-n // batch_size)
    path = truth.sgd(truth.linear("least_squares", X, y), 0.4, orders, batch_size=batch_size)[0]
    x, coming = path[:, steps * epoch + position], orders[:, epoch, position * batch_size :]
    exact = [truth.transport(x, x[(coming[:, :batch_size] == 1).any(axis=1)], p) for p in (1, 2)]
    where = {"epoch": epoch, "position": position, "component": 1}
    where |= {"ordering": ordering, "batch_size": batch_size}
    problem = cl.least_squares(X, y)
    assert [cl.exact_distance(problem, 0.4, p=p, **where) for p in (1, 2)] == pytest.approx(exact)
    for w1, w2 in assert_covers(problem, 0.4, exact, 12, replicas=256, **where):
        assert w1.upper < 2 * exact[0] + 0.1 * w1.sharp_bound
        assert exact[1] <= w2.sharp_bound <= w2.bound


def test_sampling_to_a_precision_keeps_the_coverage():
    X, y = truth.data("logistic", 5, 2)
    exact = [truth.distance(truth.linear("logistic", X, y), 0.5, 2, 0, p) for p in (1, 2)]
    where = {"position": 2, "component": 0, "replicas": 64, "max_replicas": 8192}
    for run in assert_covers(cl.logistic(X, y), 0.5, exact, 12, rtol=0.1, **where):
        for result in run:
            assert result.precision_met
            assert result.sampling_error <= 0.1 * result.estimate
            assert 64 < result.replicas <= 8192


def test_a_spent_budget_is_reported(example):
    result = cl.coupling_distance(example, 0.1, **WHERE, rtol=1e-5, max_replicas=600, rng=0)
    assert (result.precision_met, result.replicas) == (False, 600)
    assert "budget" in str(result)


@pytest.mark.parametrize("position", [1, 284])
def test_a_seed_gives_the_same_bits_for_any_threads_and_with_shared_samples(example, position):
    where = {"position": position, "component": 3, "replicas": 1024}
    with cl.thread_limit(3):
        shared = both(example, 0.1, **where)
    with cl.thread_limit(1):
        for p, result in zip((1, 2), shared, strict=True):
            alone = cl.coupling_distance(example, 0.1, p=p, rng=result.seed, **where)
            assert alone.to_frame().equals(result.to_frame())


@pytest.mark.parametrize(("n", "position"), [(6, 3), (40, 1), (40, 20)])
def test_dense_sparse_and_custom_forms_agree(n, position):
    X, y = truth.data("logistic", n, 5, density=0.5)
    gradient = truth.linear("logistic", X, y, l2=0.1).gradient
    forms = [cl.logistic(X, y, l2=0.1), cl.logistic(sparse.csr_array(X), y, l2=0.1)]
    forms.append(cl.custom(gradient, n=n, d=5, L=forms[0].L, convex=True))
    where = {"position": position, "component": 1, "replicas": 1024, "rng": 0}
    ends = [[(r.lower, r.estimate, r.upper) for r in both(form, 0.3, **where)] for form in forms]
    np.testing.assert_allclose(ends[1:], [ends[0]] * 2, rtol=1e-9)


def test_a_higher_confidence_widens_the_interval_by_students_quantiles(example):
    low, high = (
        cl.coupling_distance(example, 0.1, **WHERE, p=1, replicas=64, confidence=level, rng=0)
        for level in (0.8, 0.99)
    )
    assert high.lower < low.lower < low.upper < high.upper
    growth = (high.upper - high.estimate) / (low.upper - low.estimate)
    assert growth == pytest.approx(stats.t.ppf(0.995, 15) / stats.t.ppf(0.9, 15), rel=0.3)


@pytest.mark.parametrize(
    ("step_size", "options", "cause"),
    [
        (0.0, {}, "step_size must be positive"),
        (np.nan, {}, "step_size must be positive"),
        (1e-300, {}, "too small for float64"),
        (1e-17, {"x0": np.ones(30)}, "too small for float64"),
        (0.1, {"position": 569}, "position is out of range"),
        (0.1, {"component": -1}, "component is out of range"),
        (0.1, {"epoch": -1}, "epoch"),
        (0.1, {"p": 3}, "p must"),
        (0.1, {"replicas": 31}, "replicas"),
        (0.1, {"confidence": 95}, "confidence"),
        (0.1, {"rtol": 0}, "rtol"),
        (0.1, {"ordering": "random"}, "ordering"),
        (0.1, {"x0": np.ones(3)}, "x0"),
    ],
)
def test_bad_arguments_are_named(example, step_size, options, cause):
    with pytest.raises(ValueError, match=cause):
        cl.coupling_distance(example, step_size, **{**WHERE, **options})


@pytest.mark.parametrize("ordering", ["reshuffle", "replacement"])
def test_a_diverging_run_gives_no_number(example, ordering):
    with pytest.raises(cl.DivergenceError, match="above 2/L"):
        cl.coupling_distance(
            cl.least_squares(example.X, example.y), 9.0, **WHERE, ordering=ordering
        )


def test_an_observable_that_never_changes_gives_no_scale(example):
    with pytest.raises(cl.ResolutionError, match="fewer than about 1 run in 278"):
        cl.coupling_distance(example, 1e-3, **WHERE, observe=lambda x: 1.0 * (x[:, 0] > 9), rng=0)


def test_twins_that_a_projection_always_joins_get_no_zero_width():
    # Every step ends on the boundary, but the rows differ, so a sample can't rule a move out.
    problem = cl.quadratic(np.zeros((50, 1, 1)), 1 + np.arange(50.0)[:, None], radius=1e-3)
    result = cl.coupling_distance(problem, 1.0, position=20, component=0, p=1, rng=0)
    assert result.lower == 0 < result.upper < 0.01 * result.bound


def test_one_p_may_stand_for_a_list(example):
    (result,) = cl.coupling_distances(example, 0.1, **WHERE, p=1, replicas=32)
    assert result.settings["p"] == 1
