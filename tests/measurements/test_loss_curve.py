"""The losses along a run, against enumeration and the closed form of the bias."""

from pathlib import Path

import numpy as np
import pytest
import truth
from matplotlib.figure import Figure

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


class LongestFirst:
    def reorder(self, rng, epoch, rows, gradients):
        return rows[np.argsort(-np.linalg.norm(gradients, axis=1))]


class Kept:
    def __init__(self, order):
        self.order = order

    def __iter__(self):
        return iter(self.order)


def two_epochs(singles):
    return np.array([[first, second] for first in singles for second in singles])


def with_its_orders(name):
    """An ordering of three rows, and its first two epochs, each history as likely as the next."""
    every = truth.all_orders(3)
    if name == "sees gradients":
        norms = np.linalg.norm(truth.sgd(MODEL, 0.3, every, [1.0, 0.5])[1], axis=2)
        second = np.take_along_axis(every[:, 0], np.argsort(-norms), axis=1)
        return LongestFirst(), np.stack([every[:, 0], second], axis=1)
    if name == "buffer":
        return cl.buffer_shuffle(2), two_epochs(truth.buffer_orders(3, 2))
    if name in truth.ORDERINGS:
        return name, truth.all_orders(3, 2, name)
    some = np.array([[0, 1, 2, 0], [2, 2, 1, 1], [0, 2, 0, 1]])
    if name == "kept and long":
        return cl.from_sampler(lambda seed: Kept(some[seed % 3])), np.stack([some, some], axis=1)
    return lambda rng, epoch, n: some[rng.integers(3), :2], two_epochs(some[:, :2])


@pytest.mark.parametrize(
    "name", [*truth.ORDERINGS, "buffer", "sees gradients", "kept and long", "fresh and short"]
)
def test_the_causes_match_enumeration(name):
    ordering, orders = with_its_orders(name)
    path, rows = truth.sgd(MODEL, 0.3, orders, [1.0, 0.5])[0], orders.reshape(len(orders), -1)
    exact = {"composition": [], "dependence": []}
    for time, following in enumerate(rows.T):
        losses = np.array([MODEL.value(path[:, time], np.full(len(rows), r)) for r in range(3)])
        independent = losses.mean(axis=1)[following].mean()
        exact["composition"].append(independent - losses.mean())
        exact["dependence"].append(losses[following, np.arange(len(rows))].mean() - independent)
    at = [divmod(time, orders.shape[2]) for time in range(rows.shape[1])]
    how = {"ordering": ordering, "x0": [1, 0.5], "replicas": 256, "confidence": 0.9999, "rng": 0}
    table = cl.loss_curve(SMALL, 0.3, epochs=2, at=at, **how).table
    size = np.abs([*exact.values(), 0.1 * table["loss"]]).max()
    for cause, values in exact.items():
        lower, upper = table[f"{cause}_lower"], table[f"{cause}_upper"]
        assert ((lower - 1e-12 < values) & (values < upper + 1e-12)).all()
        assert (upper - lower < 2 * size).all()


def test_an_outlier_that_no_copy_met_is_allowed_for():
    """One order in 2,000 starts with the outlier, and nothing else has a loss at the start."""
    y = 300.0 * np.eye(1, 20)[0]

    def seldom_first(rng, epoch, n):
        return np.roll(np.arange(n), 0 if rng.random() < 1 / 2000 else -1)

    problem, exact = cl.least_squares(np.ones((20, 1)), y), 45_000 / 2000 - 45_000 / 20
    how = {"at": [(0, 0)], "ordering": seldom_first, "replicas": 32}
    tables = [cl.loss_curve(problem, 1e-4, rng=seed, **how).table for seed in range(4)]
    assert all(holds(table, "composition", exact) for table in tables)


def test_the_causes_are_printed_and_drawn_where_there_are_any():
    curve = cl.loss_curve(SMALL, 0.3, ordering=cl.buffer_shuffle(2), rng=0)
    assert "dependence_lower" in repr(curve)
    assert "dependence" not in repr(cl.loss_curve(SMALL, 0.3, rng=0))
    lines = {
        line.get_label(): line
        for line in cl.plots.loss_curve(curve, Figure().gca(), show="causes").lines
    }
    for cause in "composition", "dependence":
        np.testing.assert_array_equal(lines[cause].get_ydata(), curve.table[cause])


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_a_curve_saved_without_causes_still_prints_and_plots(release):
    curve = cl.load(Path(__file__).parents[1] / "reference" / f"saved-{release}" / "loss_curve.zip")
    assert "bias_upper" in repr(curve)
    for show in "losses", "bias":
        assert cl.plots.loss_curve(curve, Figure().gca(), show=show).lines
    with pytest.raises(ValueError, match="Measure it again"):
        cl.plots.loss_curve(curve, Figure().gca(), show="causes")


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
