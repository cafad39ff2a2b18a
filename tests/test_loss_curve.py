"""The losses along a run, against enumeration and the closed form of the bias."""

import numpy as np
import pytest
import truth

import coupling_lab as cl

X, Y = truth.data("least_squares", 3, 2)
SMALL, MODEL = cl.least_squares(X, Y, l2=0.1), truth.linear("least_squares", X, Y, 0.1)


def holds(table, name, exact):
    return ((table[f"{name}_lower"] <= exact) & (exact <= table[f"{name}_upper"])).to_numpy()


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("ordering", truth.ORDERINGS)
def test_all_three_curves_match_enumeration(ordering, batch_size):
    steps, orders = -(-3 // batch_size), truth.all_orders(3, 3, ordering)
    path, _ = truth.sgd(MODEL, 0.3, orders, [1.0, 0.5], batch_size, rule=truth.heavy_ball(0.5))
    loss, following = [], []
    for time in range(2 * steps + 1):
        first = time % steps * batch_size
        batch = orders[:, time // steps, first : first + batch_size]
        loss.append(MODEL.objective(path[:, time]).mean())
        following.append(np.mean([MODEL.value(path[:, time], rows) for rows in batch.T]))
    at = [*(divmod(time, steps) for time in range(2 * steps)), (1, steps)]
    options = {"ordering": ordering, "batch_size": batch_size, "optimizer": cl.sgd(0.5)}
    effort = {"replicas": 8192, "confidence": 0.9999, "rng": 0}
    table = cl.loss_curve(SMALL, 0.3, epochs=2, at=at, x0=[1, 0.5], **options, **effort).to_frame()
    exact = {"loss": loss, "next_loss": following, "bias": np.subtract(following, loss)}
    for name, values in exact.items():
        assert (
            np.abs(table[name] - values) <= table[f"{name}_upper"] - table[f"{name}_lower"] + 1e-12
        ).all()
        assert (table[f"{name}_upper"] - table[f"{name}_lower"] < 0.15 * np.max(loss)).all()
    np.testing.assert_allclose(table["next_loss"] - table["loss"], table["bias"], atol=1e-12)


@pytest.mark.parametrize("step_size", [1e-7, 0.5])
def test_the_bias_keeps_its_precision_at_small_steps_and_its_coverage_at_large_ones(step_size):
    n, positions = 500, np.array([1, 250, 499])
    centres = np.random.default_rng(0).normal(size=n)
    centres[0] = 60.0
    problem = cl.least_squares(np.ones((n, 1)), centres)
    exact = (1 - (1 - step_size) ** positions) * centres.var() / (n - 1)
    at = [(0, i) for i in positions]
    tables = [cl.loss_curve(problem, step_size, at=at, rng=seed).table for seed in range(60)]
    for hits in np.transpose([holds(table, "bias", exact) for table in tables]):
        truth.assert_covers(hits)
    if step_size < 1e-3:
        assert np.median([table["bias_lower"][1] for table in tables]) > 0.5 * exact[1]


def test_it_needs_values_but_no_minimiser():
    separable = cl.logistic(X, np.sign(X[:, 0]))
    assert len(cl.loss_curve(separable, 0.1, epochs=2, rng=0).table) == 6
    with pytest.raises(ValueError, match="value="):
        cl.loss_curve(cl.custom(MODEL.gradient, n=3, d=2), 0.1)


def test_other_replicas_take_the_rows_luck_out_under_shuffle_once():
    y = np.random.default_rng(0).normal(size=500)
    where = {"epochs": 4, "at": [(3, 200)], "ordering": "shuffle_once", "rng": 0}
    row = cl.loss_curve(cl.least_squares(np.ones((500, 1)), y), 0.002, **where).table.iloc[0]
    # The next row's own loss, y²/2, would leave a standard error of its deviation over 16.
    assert row.bias_upper - row.bias_lower < 0.1 * np.std(y**2 / 2) / 16 * 4
