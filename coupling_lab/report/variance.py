"""The third link: an epoch near x* has almost no variance."""

from functools import partial

import numpy as np
import pandas as pd

from coupling_lab import plots
from coupling_lab.exponents import small_step_limit
from coupling_lab.measurements.drift import drift
from coupling_lab.measurements.shuffling_variance import shuffling_variance
from coupling_lab.measurements.variance import variance_reduction
from coupling_lab.measurements.variance_profiles import variance_along_run, variance_by_distance
from coupling_lab.report import opening, prose
from coupling_lab.report.measurer import Measurer, nearest_rows
from coupling_lab.report.prose import at, estimate_in, number
from coupling_lab.report.section import Check, Plot, Section
from coupling_lab.results import Estimate

_RELAXATION_TIMES = 3  # of 1/(αμ) steps each, so that the run nears x* without idling there
_LONGEST_RUN = 256  # epochs


def _of_method(rows: pd.DataFrame, method: str) -> pd.DataFrame:
    return rows[rows["method"] == method]


def _errors(rows: pd.DataFrame) -> tuple[Estimate, Estimate]:
    """Without and with replacement, from the rows of one setting."""
    reshuffled, replaced = (_of_method(rows, method).iloc[0] for method in ("sgdo", "sgd"))
    return estimate_in(reshuffled, "error"), estimate_in(replaced, "error")


def _check(start: str, shown: pd.DataFrame, rows: pd.DataFrame) -> Check:
    row, quantity = _of_method(shown, "sgdo").iloc[0], f"epoch error {start}"
    error = estimate_in(row, "error")
    return Check.of_row(quantity, at(row["step_size"]), error, row, _of_method(rows, "sgdo"))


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


def at_optimum(measurer: Measurer) -> Section:
    settings, replicas = measurer.settings, measurer.settings.fewer_replicas(8)
    grid, methods = {"step_size": settings.step_sizes}, settings.methods
    table, rows = measurer.sweep(variance_reduction, grid, replicas=replicas, methods=methods)
    shown = nearest_rows(rows, settings.reference_step)
    replaced = _of_method(shown, "sgd").iloc[0]
    where = at(replaced["step_size"])
    checks = [
        _check("from x*", shown, rows),
        Check(
            "epoch error from x*, with replacement",
            where,
            _errors(shown)[1],
            replaced["prediction"],
        ),
    ]
    sentences = [
        f"At {where}, SGDo's epoch error is {prose.compared(*_errors(shown))}.",
        *_stored_gradients(shown),
        f"Each step size and method has {replicas:,} replicas.",
    ]
    errors = {step: _errors(rows[rows["step_size"] == step]) for step in rows["step_size"].unique()}
    third_sentence = opening.up_to_which_step(errors, rows["reduction_ends"].max())
    fit_below = small_step_limit(settings.curvature, settings.steps)
    plot = Plot(table, partial(plots.epoch_error, table, L=measurer.problem.L, fit_below=fit_below))
    return Section(checks, sentences, {"epoch_error_by_step_size": plot}, [third_sentence])


def by_distance(measurer: Measurer) -> Section:
    settings, replicas = measurer.settings, measurer.settings.fewer_replicas(16)
    length = float(np.linalg.norm(measurer.problem.minimizer() - measurer.start))
    if not length:
        raise ValueError("the start is x* itself, so there is no line between them")
    table, rows = measurer.sweep(
        variance_by_distance,
        {"step_size": [settings.reference_step]},
        distances=(length * np.logspace(-4, 0, settings.points)).tolist(),
        towards=measurer.start,
        replicas=replicas,
        methods=settings.methods,
    )
    farthest, start = nearest_rows(rows, length, "distance"), measurer.start_name
    sentences = [
        f"From {start}, which is {number(length)} from x*, SGDo's epoch error at "
        f"{at(settings.reference_step)} is {prose.compared(*_errors(farthest))}.",
        f"Each point and method has {replicas:,} replicas.",
    ]
    plot = Plot(table, partial(plots.epoch_error, table, x="distance"))
    check = _check(f"from {start}", farthest, rows)
    return Section([check], sentences, {"epoch_error_by_distance": plot})


def along_run(measurer: Measurer) -> Section:
    settings, replicas = measurer.settings, measurer.settings.fewer_replicas(16)
    last, mu = min(settings.epochs, _LONGEST_RUN), measurer.problem.mu
    wanted = _RELAXATION_TIMES / (mu * last) if mu else 1 / settings.curvature
    step_size = float(f"{min(wanted / settings.steps, 1 / settings.curvature):.2g}")
    table, rows = measurer.sweep(
        variance_along_run,
        {"step_size": [step_size]},
        epochs=np.unique(np.linspace(0, last, settings.points).round().astype(int)).tolist(),
        x0=measurer.options.x0,
        replicas=replicas,
        methods=settings.methods,
    )
    final = rows[rows["epoch"] == last]
    sentences = [
        f"From where one run at {at(step_size)} stands after {last} epochs, SGDo's epoch error is "
        f"{prose.compared(*_errors(final))}.",
        f"Each point and method has {replicas:,} replicas.",
    ]
    plot = Plot(table, partial(plots.epoch_error, table, x="epoch"))
    check = _check(f"after {last} epochs", final, rows)
    return Section([check], sentences, {"epoch_error_by_epoch": plot})


def within_epoch(measurer: Measurer) -> Section:
    settings, replicas = measurer.settings, measurer.settings.fewer_replicas(4)
    positions = np.linspace(1, settings.steps, 2 * settings.points - 1).round().astype(int)
    table, rows = measurer.sweep(
        drift,
        {"step_size": [settings.reference_step], "ordering": ["reshuffle", "replacement"]},
        positions=np.unique(positions).tolist(),
        optimizer=measurer.options.optimizer,
        replicas=replicas,
    )
    reshuffled, where = rows[rows["ordering"] == "reshuffle"], at(settings.reference_step)
    if reshuffled.empty:
        raise ValueError(table["failure"].iloc[0])
    middle = nearest_rows(reshuffled, settings.steps / 2, "position").iloc[0]
    quantity = f"drift from x*, at position {middle['position']:,.0f}"
    check = Check.of_row(quantity, where, estimate_in(middle, "drift"), middle, reshuffled)
    sentences = [f"Each ordering has {replicas:,} replicas."]
    ends = [
        estimate_in(row, "drift") for _, row in rows.iterrows() if row["position"] == settings.steps
    ]
    if len(ends) == 2:
        end = f"An epoch at {where} ends at a drift of {prose.compared(ends[0], ends[1])}."
        sentences.insert(0, end)
    return Section([check], sentences, {"drift": Plot(table, partial(plots.drift, table))})


def shuffling(measurer: Measurer) -> Section:
    settings, replicas = measurer.settings, measurer.settings.fewer_replicas(32)
    grid = {"step_size": settings.step_sizes}
    table, rows = measurer.sweep(shuffling_variance, grid, replicas=replicas)
    shown = nearest_rows(rows, settings.reference_step).iloc[0]
    estimate, where = estimate_in(shown, "estimate"), at(shown["step_size"])
    sentences = [
        f"At {where} the shuffling variance is {prose.interval(estimate)}. Its counterpart with "
        f"replacement, σ*², is {number(shown['sigma_squared'])}.",
        f"Each step size has {replicas:,} replicas.",
    ]
    plot = Plot(table, partial(plots.shuffling_variance, table, L=measurer.problem.L))
    check = Check.of_row("shuffling variance", where, estimate, shown, rows)
    return Section([check], sentences, {"shuffling_variance": plot})
