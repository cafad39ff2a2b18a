"""The first link: conditioning on the next row barely moves the iterate."""

import math
from functools import partial

import numpy as np
import pandas as pd

from coupling_lab import plots
from coupling_lab.errors import TooLargeError
from coupling_lab.exponents import small_step_limit
from coupling_lab.intervals import FEWEST_REPLICAS
from coupling_lab.measurements.distance import WORST, coupling_distance
from coupling_lab.measurements.mapping import coupling_map
from coupling_lab.report import costs, opening, prose
from coupling_lab.report.measurer import CONFIDENCE, Measurer, nearest_rows
from coupling_lab.report.prose import at, number
from coupling_lab.report.section import Check, Plot, Section
from coupling_lab.results import Estimate
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.theory.bounds import smoothness

_MAPPED_ROWS, _FEWEST_MAP_REPLICAS = 32, 64  # as `coupling_map` has them for a large problem
_ROWS_LISTED = 5


def _can_search(measurer: Measurer) -> bool:
    """Without a local bound to rule rows out, every row needs pairs of its own."""
    problem, settings = measurer.problem, measurer.settings
    has_local_bound = measurer.is_plain and not math.isnan(smoothness(problem))
    work = problem.n * FEWEST_REPLICAS * 2 * settings.work * settings.position / settings.steps
    return has_local_bound or work <= costs.WORK_FOR_A_SEARCH


def ladder(measurer: Measurer) -> Section:
    settings = measurer.settings
    replicas = settings.fewer_replicas(2) if settings.is_costly else settings.fewer_replicas(4, 128)
    fixed = {"position": settings.position, "p": 1, "replicas": replicas, **measurer.run}
    sweep = partial(measurer.sweep, coupling_distance, {"step_size": settings.step_sizes}, **fixed)
    try:
        found = sweep(component=WORST) if _can_search(measurer) else None
    except TooLargeError:
        found = None
    table, rows = found or sweep(component=settings.outlier)
    too_many = (
        f"searching all {measurer.problem.n:,} costs too much without a local bound, and this one "
        f"only has the most deviant gradient at {measurer.start_name}"
    )

    rows = rows.astype({"position": int, "component": int})
    shown, larger = (
        nearest_rows(rows, step).iloc[0]
        for step in (settings.reference_step, settings.training_step)
    )
    row_name = measurer.subject.row_name(shown["component"])
    bound_name = "2αG" if settings.batch_size == 1 else "2αG/b"
    first_sentences = [
        opening.how_far(shown, row_name, None if found else too_many),
        opening.how_much_room(shown, bound_name),
    ]
    quantity = "W₁, worst row" if found else f"W₁, row {settings.outlier}, the most deviant"
    checks = [
        Check.of_row(quantity, at(row["step_size"]), opening.limits(row), row, rows)
        for row in {row["step_size"]: row for row in (shown, larger)}.values()
    ]
    sentences = [f"Each step size has {replicas:,} replicas."]
    if found:
        sentences.append(
            "The worst row is sought afresh at each, and ladder.csv names it. The upper end holds "
            "for all rows, so it can be far too high where the local bound is loose, as near 2/L."
        )
    # Over many decades of α, the rungs would lie on top of each other.
    plot = Plot(table, partial(plots.ladder, table, relative=bool((rows["bound"] > 0).all())))
    return Section(checks, sentences, {"ladder": plot}, first_sentences)


def distance(measurer: Measurer) -> Section:
    settings = measurer.settings
    table, rows = measurer.sweep(
        coupling_distance,
        {"step_size": settings.step_sizes, "p": [1, 2]},
        position=settings.position,
        component=settings.component,
        replicas=settings.replicas,
        **measurer.run,
    )
    shown = nearest_rows(rows, settings.reference_step).iloc[-1]
    quantity = f"W{'₁' if shown['p'] == 1 else '₂'}, row {settings.component}"
    check = Check.of_row(quantity, at(shown["step_size"]), opening.limits(shown), shown, rows)
    sentences = [
        f"These figures are for {measurer.subject.row_name(settings.component)} at position "
        f"{settings.position:,}. Each step size has {settings.replicas:,} replicas."
    ]
    fit_below = small_step_limit(settings.curvature, settings.position) * measurer.is_plain
    draw = partial(plots.distance, table, fit_below=fit_below)
    figures = {"step_size": Plot(table, draw)}
    if (rows["bound"] > 0).any():
        figures["step_size_relative"] = Plot(table, partial(draw, relative=True))
    return Section([check], sentences, figures)


def _rows_to_map(measurer: Measurer) -> list[int] | None:
    """None leaves the choice to `coupling_map`, which would take all rows of a small problem."""
    problem, is_costly = measurer.problem, measurer.settings.is_costly
    half = _MAPPED_ROWS // (8 if is_costly else 2)
    if problem.n <= 2 * half or (has_kernel(problem, measurer.options.optimizer) and not is_costly):
        return None
    deviations = problem.gradient_distances(measurer.start, problem.full_gradient(measurer.start))
    ranks = [*range(half), *np.linspace(half, problem.n - 1, half).astype(int)]
    return np.sort(np.argsort(-deviations, kind="stable")[ranks]).tolist()


def whole_map(measurer: Measurer) -> Section:
    settings, n = measurer.settings, measurer.problem.n
    grid = np.linspace(0, settings.steps - 1, 4 * settings.points - 3)
    positions = np.unique(grid.round().astype(int)).tolist()
    replicas = settings.fewer_replicas(16, least=_FEWEST_MAP_REPLICAS)
    result = measurer.result(
        coupling_map,
        settings.reference_step,
        positions=positions,
        components=_rows_to_map(measurer),
        p=1,
        replicas=replicas,
        **measurer.run,
    )
    count, unmet = len(result.components), "; ".join(result.unmet)
    which = f"all {n:,} rows" if count == n else f"{count} of the {n:,} rows"
    check = Check(
        f"W₁, largest over {len(positions)} positions and {which}",
        at(result.step_size),
        Estimate(math.nan, result.joint_lower.max(), result.upper.max()),
        bound=result.bound,
        verdict=result.verdict,
        unmet=prose.hypotheses(unmet),
    )
    sentences = [
        f"The map is at {at(result.step_size)}, with {replicas} pairs in each cell. The intervals "
        "hold cell by cell, not together. The table lists the rows with the largest estimated "
        "shift, as means over the positions; near ties may be in any order."
    ]
    if count < n:
        sentences.append("Half the rows shown deviate most from ∇F; the rest are a sample.")

    ranked = result.top_rows(count).assign(confidence=CONFIDENCE)
    if measurer.subject.lines is not None:
        ranked.insert(1, "line", measurer.subject.lines[ranked["component"]])
    premises = {"G": result.G, "G_source": result.G_source, "unmet": unmet}
    cells = result.to_frame().assign(step_size=result.step_size, p=1, **premises)
    cells["assumed"] = "; ".join(result.assumed)
    figures = {
        "map_lower": Plot(cells, partial(plots.coupling_map, result, end="lower")),
        "map_upper": Plot(cells, partial(plots.coupling_map, result, end="upper")),
        "top_rows": Plot(ranked, partial(plots.top_rows, result)),
    }
    return Section([check], sentences, figures, listing=_listing(ranked.head(_ROWS_LISTED)))


def _listing(top: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "mean shift": top["mean_shift"].map(number),
        "limits on W₁": [prose.measured(opening.limits(row)) for _, row in top.iterrows()],
        "‖∇fᵣ − ∇F‖": top["gradient_deviation"].map(number),
    }
    return top.filter(["component", "line"]).rename(columns={"component": "row"}).assign(**columns)
