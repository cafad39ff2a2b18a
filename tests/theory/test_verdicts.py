"""G, the hypotheses and the verdicts on awkward problems."""

import numpy as np
import pytest
import truth
from scipy import sparse

import coupling_lab as cl

FEW = {"replicas": 64, "rng": 0}


def ones(y):
    return cl.least_squares(np.ones((len(y), 1)), y)


def test_an_observed_G_counts_rows_that_no_run_used():
    y = np.random.default_rng(0).normal(size=50_000)
    y[7] = 1e4
    result = cl.coupling_distance(ones(y), 0.1, position=1, component=0, **FEW)
    assert 1e4 <= result.G < 1.001e4
    assert result.sharp_bound >= cl.wasserstein(0.1 * y, 0.1 * y[1:])


def test_an_observed_G_counts_points_visited_after_a_flat_start():
    X, y = np.ones((5000, 1)), np.ones(5000)
    X[0], y[0] = 10.0, 0.0
    result = cl.drift(cl.least_squares(X, y), 0.01, positions=[3], x0=[0], **FEW)
    assert pytest.approx(100 * (1 - 0.99**3)) == result.G


def test_an_unstable_run_never_holds():
    y = np.random.default_rng(0).normal(size=12)
    own = cl.custom(lambda x, r: x - y[r, None], n=12, d=1)
    for problem, words in ((ones(y), "step size"), (own, "stability")):
        results = [
            cl.coupling_distance(problem, 3.0, position=8, component=0, **FEW),
            cl.coupling_map(problem, 3.0, **FEW),
            cl.drift(problem, 3.0, **FEW),
            cl.iterate_bias(problem, 3.0, position=8, **FEW),
            cl.variance_reduction(problem, 3.0, **FEW),
        ]
        for result in results:
            assert result.unmet[0].startswith(words)
            assert "holds" not in str(result)
    assert cl.coupling_distance(own, 1.9, position=8, component=0, **FEW).verdict == "holds"


def test_a_warm_up_is_bounded_by_its_largest_step():
    problem, steps = cl.example("linear", n=40), np.linspace(0.001, 0.1, 40)[None]
    result = cl.coupling_distance(problem, steps, position=39, component=0, p=1, **FEW)
    assert (result.verdict, result.unmet, result.bound) == ("holds", (), pytest.approx(0.2))
    assert cl.coupling_map(problem, steps, **FEW).verdict == "holds"
    assert set(cl.drift(problem, steps, x0=[0], **FEW).table["step_size"]) == {0.1}


def test_a_stationary_start_is_named():
    y = np.arange(6.0)
    network = cl.custom(lambda w, r: (w.prod(axis=1) - y[r])[:, None] * w[:, ::-1], n=6, d=2)
    result = cl.coupling_distance(network, 0.1, position=3, component=0, **FEW)
    assert (result.upper, result.verdict) == (0, "inconclusive")
    assert "stationary for every component" in result.unmet[0]


def test_G_can_be_observed_where_it_is_proved():
    where = {"position": 284, "component": 3, **FEW}
    result = cl.coupling_distance(cl.example(), 1e-6, G="observed", **where)
    assert (result.G, result.G_source) == (pytest.approx(0.5, rel=1e-3), "observed")
    with pytest.raises(ValueError, match="G must"):
        cl.coupling_distance(cl.example(), 1e-6, G="proved", **where)


def test_rare_events_are_assumed_away_only_without_a_G():
    y = np.arange(6.0)
    for G in (None, 9.0):
        problem = cl.custom(lambda x, r: x - y[r, None], n=6, d=1, G=G, mu=1.0)
        for measure in (cl.drift, cl.settled_offset, cl.shuffling_variance):
            assumed = measure(problem, 0.1, **FEW).assumed
            assert any(words.startswith("rare events") for words in assumed) == (G is None)


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_start_on_kinks_is_refused(loss, form):
    X, y = truth.data(loss, 60, 4)
    problem = getattr(cl, loss)(form(X), y, l2=0.01)
    for measure in (cl.variance_reduction, cl.drift, cl.shuffling_variance):
        with pytest.raises(ValueError, match="kink"):
            measure(problem, 1e-4, **FEW)
    assert cl.drift(problem, 1e-4, x0=np.zeros(4), **FEW).table["drift"].all()


def test_numpy_integers_and_fractions_of_the_epoch():
    problem = cl.example(n=40)
    options = {"component": 0, **FEW}
    expected = cl.coupling_distance(problem, 0.1, position=5, batch_size=4, **options)
    found = cl.coupling_distance(problem, 0.1, position=0.5, batch_size=np.uint32(4), **options)
    assert found.to_frame().equals(expected.to_frame())
    for measure in (
        cl.drift,
        cl.settled_offset,
        cl.shuffling_variance,
        cl.variance_reduction,
        cl.loss_curve,
    ):
        assert measure(problem, 1.0, batch_size=np.uint32(4), **FEW).settings["batch_size"] == 4
    assert cl.convergence(problem, epochs=2, batch_size=np.uint32(4), **FEW).table["steps"][0] == 20
    with pytest.raises(ValueError, match="fraction"):
        cl.coupling_distance(problem, 0.1, position=1.0, **options)


@pytest.mark.parametrize("ordering", ["cyclic", cl.buffer_shuffle(8), cl.grab()])
def test_there_is_no_verdict_on_a_bound_for_another_ordering(ordering):
    for measure in (cl.drift, cl.variance_reduction):
        result = measure(cl.example(), 0.01, ordering=ordering, **FEW)
        assert set(result.table["verdict"]) == {"no bound"}
        assert result.table["bound"].isna().all() and result.unmet[0].startswith("ordering")


def test_with_replacement_only_the_drift_has_its_bound():
    how = {"ordering": "replacement", **FEW}
    assert set(cl.drift(cl.example(), 0.01, **how).table["verdict"]) == {"holds"}
    assert set(cl.variance_reduction(cl.example(), 0.01, **how).table["verdict"]) == {"no bound"}


@pytest.mark.parametrize("optimizer", [cl.sgd(), cl.sgd(0.9), cl.adam()])
def test_that_twins_stay_close_is_assumed_of_momentum_and_adam(optimizer):
    how = {"optimizer": optimizer, **FEW}
    for result in (
        cl.coupling_distance(cl.example(), 0.01, position=5, component=0, **how),
        cl.iterate_bias(cl.example(), 0.01, position=5, **how),
        cl.coupling_map(cl.example(), 0.01, positions=[5], components=[0], **how),
    ):
        assert any("no jumps" in words for words in result.assumed) == (optimizer != cl.sgd())


@pytest.mark.parametrize("batch_size, factor", [(1, 1 + 2 * 2), (3, 1 / 3 + 2 * 2 / 2)])
def test_each_earlier_epoch_of_a_reused_order_adds_two_swaps_to_the_bound(batch_size, factor):
    """Of 8 rows in batches of 3, the last batch has 2, and a swap there counts most."""
    where = {"epoch": 2, "position": 1, "component": 0, "batch_size": batch_size, "replicas": 32}
    result = cl.coupling_distance(cl.example("linear"), 0.1, ordering="shuffle_once", **where)
    assert result.bound == pytest.approx(2 * 0.1 * result.G * factor)
