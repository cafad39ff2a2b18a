"""The third link: an epoch near x* has almost no variance."""

from bisect import bisect_left
from dataclasses import asdict
from functools import partial
from itertools import takewhile

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from coupling_lab import plots
from coupling_lab.measurements.drift import drift
from coupling_lab.measurements.shuffling_variance import shuffling_variance
from coupling_lab.measurements.variance import variance_reduction
from coupling_lab.measurements.variance_profiles import variance_along_run, variance_by_distance
from coupling_lab.plots.chart import Chart
from coupling_lab.report import prose
from coupling_lab.report.measurer import (
    CONFIDENCE,
    Measurer,
    minimizer,
    minimizer_off_kinks,
    plain_sgd,
)
from coupling_lab.report.prose import at, estimate_in, number
from coupling_lab.report.settings import round_numbers, whole_numbers
from coupling_lab.report.topics import Plot, Section, nearest_rows, topic
from coupling_lab.results import Estimate
from coupling_lab.statistics import ratios
from coupling_lab.statistics.exponents import small_step_limit

_RELAXATION_TIMES = 3  # of 1/(αμ) steps each, so that the run nears x* without idling there
_LONGEST_RUN = 256  # epochs
_FINE_STEPS = (1, 1.5, 2, 3, 5, 7)  # round numbers, each about 1.5 times the last

Variances = dict[float, tuple[Estimate, Estimate]]  # by step size: reshuffled, and with replacement


def _of_method(rows: pd.DataFrame, method: str) -> pd.DataFrame:
    return rows[rows["method"] == method]


def _errors(rows: pd.DataFrame) -> tuple[Estimate, Estimate]:
    """Without and with replacement, from the rows of one setting."""
    reshuffled, replaced = (_of_method(rows, method).iloc[0] for method in ("sgdo", "sgd"))
    return estimate_in(reshuffled, "error"), estimate_in(replaced, "error")


def _check(section: Section, start: str, shown: pd.DataFrame, rows: pd.DataFrame) -> None:
    row = _of_method(shown, "sgdo").iloc[0]
    section.check(f"epoch error {start}", row, estimate_in(row, "error"), _of_method(rows, "sgdo"))


def _stored_gradients(rows: pd.DataFrame) -> list[str]:
    stored = rows[rows["method"].isin(["svrg", "saga"])]
    if stored.empty:
        return ["SVRG and SAGA are left out, as their n × d table of gradients is costly here."]
    return [
        f"{row['method'].upper()}'s is {prose.size(estimate_in(row, 'error'))}. It starts with "
        f"{row['starting_state']}, evaluates {row['gradients']:,.0f} gradients and stores "
        f"{row['memory']:,.0f} numbers."
        for _, row in stored.iterrows()
    ]


def _variances(rows: pd.DataFrame) -> Variances:
    found = {
        (row["step_size"], row["method"]): estimate_in(row, "variance", "variance_")
        for _, row in rows.iterrows()
    }
    return {step: (found[step, "sgdo"], found[step, "sgd"]) for step, _ in found}


def _is_halved(reshuffled: Estimate, replaced: Estimate) -> bool:
    return ratios.ratio(replaced, reshuffled).lower > 2


def _last_halved(section: Section, variances: Variances) -> float | None:
    """The step size up to which every one measured halves the variance. It adds to `variances`.

    The figures' step sizes are up to a factor of ten apart, so it bisects the last gap.
    """

    def has_faded(step: float) -> bool:
        rows = section.sweep(variance_reduction, {"step_size": [step]}, methods=("sgdo", "sgd"))
        variances.update(_variances(rows))
        return not _is_halved(*variances[step])

    steps = sorted(variances)
    halved = list(takewhile(lambda step: _is_halved(*variances[step]), steps))
    if not 0 < len(halved) < len(steps):
        return max(halved, default=None)
    low, high = halved[-1], steps[len(halved)]
    between = [step for step in round_numbers(low, high, _FINE_STEPS) if low < step < high]
    return [low, *between][bisect_left(between, True, key=has_faded)]


def _up_to_which_step(variances: Variances, end: float | None, training: float) -> list[str]:
    if not any(each.value for pair in variances.values() for each in pair):
        return ["There is no variance to reduce: every order leaves x* where it is."]
    verdict = f"Even at {at(min(variances))}, it is not shown to halve the variance."
    if end == max(variances):
        verdict = f"It at least halves the variance at every step size measured, up to {at(end)}."
    elif end:
        verdict = f"Up to {at(end)}, it at least halves the variance. Then the reduction fades."
    meaning = (
        "Start an epoch at x*, and average the gradients that it steps along. The variance says "
        "how much this average differs from run to run. Reshuffling uses each row once, so the "
        "rows' gradients nearly cancel, unless large steps carry x away first."
    )
    if training in variances:
        meaning += (
            f" Against sampling with replacement, the variance at {at(training)} is "
            f"{prose.times(ratios.ratio(*variances[training]))}."
        )
    return [verdict, meaning]


def _cost_of_the_last_batch(measurer: Measurer, section: Section, variances: Variances) -> str:
    """Against an epoch whose last step is shortened, so that all rows count equally."""
    settings, n, costs = measurer.settings, measurer.problem.n, []
    shares = np.diff([*range(0, n, settings.batch_size), n]) / settings.batch_size
    for step in sorted({settings.reference_step, settings.training_step} & variances.keys()):
        mended = {"step_size": step * shares[None], "drop_last": False}
        rows = section.sweep(variance_reduction, {"methods": ["sgdo"]}, **mended)
        even = estimate_in(rows.iloc[0], "variance", "variance_")
        costs.append(f"{prose.times(ratios.ratio(variances[step][0], even))} at {at(step)}")
    cause = "dropped" if measurer.options.drop_last else "short"
    return f"The {cause} last batch makes some rows count for more than others." + (
        f" That makes reshuffling's variance {', and '.join(costs)}." if costs else ""
    )


def _reductions(variances: Variances) -> pd.DataFrame:
    rows = [
        {
            "step_size": step,
            **asdict(ratios.ratio(replaced, reshuffled)),
            **reshuffled.columns("reshuffled"),
            **replaced.columns("with_replacement"),
        }
        for step, (reshuffled, replaced) in sorted(variances.items())
    ]
    return pd.DataFrame(rows).assign(confidence=CONFIDENCE)


def _draw_reductions(table: pd.DataFrame, end: float | None, ax: Axes) -> Axes:
    chart = Chart(table, ax, "step_size", {}, "measured")
    chart.draw("value")
    chart.level(1.0, "no reduction", "-")
    chart.level(2.0, "halved", ":")
    if end and end < table["step_size"].max():
        chart.mark(pd.Series(end, table.index), "last step shown to halve it", "-.")
    return chart.finish("variance, with replacement / reshuffled")


@topic(
    "variance",
    share=4,
    needs=[plain_sgd, minimizer_off_kinks],
    divisor=2,
    each="step size and method",
)
def at_optimum(measurer: Measurer, section: Section) -> None:
    settings = measurer.settings
    grid = {"step_size": settings.step_sizes}
    rows = section.sweep(variance_reduction, grid, methods=settings.methods)
    shown = nearest_rows(rows, settings.reference_step)
    replaced = _of_method(shown, "sgd").iloc[0]
    _check(section, "from x*", shown, rows)
    quantity = "epoch error from x*, with replacement"
    section.check(quantity, replaced, _errors(shown)[1], predicted=replaced["prediction"])
    section.say(
        f"At {at(replaced['step_size'])}, reshuffling's epoch error is "
        f"{prose.compared(*_errors(shown))}.",
        *_stored_gradients(shown),
    )
    L, fit_below = measurer.problem.L, small_step_limit(settings.curvature, settings.steps)
    # The opening gives the measured end of the reduction, so no predicted one is marked.
    unmarked = section.table.drop(columns="reduction_ends")
    errors = Plot(section.table, partial(plots.epoch_error, unmarked, L=L, fit_below=fit_below))

    variances = _variances(rows)
    end = _last_halved(section, variances)
    section.answer = _up_to_which_step(variances, end, settings.training_step)
    if measurer.rows_left_over:
        section.answer.append(_cost_of_the_last_batch(measurer, section, variances))
    table = _reductions(variances)
    section.plots = {
        "variance_reduction": Plot(table, partial(_draw_reductions, table, end)),
        "epoch_error_by_step_size": errors,
    }


@topic(
    "variance_by_distance",
    share=2,
    needs=[plain_sgd, minimizer],
    divisor=4,
    each="point and method",
)
def by_distance(measurer: Measurer, section: Section) -> None:
    settings = measurer.settings
    length = float(np.linalg.norm(measurer.problem.minimizer() - measurer.start))
    if not length:
        raise ValueError("the start is x* itself, so there is no line between them")
    rows = section.sweep(
        variance_by_distance,
        {"step_size": [settings.reference_step]},
        distances=(length * np.logspace(-4, 0, settings.points)).tolist(),
        towards=measurer.start,
        methods=settings.methods,
    )
    farthest, start = nearest_rows(rows, length, "distance"), measurer.start_name
    _check(section, f"from {start}", farthest, rows)
    section.say(
        f"From {start}, which is {number(length)} from x*, reshuffling's epoch error at "
        f"{at(settings.reference_step)} is {prose.compared(*_errors(farthest))}."
    )
    section.plot("epoch_error_by_distance", plots.epoch_error, x="distance")


@topic("variance_by_epoch", share=2, needs=[plain_sgd], divisor=4, each="point and method")
def along_run(measurer: Measurer, section: Section) -> None:
    settings = measurer.settings
    last, mu = min(settings.epochs, _LONGEST_RUN), measurer.problem.mu
    wanted = _RELAXATION_TIMES / (mu * last) if mu else 1 / settings.curvature
    step_size = float(f"{min(wanted / settings.steps, 1 / settings.curvature):.2g}")
    epochs = whole_numbers(np.linspace(0, last, settings.points))
    fixed = {"epochs": epochs, "x0": measurer.options.x0, "methods": settings.methods}
    rows = section.sweep(variance_along_run, {"step_size": [step_size]}, **fixed)
    final = rows[rows["epoch"] == last]
    _check(section, f"after {last} epochs", final, rows)
    section.say(
        f"From where one run at {at(step_size)} stands after {last} epochs, reshuffling's epoch "
        f"error is {prose.compared(*_errors(final))}."
    )
    section.plot("epoch_error_by_epoch", plots.epoch_error, x="epoch")


@topic("drift", share=2, needs=[minimizer_off_kinks], each="ordering")
def within_epoch(measurer: Measurer, section: Section) -> None:
    settings = measurer.settings
    rows = section.sweep(
        drift,
        {"step_size": [settings.reference_step], "ordering": ["reshuffle", "replacement"]},
        positions=whole_numbers(np.linspace(1, settings.steps, 2 * settings.points - 1)),
        optimizer=measurer.options.optimizer,
    )
    reshuffled, where = rows[rows["ordering"] == "reshuffle"], at(settings.reference_step)
    if reshuffled.empty:
        raise ValueError(section.table["failure"].iloc[0])
    middle = nearest_rows(reshuffled, settings.steps / 2, "position").iloc[0]
    quantity = f"drift from x*, at position {middle['position']:,.0f}"
    section.check(quantity, middle, estimate_in(middle, "drift"), reshuffled)
    ends = [
        estimate_in(row, "drift") for _, row in rows.iterrows() if row["position"] == settings.steps
    ]
    if len(ends) == 2:
        section.say(f"An epoch at {where} ends at a drift of {prose.compared(ends[0], ends[1])}.")
    section.plot("drift", plots.drift)


@topic(
    "shuffling_variance",
    share=3,
    needs=[plain_sgd, minimizer_off_kinks],
    divisor=8,
    each="step size",
)
def shuffling(measurer: Measurer, section: Section) -> None:
    rows = section.sweep(shuffling_variance, {"step_size": measurer.settings.step_sizes})
    shown = nearest_rows(rows, measurer.settings.reference_step).iloc[0]
    estimate = estimate_in(shown, "estimate")
    section.check("shuffling variance", shown, estimate, rows)
    section.say(
        f"At {at(shown['step_size'])} the shuffling variance is {prose.interval(estimate)}. Its "
        f"counterpart with replacement, σ*², is {number(shown['sigma_squared'])}."
    )
    section.plot("shuffling_variance", plots.shuffling_variance, L=measurer.problem.L)
