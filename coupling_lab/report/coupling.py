"""The first link: conditioning on the next row barely moves the iterate."""

import math
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from coupling_lab import plots
from coupling_lab.errors import TooLargeError
from coupling_lab.measurements.distance import WORST, coupling_distance
from coupling_lab.measurements.mapping import coupling_map
from coupling_lab.report import costs, prose
from coupling_lab.report.measurer import (
    CONFIDENCE,
    Measurer,
    time_for_many_runs,
)
from coupling_lab.report.prose import at, number
from coupling_lab.report.settings import whole_numbers
from coupling_lab.report.topics import Plot, Section, nearest_rows, topic
from coupling_lab.results import Estimate
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.statistics.exponents import small_step_limit
from coupling_lab.statistics.intervals import FEWEST_REPLICAS
from coupling_lab.sweeps.grid import Grid
from coupling_lab.theory.bounds import smoothness

_MAPPED_ROWS, _FEWEST_MAP_REPLICAS = 32, 64  # as `coupling_map` has them for a large problem
_ROWS_LISTED = 5
_LADDER_REPLICAS = 256  # with fewer, the lower end at 2/L is mostly noise


def _can_search(measurer: Measurer) -> bool:
    """Without a local bound to rule rows out, every row needs pairs of its own."""
    problem, settings = measurer.problem, measurer.settings
    has_local_bound = measurer.is_plain and not math.isnan(smoothness(problem))
    work = problem.n * FEWEST_REPLICAS * 2 * settings.work * settings.position / settings.steps
    return has_local_bound or work <= costs.WORK_FOR_A_SEARCH


@topic("ladder", share=20, divisor=2)
def ladder(measurer: Measurer, section: Section) -> None:
    settings = measurer.settings
    if not (settings.is_costly or measurer.options.quick):
        section.replicas = max(section.replicas, min(2 * settings.replicas, _LADDER_REPLICAS))
    fixed = {"position": settings.position, "p": 1, **measurer.run}
    sweep = partial(section.sweep, coupling_distance, {"step_size": settings.step_sizes}, **fixed)
    rows, why_not_worst = None, None
    with suppress(TooLargeError):
        rows = sweep(component=WORST) if _can_search(measurer) else None
    if rows is None:
        rows = sweep(component=settings.outlier)
        why_not_worst = (
            f"searching all {measurer.problem.n:,} costs too much without a local bound, and this "
            f"one only has the most deviant gradient at {measurer.start_name}"
        )

    rows = rows.astype({"position": int, "component": int})
    shown = nearest_rows(rows, settings.reference_step).iloc[0]
    larger = nearest_rows(rows, settings.training_step).iloc[0]
    section.opening = [
        prose.how_far(shown, measurer.subject.row_name(shown["component"]), why_not_worst),
        prose.how_much_room(shown, "2αG" if settings.batch_size == 1 else "2αG/b"),
    ]
    which = f"row {settings.outlier}, the most deviant" if why_not_worst else "worst row"
    for row in [shown] if shown.name == larger.name else [shown, larger]:
        section.check(f"W₁, {which}", row, prose.limits(row), rows)
    section.say(f"Each step size has {section.replicas:,} replicas.")
    if not why_not_worst:
        section.say(
            "The worst row is sought afresh at each, and ladder.csv names it. The upper end holds "
            "for all rows."
        )
    # Over many decades of α, the rungs would lie on top of each other.
    section.plot("ladder", plots.ladder, relative=bool((rows["bound"] > 0).all()))


@topic("distance", share=15, each="step size")
def distance(measurer: Measurer, section: Section) -> None:
    settings = measurer.settings
    grid: Grid = {"step_size": settings.step_sizes, "p": [1, 2]}
    where = {"position": settings.position, "component": settings.component}
    rows = section.sweep(coupling_distance, grid, **where, **measurer.run)
    shown = nearest_rows(rows, settings.reference_step).iloc[-1]
    quantity = f"W{'₁' if shown['p'] == 1 else '₂'}, row {settings.component}"
    section.check(quantity, shown, prose.limits(shown), rows)
    section.say(
        f"These figures are for {measurer.subject.row_name(settings.component)} at position "
        f"{settings.position:,}."
    )
    fit_below = small_step_limit(settings.curvature, settings.position) * measurer.is_plain
    section.plot("step_size", plots.distance, fit_below=fit_below)
    if (rows["bound"] > 0).any():
        section.plot("step_size_relative", plots.distance, relative=True)


def _rows_to_map(measurer: Measurer) -> list[int] | None:
    """None leaves the choice to `coupling_map`, which would take all rows of a small problem."""
    problem, is_costly = measurer.problem, measurer.settings.is_costly
    half = _MAPPED_ROWS // (8 if is_costly else 2)
    if problem.n <= 2 * half or (has_kernel(problem, measurer.options.optimizer) and not is_costly):
        return None
    deviations = problem.gradient_distances(measurer.start, problem.full_gradient(measurer.start))
    ranks = [*range(half), *np.linspace(half, problem.n - 1, half).astype(int)]
    return np.sort(np.argsort(-deviations, kind="stable")[ranks]).tolist()


@topic("map", share=8, needs=[time_for_many_runs])
def whole_map(measurer: Measurer, section: Section) -> None:
    settings, n = measurer.settings, measurer.problem.n
    section.replicas = settings.fewer_replicas(4, least=_FEWEST_MAP_REPLICAS)
    positions = whole_numbers(np.linspace(0, settings.steps - 1, 4 * settings.points - 3))
    fixed = {"positions": positions, "components": _rows_to_map(measurer), "p": 1, **measurer.run}
    rows = section.sweep(coupling_map, {"step_size": [settings.reference_step]}, **fixed)
    (result,) = section.results
    count, unmet = len(result.components), "; ".join(result.unmet)
    which = f"all {n:,} rows" if count == n else f"{count} of the {n:,} rows"
    section.check(
        f"W₁, largest over {len(positions)} positions and {which}",
        rows.iloc[0],
        Estimate(math.nan, result.joint_lower.max(), result.upper.max()),
        bound=result.bound,
        verdict=result.verdict,
        unmet=prose.hypotheses(unmet),
    )
    section.say(
        f"The map is at {at(result.step_size)}, with {section.replicas} pairs in each cell. The "
        "intervals hold cell by cell, not together. The table lists the rows with the largest "
        "estimated shift, as means over the positions; near ties may be in any order."
    )
    if count < n:
        section.say("Half the rows shown deviate most from ∇F; the rest are a sample.")

    ranked = result.top_rows(count).assign(confidence=CONFIDENCE)
    if measurer.subject.lines is not None:
        ranked.insert(1, "line", measurer.subject.lines[ranked["component"]])
    premises = {"G": result.G, "G_source": result.G_source, "unmet": unmet}
    cells = result.to_frame().assign(step_size=result.step_size, p=1, **premises)
    cells["assumed"] = "; ".join(result.assumed)
    section.plots = {
        "map_lower": Plot(cells, partial(plots.coupling_map, result, end="lower")),
        "map_upper": Plot(cells, partial(plots.coupling_map, result, end="upper")),
        "top_rows": Plot(ranked, partial(plots.top_rows, result)),
    }
    section.listing = _listing(ranked.head(_ROWS_LISTED))


def _listing(top: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "mean shift": top["mean_shift"].map(number),
        "limits on W₁": [prose.measured(prose.limits(row)) for _, row in top.iterrows()],
        "‖∇fᵣ − ∇F‖": top["gradient_deviation"].map(number),
    }
    return top.filter(["component", "line"]).rename(columns={"component": "row"}).assign(**columns)
