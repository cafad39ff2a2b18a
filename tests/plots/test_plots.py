import functools
import logging
import math

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import coupling_lab as cl
from coupling_lab import plots
from coupling_lab.statistics.exponents import exponent_text

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PROBLEM = cl.example(n=24)
HINGE = cl.hinge(PROBLEM.X, PROBLEM.y, l2=0.01)
STEPS = [1e-4, 1e-3, 1e-2, 1.0]
BOUND = r"$2\alpha G$"


def swept(measure, problem=PROBLEM, grid=None, **fixed):
    grid = grid or {"step_size": STEPS}
    return cl.sweep(measure, problem, grid=grid, rng=0, progress=False, replicas=128, **fixed)


def drawn(plot, source, **options):
    figure, (ax,) = plots.panels()
    assert plot(source, ax, **options) is ax
    figure.draw_without_rendering()
    return ax


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def find_line(ax, x, y):
    points = np.column_stack([x, y])
    for line in ax.lines:
        curve = line.get_xydata()
        if curve.shape == points.shape and np.allclose(curve, points, atol=0, equal_nan=True):
            return line


@pytest.fixture(scope="module")
def distances():
    grid = {"step_size": STEPS, "p": [1, 2]}
    return swept(cl.coupling_distance, grid=grid, position=12, component=3)


def worst_rows(problem="heart", L=0.25, G=1.5):
    """A sweep over the step size, in which the worst row changes."""
    steps = np.logspace(-4, 0, 5) / L
    upper = 0.3 * steps * G / (1 + 30 * steps * G * L)
    return pd.DataFrame(
        {"problem": problem, "step_size": steps, "p": 1, "position": 12, "L": L, "G": G}
        | {"component": [3, 3, 7, 1, 1], "worst": True, "observe": "iterate"}
        | {"lower": 0.6 * upper, "estimate": 0.99 * upper, "upper": upper}
        | {"prediction": np.where(steps * L < 0.005, 0.6 * upper, np.nan)}
        | {"local_bound": 1.4 * upper, "sharp_bound": steps * G, "bound": 2 * steps * G}
    )


def three_problems():
    return pd.concat([worst_rows(), worst_rows("w8a", 28.0, 9.0), worst_rows("a1a", 3.5, 4.0)])


def losses():
    step = np.arange(0, 60, 2)
    table = pd.DataFrame({"epoch": step // 20, "position": step % 20, "step": step})
    loss, bias = 0.2 + 0.5 * np.exp(-step / 15), 1e-4 * (step % 20 - 3)
    for name, value in {"next_loss": loss + bias, "loss": loss, "bias": bias}.items():
        table[[name, f"{name}_lower", f"{name}_upper"]] = np.add.outer(value, [0, -2e-4, 2e-4])
    return table.assign(steps_per_epoch=20)


def watched_run():
    random, y, x = np.random.default_rng(0), np.linspace(-1, 1, 64), 1.0
    watch = cl.watch(64, lambda rows: (x - y[rows]) ** 2 / 2, points=4, rng=0)
    for _ in range(3):
        for rows in random.permutation(64).reshape(-1, 4):
            x -= 0.1 * (x - y[rows].mean())
            watch.step(rows)
        watch.end_epoch()
    return watch.result()


def buffers():
    errors = {"b64": 2e-3, "b4": 3e-2, "b16": 1e-2, "replacement": 5e-3, "reshuffle": 1e-3}
    rows = pd.DataFrame({"ordering": [*errors, "grab"], "error": [*errors.values(), 2e-4]})
    rows["buffer_size"] = [64, 4, 16, np.nan, np.nan, np.nan]
    table = rows.merge(pd.DataFrame({"epochs": [1, 8]}), how="cross").assign(n=100)
    error = table.pop("error") * 8 / table["epochs"]
    ends = {"squared_gradient": error, "lower": 0.8 * error, "upper": 1.2 * error}
    return table.assign(steps=100 * table["epochs"], **ends)


def epoch_errors():
    table = swept(cl.variance_reduction)
    applies = (table["method"] == "sgdo") & (table["step_size"] < 0.1)
    return table.assign(prediction=table["error"].where(applies), reduction_ends=0.3)


@functools.cache
def examples():
    """For each plot function, a source and options that fill the figure."""
    grid = {"step_size": [*STEPS, 7.0], "p": [1, 2]}
    distances = swept(cl.coupling_distance, grid=grid, position=12, component=3)
    cells = cl.coupling_map(PROBLEM, 1e-5, rng=0)
    orderings = ["reshuffle", "replacement", "shuffle_once", "cyclic", "flip_flop"]
    rates = cl.convergence(PROBLEM, epochs=[4, 8, 16, 32], orderings=orderings, replicas=32, rng=0)
    drifts = swept(cl.drift, grid={"ordering": orderings[:2]}, step_size=0.01)
    relative = {"x": "step_size_times_L", "hue": "problem", "relative": True}
    return {
        "bias": (swept(cl.iterate_bias, position=12), {"kind": "gradient", "L": 1.0}),
        "buffer_sizes": (buffers(), {}),
        "comparison": (cl.compare(PROBLEM, orderings[:3], epochs=4, replicas=32, rng=0), {}),
        "convergence": (rates, {"log_power": 2}),
        "coupling_map": (cells, {}),
        "distance": (distances, {"L": PROBLEM.L}),
        "drift": (drifts, {}),
        "epoch_error": (epoch_errors(), {"L": 1.0}),
        "intervals": (worst_rows(), {"y": "estimate"}),
        "ladder": (three_problems(), relative),
        "loss_curve": (losses(), {"show": "bias"}),
        "settled_offset": (swept(cl.settled_offset, grid={"step_size": [0.3, 1.0, 3.0]}), {}),
        "shuffle_quality": (cl.shuffle_quality(np.arange(400) // 40, ordering="cyclic"), {}),
        "shuffling_variance": (swept(cl.shuffling_variance), {"L": 1.0}),
        "top_rows": (cells, {}),
        "watched": (watched_run(), {}),
    }


# `clouds` takes two runs, and has a file of its own.
PLOTS = sorted(set(plots.__all__) - {"PAPER", "caption", "clouds", "panels", "save"})
CMR10 = {"font.family": "cmr10", "mathtext.fontset": "cm", "axes.formatter.use_mathtext": True}


@pytest.mark.parametrize("style", [{}, CMR10], ids=["default", "cmr10"])
@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_fits_a_papers_column(name, style, caplog):
    source, options = examples()[name]
    # Missing glyphs are warnings in plain text, and log records in mathtext.
    with mpl.rc_context({**style, "figure.figsize": (3.25, 2.4)}), caplog.at_level(logging.WARNING):
        ax = drawn(getattr(plots, name), source, **options)
        used = ax.figure.get_tightbbox()
    assert caplog.messages == []
    assert ax.get_position().width * ax.get_position().height > 0.4
    assert min(used.x0, used.y0, 3.25 - used.x1, 2.4 - used.y1) >= 0
    assert plots.caption(ax).endswith(".") and "$" not in plots.caption(ax)


@functools.cache
def crowded():
    """Four curves and their bounds, which leave no corner free."""
    grid = {"step_size": [*STEPS, 7.0], "batch_size": [1, 2, 4, 8]}
    distances = swept(cl.coupling_distance, grid=grid, position=0.5, component=3, p=1)
    errors = swept(
        cl.variance_reduction, grid=grid | {"batch_size": [1, 8]}, methods=["sgdo", "sgd"]
    )
    return {
        "ladder": (distances, {"hue": "batch_size", "relative": True}),
        "epoch_error": (errors, {"hue": "batch_size", "L": PROBLEM.L}),
    }


@pytest.mark.parametrize(
    ("cases", "name"),
    [(examples, name) for name in PLOTS if name != "coupling_map"]
    + [(crowded, "ladder"), (crowded, "epoch_error")],
)
def test_the_legend_covers_no_data_in_a_paper(cases, name):
    source, options = cases()[name]
    with mpl.rc_context(plots.PAPER):
        ax = drawn(getattr(plots, name), source, **options)
        box = ax.get_legend().get_window_extent()
    assert ax.figure.bbox.count_contains(box.corners()) == 4
    assert not box.overlaps(ax.xaxis.label.get_window_extent())
    lines = [line for line in ax.lines if list(line.get_ydata()) != [0, 1]]  # not the marks
    drawings = [(line.get_path(), line.get_transform()) for line in lines]
    drawings += [(path, c.get_transform()) for c in ax.collections for path in c.get_paths()]
    covered = [path.transformed(to).intersects_bbox(box, False) for path, to in drawings]
    assert not (box.overlaps(ax.bbox) and any(covered))


def test_the_legend_leaves_a_users_limits_alone():
    (source, options), (_, (ax,)) = crowded()["ladder"], plots.panels(size=(3.25, 2.4))
    ax.set_ylim(1e-3, 3)
    assert plots.ladder(source, ax, **options).get_ylim() == (1e-3, 3)


@pytest.mark.parametrize("name", [name for name in PLOTS if name != "coupling_map"])
def test_a_plot_takes_a_label_and_a_colour_and_follows_rcparams(name):
    source, options = examples()[name]
    with mpl.rc_context({"legend.fontsize": 5.5}):
        ax = getattr(plots, name)(
            source, plots.panels()[1][0], **options, label="A", color="#123456"
        )
    assert any(entry.split(", ")[0] == "A" for entry in legend(ax))
    assert {text.get_fontsize() for text in ax.get_legend().get_texts()} == {5.5}
    assert {to_hex(line.get_color()) for line in ax.lines} - {"#000000"} == {"#123456"}


def test_distance_draws_both_ends_and_both_bounds_but_no_point(distances):
    rows = distances[distances["p"] == 2]
    ax = drawn(plots.distance, rows.iloc[::-1], L=PROBLEM.L)
    for column in ("lower", "upper", "bound", "sharp_bound"):
        assert find_line(ax, STEPS, rows[column])
    assert not find_line(ax, STEPS, rows["estimate"])
    assert {line.get_marker() for line in ax.lines} == {""}
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*rows["lower"], *rows["upper"]}
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert isinstance(ax.yaxis.get_major_formatter(), mpl.ticker.LogFormatterSciNotation)
    assert legend(ax) == ax.get_legend_handles_labels()[1] == ["$W_2$", BOUND, "sharp bound"]
    assert "2/L at α = 7.69, off the axis to the right" in plots.caption(ax)


def test_the_distance_exponent_names_its_end_and_uses_small_steps(distances):
    rows = distances[(distances["p"] == 2) & (distances["step_size"] < 1)]
    mirrored = 2 * rows["upper"] - rows["estimate"]
    fit = cl.fit_exponent(rows["step_size"], rows["upper"], rows["estimate"], mirrored)
    text = plots.caption(drawn(plots.distance, distances, L=PROBLEM.L))
    assert f"W₂: the upper end has exponent {exponent_text(fit)} for α ≤ 0.01" in text
    unscaled = distances.drop(columns="L", errors="ignore")
    assert "exponent" not in plots.caption(drawn(plots.distance, unscaled))


def test_relative_distance_is_a_share_of_the_bound(distances):
    rows = distances[distances["p"] == 1]
    ax = drawn(plots.distance, distances, relative=True)
    assert find_line(ax, STEPS, rows["upper"] / rows["bound"])


def test_the_ladder_is_one_curve_for_the_worst_row_and_has_every_rung():
    rows = worst_rows()
    ax = drawn(plots.ladder, rows)
    for column in ("lower", "upper", "prediction", "local_bound", "sharp_bound", "bound"):
        assert find_line(ax, rows["step_size"], rows[column])
    assert legend(ax) == ["$W_1$", BOUND, "sharp bound", "local bound", "prediction", "$2/L$"]
    assert "worst row" in plots.caption(ax)
    assert legend(drawn(plots.ladder, rows, hue="component"))[:2] == ["worst row", BOUND]


def test_the_ladder_leaves_out_the_rungs_that_a_table_lacks():
    rows = worst_rows().drop(columns=["prediction", "worst", "observe", "L"])
    ax = drawn(plots.ladder, rows.assign(bound=np.nan, sharp_bound=np.nan))
    assert legend(ax) == ["$W_1$", "local bound"]
    ax = drawn(plots.ladder, rows.assign(G=np.nan), relative=True)
    assert "αG is 0 or unknown" in plots.caption(ax)


@pytest.mark.parametrize("hue", ["problem", None])
def test_problems_are_compared_in_their_own_units(hue):
    table = three_problems()
    ax = drawn(plots.ladder, table, x="step_size_times_L", hue=hue, relative=True, show="bound")
    assert legend(ax) == ["heart", "w8a", "a1a", BOUND, "$2/L$"]
    for index, (_, rows) in enumerate(table.groupby("problem", sort=False)):
        steps = rows["step_size"]
        line = find_line(ax, steps * rows["L"], rows["upper"] / (steps * rows["G"]))
        assert to_hex(line.get_color()) == to_hex(f"C{index}")
    assert find_line(ax, [0, 1], [2, 2]) and find_line(ax, [2, 2], [0, 1])


def test_repeated_calls_get_new_colours_and_entries_and_keep_the_caption():
    _, (ax,) = plots.panels()
    for index, (name, rows) in enumerate(three_problems().groupby("problem", sort=False)):
        plots.distance(rows.assign(p=1 + index % 2), ax, label=name)
        for column in ("upper", "bound"):
            line = find_line(ax, rows["step_size"], rows[column])
            assert to_hex(line.get_color()) == to_hex(f"C{index}")
    assert sorted(legend(ax)) == sorted(["heart", "w8a", "a1a", BOUND, "sharp bound", "$2/L$"])
    assert ax.get_ylabel() == "distance $W_p$"
    assert "heart: bands and bars are confidence intervals (order p = 1" in plots.caption(
        ax
    ) and "w8a: bands and bars are confidence intervals (order p = 2" in plots.caption(ax)
    ax.clear()
    assert plots.caption(ax) == ""


def test_any_setting_can_be_the_x_axis_or_the_hue():
    grid = {"position": [1, 2, 5], "batch_size": [1, 4]}
    table = swept(cl.coupling_distance, grid=grid, step_size=0.01, component=3)
    ax = drawn(plots.distance, table, x="position", hue="batch_size", palette=["red", "blue"])
    assert find_line(ax, [1, 2, 5], table.query("batch_size == 4")["upper"]).get_color() == (
        0,
        0,
        1,
    )
    assert legend(ax)[:2] == ["$b$ = 1", "$b$ = 4"] and ax.get_xlabel() == "position $i$"


def test_settings_that_are_objects_go_by_their_names():
    class Optimizer:
        __hash__ = None

        def __init__(self, name):
            self.name = name

        def __str__(self):
            return self.name

    table = pd.concat(
        worst_rows().assign(optimizer=[Optimizer(name) for _ in range(5)]) for name in "ba"
    )
    assert legend(drawn(plots.distance, table))[:2] == ["b", "a"]
    ax = drawn(plots.distance, table.loc[0], x="optimizer")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["b", "a"]
    ends = table[["lower", "upper"]].iloc[0].tolist()
    assert [bar[:, 1].tolist() for bar in ax.collections[0].get_segments()] == [ends, ends]


@pytest.mark.parametrize("text", ["_baseline", "$x^$", "$5 to $10", "$5-$10", "5$", r"$\a$ & $b$"])
def test_a_users_text_stays_text(text):
    def as_set(artists):
        assert not any(mpl.cbook.is_math_text(artist.get_text()) for artist in artists)
        return [artist.get_text().replace(r"\$", "$") for artist in artists]

    table = pd.concat([worst_rows(text), worst_rows("other")])
    for ax in (
        drawn(plots.distance, table, fit_below=1.0),
        drawn(plots.distance, worst_rows(), label=text),
        drawn(plots.top_rows, examples()["top_rows"][0], label=text),
    ):
        assert as_set(ax.get_legend().get_texts()[:1]) == [text]
        assert f"{text}: " in plots.caption(ax)
    ax = drawn(plots.distance, table.loc[0], x="problem")
    assert as_set(ax.get_xticklabels()) == [text, "other"]
    drawn(plots.distance, worst_rows().assign(observe=text, **{text: range(5)}), x=text)


def test_a_formula_in_a_label_is_still_set():
    label = r"$\beta_2$ = 0.9"
    assert legend(drawn(plots.distance, worst_rows(), label=label))[0] == label


def test_a_long_name_does_not_squeeze_the_axes():
    long = "adam(betas=(0.9, 0.999), eps=1e-08, weight_decay=0.0)"
    table = pd.concat(worst_rows().assign(optimizer=name) for name in ("sgd()", long))
    with mpl.rc_context({"figure.figsize": (3.25, 2.4)}):
        ax = drawn(plots.distance, table, fit_below=1.0)
    assert ax.get_position().width > 0.7 and long in plots.caption(ax)


def test_the_drifts_prediction_of_zero_does_not_stretch_the_axis():
    result = cl.drift(PROBLEM, 0.01, replicas=32, rng=0)
    assert drawn(plots.drift, result).get_ylim()[0] > result.to_frame()["drift"].min() / 100


def test_a_single_result_names_its_confidence_and_batch_bound():
    result = cl.coupling_distance(
        PROBLEM, 0.1, position=3, component=3, batch_size=4, replicas=128, confidence=0.9, rng=0
    )
    ax = drawn(plots.distance, result)
    assert "90% confidence" in plots.caption(ax) and r"$2\alpha G/b$" in legend(ax)


def test_a_sweeps_table_remembers_its_confidence():
    fixed = {"position": 12, "component": 3}
    in_grid = swept(cl.coupling_distance, grid={"step_size": STEPS, "confidence": [0.8]}, **fixed)
    shared = swept(cl.coupling_distance, confidence=0.8, **fixed)
    first, second = (plots.caption(drawn(plots.distance, table)) for table in (in_grid, shared))
    assert first == second and "80% confidence" in first and "exponent" in first


def test_zero_distances_are_stated():
    table = swept(cl.coupling_distance, position=0, component=3)
    assert "W₂: exactly 0" in plots.caption(drawn(plots.distance, table, L=PROBLEM.L))


@pytest.mark.parametrize(("end", "words"), [(1e12, "off the top"), (np.inf, "infinite")])
def test_one_huge_upper_limit_does_not_flatten_the_curves(distances, end, words):
    table = distances.assign(upper=distances["upper"].where(distances["step_size"] < 1, end))
    ax = drawn(plots.distance, table)
    assert ax.get_ylim()[1] < 1e3 * distances["bound"].max() and words in plots.caption(ax)


def test_failed_cells_are_skipped(distances):
    rows = distances[distances["p"] == 2]
    failed = pd.DataFrame({"step_size": [1e9], "p": [2], "failure": ["DivergenceError: …"]})
    assert find_line(drawn(plots.distance, pd.concat([rows, failed])), STEPS, rows["upper"])


def test_unsuitable_sources_are_refused(distances):
    with pytest.raises(ValueError, match="several rows at one step_size"):
        drawn(plots.distance, pd.concat([distances, distances.assign(position=5)]))
    with pytest.raises(ValueError, match="lacks method"):
        drawn(plots.epoch_error, distances)
    with pytest.raises(ValueError, match="'data' is not among step_size"):
        drawn(plots.distance, distances, hue="data")
    with pytest.raises(ValueError, match="finite L"):
        drawn(plots.ladder, distances, x="step_size_times_L", L=math.inf)
    with pytest.raises(TypeError, match="colour"):
        drawn(plots.distance, distances, colour="red")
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
    assert plots.caption(drawn(plots.top_rows, result, count=1)).endswith(f"components {leader}.")


def test_bias_draws_the_chain():
    table = swept(cl.iterate_bias, grid={"position": [1, 5, 23]}, step_size=0.01)
    ax = drawn(plots.bias, table, kind="gradient", x="position")
    for column in ("gradient_norm", "gradient_chain", "gradient_bound"):
        assert find_line(ax, [1, 5, 23], table[column])


def test_a_negative_bias_is_drawn_by_its_size():
    ends = {"value_bias": [-2.0, 0.5], "value_lower": [-3.0, -1.0], "value_upper": [-1.0, 2.0]}
    sizes = plots.biases.bias_sizes(pd.DataFrame(ends), "value")
    assert sizes[["size", "lower", "upper"]].to_numpy().tolist() == [[2, 1, 3], [0.5, 0, 2]]


def test_the_loss_curve_is_drawn_against_epochs_elapsed():
    table = losses()
    ax = drawn(plots.loss_curve, table)
    assert all(find_line(ax, table["step"] / 20, table[name]) for name in ("next_loss", "loss"))
    ax = drawn(plots.loss_curve, table, show="bias")
    assert find_line(ax, table["step"] / 20, table["bias"]) and ax.get_ylim()[0] < -5e-4


def test_buffers_make_one_curve_and_other_orderings_levels():
    ax = drawn(plots.buffer_sizes, buffers())
    assert legend(ax) == ["buffer", "with replacement", "reshuffled", "GraB"]
    assert find_line(ax, [4, 16, 64], [3e-2, 1e-2, 2e-3]) and find_line(ax, [0, 1], [2e-4, 2e-4])
    assert ax.get_ylim()[0] < 0.8 * 2e-4 and "nabla" in ax.get_ylabel()
    assert "K = 8" in plots.caption(ax)


def test_a_loss_with_a_kink_has_no_bound_and_says_so():
    biases = swept(cl.iterate_bias, HINGE, position=12)
    assert "no bound without a finite L" in plots.caption(
        drawn(plots.bias, biases, kind="gradient")
    )
    ax = drawn(
        plots.epoch_error, swept(cl.variance_reduction, HINGE, x0=np.zeros(HINGE.d)), L=math.inf
    )
    assert "L = ∞" in plots.caption(ax) and "bound" not in legend(ax)
    offset = cl.settled_offset(HINGE, 0.5, rng=0)
    assert "no ratio" in plots.caption(drawn(plots.settled_offset, offset))


def test_errors_lost_in_rounding_are_stated_rather_than_drawn():
    table = swept(cl.variance_reduction)
    ax = drawn(plots.epoch_error, table, fit_below=0.01)
    for name in ("SVRG", "SAGA"):
        assert f"{name}: 0 to within rounding at every point" in plots.caption(ax)
    assert "SGDo: the estimates have exponent" in plots.caption(ax)
    assert ax.get_ylim()[0] > table["error"][table["error"] > 0].min() / 100


def test_a_prediction_is_drawn_only_where_it_applies_and_the_reductions_end_is_marked():
    table = epoch_errors()
    ax = drawn(plots.epoch_error, table)
    expected = table.query("method == 'sgdo'")["prediction"]
    assert find_line(ax, STEPS, expected).get_label() == "prediction"
    assert find_line(ax, [0.3, 0.3], [0, 1]).get_label() == "predictions meet"


def test_a_mark_is_drawn_where_rows_agree_to_rounding_and_not_where_they_differ():
    table = epoch_errors()
    for spread, count in ((1e-15, 1), (0.01, 0)):
        ax = drawn(plots.epoch_error, table.assign(reduction_ends=0.3 + spread * table.index))
        assert plots.caption(ax).lower().count("predictions meet at α = 0.3") == count


def test_the_reductions_end_is_marked_only_on_the_curve_that_it_is_for():
    single = epoch_errors().query("method in ('sgdo', 'sgd')").assign(batch_size=1)
    single = single.assign(error=single["step_size"] ** 2)
    table = pd.concat([single, single.assign(batch_size=16, reduction_ends=np.nan)])
    ax = drawn(plots.epoch_error, table, hue="batch_size")
    assert not find_line(ax, [0.3, 0.3], [0, 1])
    tick = find_line(ax, [0.3], [0.09])
    assert (tick.get_label(), tick.get_color()) == ("predictions meet", ax.lines[0].get_color())
    assert "b = 1, SGDo: predictions meet at α = 0.3" in plots.caption(ax)


def test_the_caption_says_whose_G_was_observed():
    table = three_problems().assign(G_source="proved")
    assert "observed" not in plots.caption(drawn(plots.ladder, table))
    assert ". G is observed" in plots.caption(
        drawn(plots.ladder, table.assign(G_source="observed"))
    )
    table["G_source"] = np.where(table["problem"] == "w8a", "observed", "proved")
    caption = plots.caption(drawn(plots.ladder, table))
    assert "w8a: G is observed" in caption and caption.count("observed") == 1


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
    assert find_line(ax, result.to_frame()[x], result.to_frame()[y])
    assert "95% confidence" in plots.caption(ax)


@pytest.mark.parametrize(("against", "log_power"), [("epochs", 0), ("n", 2)])
def test_convergence_shows_the_results_own_exponents(against, log_power):
    orderings = ["reshuffle", "replacement", "shuffle_once", "cyclic", "flip_flop"]
    problems = [cl.example(n=n) for n in (20, 40, 80)]
    result = cl.convergence(problems, epochs=[8, 16, 32], orderings=orderings, replicas=32, rng=0)
    ax = drawn(plots.convergence, result, x=against, log_power=log_power)
    for ordering in orderings:
        fit = result.exponent(ordering, against=against, log_power=log_power)
        assert exponent_text(fit) in plots.caption(ax)
    assert len({line.get_marker() for line in ax.lines}) == len(orderings)
    assert ("κ² at K = 676, off the axis to the right" in plots.caption(ax)) == (
        against == "epochs"
    )


def test_convergence_keeps_problems_of_every_size():
    rows = buffers().query("ordering == 'grab'")
    table = pd.concat([rows.assign(problem="small", n=10), rows.assign(problem="large")])
    assert legend(drawn(plots.convergence, table)) == ["small", "large"]
    assert find_line(drawn(plots.convergence, table, x="n"), [10, 100], [2e-4, 2e-4])


def test_kappa_squared_is_marked_when_the_runs_reach_it():
    ax = drawn(plots.convergence, cl.convergence(PROBLEM, epochs=[512, 1024], replicas=32, rng=0))
    assert find_line(ax, [676, 676], [0, 1])


def test_saving_embeds_truetype_and_leaves_global_state_alone(distances, tmp_path):
    before, figures = mpl.rcParams.copy(), plt.get_fignums()
    plots.save(drawn(plots.distance, distances).figure, tmp_path / "alpha_0.1")
    pdf = (tmp_path / "alpha_0.1.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert (tmp_path / "alpha_0.1.png").read_bytes().startswith(b"\x89PNG")
    assert plt.get_fignums() == figures
    assert all(mpl.rcParams[key] == before[key] for key in before if key != "backend")


@pytest.mark.parametrize(("name", "start"), [("a.pdf", b"%PDF"), ("a.SVG", b"<?xml")])
def test_saving_takes_axes_and_honours_a_suffix(tmp_path, name, start):
    plots.save(mpl.figure.Figure().subfigures(1, 2)[0].subplots(), tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_bytes().startswith(start)


def test_without_axes_a_plot_gets_a_figure_of_its_own(distances):
    with mpl.rc_context(plots.PAPER):
        first, second = plots.distance(distances), plots.distance(distances)
    assert first.figure is not second.figure
    assert first.figure.get_size_inches().tolist() == [3.25, 2.4]
    plt.close(first.figure)
    plt.close(second.figure)
