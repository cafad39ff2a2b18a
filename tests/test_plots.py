import math

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import coupling_lab as cl
from coupling_lab import plots
from coupling_lab.plots import tables, ticks

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PROBLEM = cl.example(n=24)
HINGE = cl.hinge(PROBLEM.X, PROBLEM.y, l2=0.01)
STEPS = [1e-4, 1e-3, 1e-2, 1.0]


def swept(measure, problem=PROBLEM, grid=None, **fixed):
    grid = grid or {"step_size": STEPS}
    return cl.sweep(measure, problem, grid=grid, rng=0, progress=False, replicas=128, **fixed)


def drawn(plot, source, **options):
    figure, (ax,) = plots.panels()
    assert plot(source, ax, **options) is ax
    figure.draw_without_rendering()
    return ax


def legend(ax):
    box = ax.get_legend()
    return "\n".join(text.get_text() for text in [box.get_title(), *box.get_texts()])


def has_line(ax, x, y):
    points = np.column_stack([x, y])
    curves = [line.get_xydata() for line in ax.lines]
    return any(c.shape == points.shape and np.allclose(c, points, atol=0) for c in curves)


@pytest.fixture(scope="module")
def distances():
    grid = {"step_size": STEPS, "p": [1, 2]}
    return swept(cl.coupling_distance, grid=grid, position=12, component=3)


def test_distance_draws_the_estimate_its_band_and_both_bounds(distances):
    rows = distances[distances["p"] == 2]
    ax = drawn(plots.distance, rows.iloc[::-1], L=PROBLEM.L)
    for column in ("estimate", "bound", "sharp_bound"):
        assert has_line(ax, STEPS, rows[column])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*rows["lower"], *rows["upper"]}
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert "2/L = 7.69, off the axis to the right" in legend(ax)


def test_the_distance_exponent_uses_small_steps_and_the_estimates_own_limits(distances):
    rows = distances[(distances["p"] == 2) & (distances["step_size"] < 1)]
    mirrored = 2 * rows["estimate"] - rows["upper"]
    fit = cl.fit_exponent(rows["step_size"], rows["estimate"], mirrored, rows["upper"])
    text = legend(drawn(plots.distance, distances, L=PROBLEM.L))
    assert f"W₂: exponent {tables.exponent_text(fit)} for α ≤ 0.01" in text
    assert "exponent" not in legend(drawn(plots.distance, distances))


def test_relative_distance_is_a_share_of_the_bound(distances):
    rows = distances[distances["p"] == 1]
    ax = drawn(plots.distance, distances, relative=True)
    assert has_line(ax, STEPS, rows["estimate"] / rows["bound"])


def test_a_single_result_names_its_confidence_and_batch_bound():
    result = cl.coupling_distance(
        PROBLEM, 0.1, position=3, component=3, batch_size=4, replicas=128, confidence=0.9, rng=0
    )
    text = legend(drawn(plots.distance, result))
    assert "90% interval" in text and "bound 2αG/b" in text


def test_zero_distances_are_stated():
    table = swept(cl.coupling_distance, position=0, component=3)
    assert "W₂: exactly 0" in legend(drawn(plots.distance, table, L=PROBLEM.L))


def test_one_huge_upper_limit_does_not_flatten_the_curves(distances):
    table = distances.assign(upper=distances["upper"].where(distances["step_size"] < 1, 1e12))
    assert drawn(plots.distance, table).get_ylim()[1] < 1e3 * distances["bound"].max()


def test_failed_cells_are_skipped(distances):
    rows = distances[distances["p"] == 2]
    failed = pd.DataFrame({"step_size": [1e9], "p": [2], "failure": ["DivergenceError: …"]})
    assert has_line(drawn(plots.distance, pd.concat([rows, failed])), STEPS, rows["estimate"])


def test_unsuitable_sources_are_refused(distances):
    with pytest.raises(ValueError, match="several rows at one step_size"):
        drawn(plots.distance, pd.concat([distances, distances.assign(position=5)]))
    with pytest.raises(ValueError, match="lacks method"):
        drawn(plots.epoch_error, distances)
    with pytest.raises(TypeError, match="source"):
        drawn(plots.drift, [1, 2])
    with pytest.raises(TypeError, match="coupling_map"):
        drawn(plots.top_rows, distances)


def test_the_heat_map_orders_components_by_gradient_deviation():
    result = cl.coupling_map(PROBLEM, 0.01, positions=[20, 0, 7], rng=0)
    ax = drawn(plots.coupling_map, result, end="lower")
    expected = result.lower[[1, 2, 0]][:, np.argsort(result.gradient_deviation)] / result.bound
    assert np.allclose(ax.collections[0].get_array(), expected)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0", "7", "20"]
    leader = result.top_rows(1)["component"][0]
    assert legend(drawn(plots.top_rows, result, count=1)).endswith(f"components {leader}")


def test_bias_draws_the_chain():
    table = swept(cl.iterate_bias, grid={"position": [1, 5, 23]}, step_size=0.01)
    ax = drawn(plots.bias, table, kind="gradient", against="position")
    for column in ("gradient_norm", "gradient_chain", "gradient_bound"):
        assert has_line(ax, [1, 5, 23], table[column])


def test_a_negative_bias_is_drawn_by_its_size():
    ends = {"value_bias": [-2.0, 0.5], "value_lower": [-3.0, -1.0], "value_upper": [-1.0, 2.0]}
    sizes = plots.biases.bias_sizes(pd.DataFrame(ends), "value")
    assert sizes[["size", "lower", "upper"]].to_numpy().tolist() == [[2, 1, 3], [0.5, 0, 2]]


def test_a_loss_with_a_kink_has_no_bound_and_says_so():
    biases = swept(cl.iterate_bias, HINGE, position=12)
    assert "no bound without a finite L" in legend(drawn(plots.bias, biases, kind="gradient"))
    text = legend(drawn(plots.epoch_error, swept(cl.variance_reduction, HINGE), L=math.inf))
    assert "L = ∞" in text and "SGDo's bound" not in text
    offset = cl.settled_offset(HINGE, 0.5, rng=0)
    assert "no ratio" in legend(drawn(plots.settled_offset, offset))


def test_errors_lost_in_rounding_are_stated_rather_than_drawn():
    table = swept(cl.variance_reduction)
    ax = drawn(plots.epoch_error, table, fit_below=0.01)
    assert "SVRG: 0 to within rounding\nSAGA: 0 to within rounding" in legend(ax)
    assert ax.get_ylim()[0] > table["error"][table["error"] > 0].min() / 100


@pytest.mark.parametrize(
    ("plot", "measure", "x", "y"),
    [
        (plots.drift, cl.drift, "position", "drift"),
        (plots.shuffling_variance, cl.shuffling_variance, "step_size", "estimate"),
        (plots.settled_offset, cl.settled_offset, "step_size", "ratio"),
    ],
)
def test_a_plot_shows_its_results_numbers(plot, measure, x, y):
    result = measure(PROBLEM, 0.5, replicas=32, rng=0)
    ax = drawn(plot, result)
    assert has_line(ax, result.to_frame()[x], result.to_frame()[y])
    assert "95% interval" in legend(ax)


@pytest.mark.parametrize(("against", "log_power"), [("epochs", 0), ("n", 2)])
def test_convergence_shows_the_results_own_exponents(against, log_power):
    orderings = ["reshuffle", "replacement", "shuffle_once", "cyclic", "flip_flop"]
    problems = [cl.example(n=n) for n in (20, 40, 80)]
    result = cl.convergence(problems, epochs=[8, 16, 32], orderings=orderings, replicas=32, rng=0)
    ax = drawn(plots.convergence, result, against=against, log_power=log_power)
    for ordering in orderings:
        fit = result.exponent(ordering, against=against, log_power=log_power)
        assert tables.exponent_text(fit) in legend(ax)
    assert len({line.get_marker() for line in ax.lines}) == len(orderings)
    assert ("κ² = 676, off the axis to the right" in legend(ax)) == (against == "epochs")


def test_kappa_squared_is_marked_when_the_runs_reach_it():
    ax = drawn(plots.convergence, cl.convergence(PROBLEM, epochs=[512, 1024], replicas=32, rng=0))
    assert has_line(ax, [676, 676], [0, 1])


def test_saving_embeds_truetype_and_leaves_global_state_alone(distances, tmp_path):
    before, figures = mpl.rcParams.copy(), plt.get_fignums()
    plots.save(drawn(plots.distance, distances).figure, tmp_path / "alpha_0.1")
    pdf = (tmp_path / "alpha_0.1.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert (tmp_path / "alpha_0.1.png").read_bytes().startswith(b"\x89PNG")
    assert plt.get_fignums() == figures
    assert all(mpl.rcParams[key] == before[key] for key in before if key != "backend")


def test_without_axes_a_plot_gets_a_figure_of_its_own(distances):
    first, second = plots.distance(distances), plots.distance(distances)
    assert first.figure is not second.figure
    plt.close(first.figure)
    plt.close(second.figure)


def test_powers_of_ten():
    assert [ticks.power_of_ten(x) for x in (1e-12, 2e-3, 1.0)] == ["10⁻¹²", "2×10⁻³", "10⁰"]
