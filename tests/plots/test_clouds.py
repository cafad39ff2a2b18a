"""The picture of the two clouds, and the coupling of `record` that it draws."""

from itertools import permutations

import matplotlib as mpl
import numpy as np
import pytest
import truth

import coupling_lab as cl
from coupling_lab import plots

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

N, ROW = 11, 3


def problem(d):
    return cl.logistic(*truth.data("logistic", N, d), l2=0.1)


def coupled(d=5, given=(0, 5, ROW), **options):
    options = {"at": [given[:2]], "replicas": 40, "rng": 0, **options}
    return [cl.record(problem(d), 0.1, given=each, **options) for each in (None, given)]


def drawn(runs, **options):
    """The axes, and the joins as (pairs, 2 ends, 2 coordinates)."""
    figure, (ax,) = plots.panels()
    assert plots.clouds(*runs, ax, **options) is ax
    figure.draw_without_rendering()
    joins = np.array(ax.collections[0].get_segments())
    for end in (0, 1):
        assert np.array_equal(ax.lines[end].get_xydata(), joins[:, end])
    return ax, joins


def lengths(ends):
    return np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)


@pytest.mark.parametrize("epoch", [1, 2])
@pytest.mark.parametrize(
    ("batch_size", "drop_last", "position"),
    [(1, False, 0), (1, False, 6), (4, False, 1), (4, False, 2), (4, True, 1)],
)
@pytest.mark.parametrize("ordering", ["reshuffle", "shuffle_once", "flip_flop"])
def test_a_condition_is_one_exchange(ordering, batch_size, drop_last, position, epoch):
    batches = {"batch_size": batch_size, "drop_last": drop_last}
    used = N - N % batch_size * drop_last
    steps = -(-used // batch_size)
    at = [(0, 0), (epoch, position), (3, steps)]
    how = {"ordering": ordering, "epochs": 4, "at": at, "x0": lambda rng: rng.normal(size=5)}
    runs = coupled(given=(epoch, position, ROW), **how, **batches)
    free, given = (run.orders() for run in runs)

    sharing = {"reshuffle": [epoch], "shuffle_once": range(4)}
    epochs = list(sharing.get(ordering, [epoch // 2 * 2, epoch // 2 * 2 + 1]))
    slots = np.argmax(given[:, epoch] == ROW, axis=1)
    assert set(slots) == set(range(N)[position * batch_size :][:batch_size])
    for plain, conditioned, slot in zip(free, given, slots, strict=True):
        names, other, expected = np.arange(N), plain[epoch, slot], plain.copy()
        names[[ROW, other]] = other, ROW
        expected[epochs] = names[plain[epochs]]
        assert np.array_equal(conditioned, expected)

    model = truth.linear("logistic", *truth.data("logistic", N, 5), l2=0.1)
    starts = runs[0].iterates[:, 0]
    for run, orders in zip(runs, (free, given), strict=True):
        path, _ = truth.sgd(model, 0.1, orders[..., :used], starts, batch_size)
        expected = path[:, [k * steps + i for k, i in at]]
        np.testing.assert_allclose(run.iterates, expected, atol=1e-12)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_with_replacement_a_condition_changes_only_its_batch(batch_size):
    runs = coupled(given=(0, 1, ROW), ordering="replacement", batch_size=batch_size)
    free, given = (run.orders()[:, 0] for run in runs)
    is_next = np.arange(N) // batch_size == 1
    assert np.array_equal(free[:, ~is_next], given[:, ~is_next])
    assert (given[:, is_next] == ROW).any(axis=1).all()
    ax, joins = drawn(runs)
    assert not lengths(joins).any() and ax.get_xlabel() == "widest direction"
    assert "40 of 40 coupled pairs coincide" in plots.caption(ax)


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 2, "given": (0, 3, ROW)}, {"ordering": "shuffle_once", "epochs": 2}],
)
def test_the_first_axis_is_the_shift_of_the_mean(d, options):
    runs = coupled(d, **({"given": (1, 5, ROW)} if "epochs" in options else {}), **options)
    x, y = (run.iterates[:, 0] for run in runs)
    shift = (y - x).mean(axis=0)
    ax, joins = drawn(runs)
    ends = np.stack([x, y], axis=1) - x.mean(axis=0)
    np.testing.assert_allclose(joins[..., 0], ends @ shift / np.linalg.norm(shift), atol=1e-12)
    assert [line.get_xdata()[0] for line in ax.lines[2:]] == [0, np.linalg.norm(shift)]
    assert f"{(x == y).all(axis=1).sum()} of 40 coupled pairs coincide" in plots.caption(ax)
    assert f"{lengths(ends).mean():.2g} apart on average" in plots.caption(ax)
    if d <= 2:  # nothing is projected away
        np.testing.assert_allclose(lengths(joins), lengths(ends), atol=1e-12)
    if d == 1:
        assert list(joins[joins[:, 0, 0].argsort(), 0, 1]) == list(range(40))


def test_the_second_axis_is_the_widest_across_the_first():
    x, y = (run.iterates[:, 0] for run in coupled())
    shift = (y - x).mean(axis=0)
    across = np.eye(5) - np.outer(shift, shift) / (shift @ shift)
    widest = np.linalg.eigvalsh(np.cov(across @ x.T, ddof=0))[-1]
    assert drawn(coupled())[1][:, 0, 1].var() == pytest.approx(widest)


def test_independent_runs_get_their_best_matching():
    runs = coupled(2, replicas=11)
    x, y = runs[0].iterates[:5, 0], runs[1].iterates[-5:, 0]
    best = min(np.sum((x - y[list(order)]) ** 2) for order in permutations(range(5)))
    ax, joins = drawn(runs, independent=True)
    assert np.sum(lengths(joins) ** 2) == pytest.approx(best)
    assert "of 5 independent" in plots.caption(ax)


def test_fewer_replicas_are_drawn_in_the_same_plane():
    assert np.allclose(drawn(coupled(), replicas=7)[1], drawn(coupled())[1][:7])


@pytest.mark.parametrize(("at", "position"), [([(0, 5), (0, 9)], 5), ([(0, 2), (0, 9)], 9)])
def test_the_point_is_the_conditioned_one_or_else_the_last(at, position):
    ax, joins = drawn(coupled(at=at))
    assert np.allclose(joins, drawn(coupled(at=[(0, position)]))[1])
    assert f"At position {position} of epoch 0" in plots.caption(ax)


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("d", [1, 5])
def test_it_fits_a_papers_column_and_the_legend_hides_no_run(d, independent):
    with mpl.rc_context(plots.PAPER):
        ax, joins = drawn(coupled(d, replicas=200), independent=independent)
        used, legend = ax.figure.get_tightbbox(), ax.get_legend().get_window_extent()
    assert min(used.x0, used.y0, 3.25 - used.x1, 2.4 - used.y1) >= 0
    points = ax.transData.transform(joins.reshape(-1, 2))
    assert legend.count_contains(points) == 0 and ax.bbox.count_contains(points) == 200


@pytest.mark.parametrize(
    "change",
    [{"rng": 1}, {"replicas": 41}, {"at": [(0, 4)]}, {"ordering": "flip_flop"}, {"x0": np.ones(5)}],
)
def test_runs_that_are_not_coupled_are_refused(change):
    with pytest.raises(ValueError, match=f"differ in {next(iter(change))}"):
        plots.clouds(coupled()[0], coupled(**change)[1])


def test_other_bad_arguments_are_refused():
    run, conditioned = coupled()
    for pair in ((run, run), (conditioned, run), (conditioned, conditioned)):
        with pytest.raises(ValueError, match="with given="):
            plots.clouds(*pair)
    with pytest.raises(TypeError, match="results of record"):
        plots.clouds(run.iterates, conditioned)
    with pytest.raises(ValueError, match="replicas"):
        plots.clouds(run, conditioned, replicas=0)
    with pytest.raises(ValueError, match="at least 2 replicas"):
        plots.clouds(*coupled(replicas=1), independent=True)
