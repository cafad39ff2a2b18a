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
from coupling_lab.results import Estimate, caveat_columns
from coupling_lab.sampling.effort import HEAVY_TAIL
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.statistics.exponents import small_step_limit
from coupling_lab.statistics.intervals import FEWEST_REPLICAS
from coupling_lab.sweeps.grid import Grid
from coupling_lab.theory.bounds import smoothness
from coupling_lab.unmet import kinds

_MAPPED_ROWS, _FEWEST_MAP_REPLICAS = 32, 64  # as `coupling_map` has them for a large problem
_MOST_NAMED = 3  # rows that share the lead; among more, none stands out
_OUTLYING = 3  # times any other row's distance; in clean data the leaders are closer
_LADDER_REPLICAS = 256  # with fewer, the lower end at 2/L is mostly noise


def _can_search(measurer: Measurer) -> bool:
    """Without a local bound to rule rows out, every row needs pairs of its own."""
    problem, settings = measurer.problem, measurer.settings
    has_local_bound = measurer.is_plain and not math.isnan(smoothness(problem))
    work = problem.n * FEWEST_REPLICAS * 2 * settings.work * settings.position / settings.steps
    return has_local_bound or work <= costs.WORK_FOR_A_SEARCH


def _verdict(row: pd.Series) -> str:
    """Whether the bound holds, and how much room it leaves."""
    unmet = prose.hypotheses(row)
    outside = f"the theorem does not cover this run (unmet: {', '.join(unmet)})"
    if row["verdict"] == "no bound":
        return "There is no bound here, since it is proved for plain SGD only."
    if row["verdict"] == "violated":
        return f"No. The distance is above the bound{f', but {outside}' if unmet else ''}."
    if HEAVY_TAIL.kind in unmet:
        return "It can't be checked, since a few rare runs carry the distance."
    if row["upper"] > row["bound"]:
        return "It is unclear. The distance may be above the bound or below it."
    if row["verdict"] == "inconclusive":
        return f"It is unclear. The distance is below it, but {outside}, and G is not proved."
    if row["upper"] == 0:
        return "Yes, since the distance is 0."
    room = prose.ratio(Estimate(*[row["bound"]] * 3), prose.limits(row))
    return f"Yes{f', although {outside}' if unmet else ''}. The bound is {room} the distance."


def _explained(
    measurer: Measurer, row: pd.Series, rows: pd.DataFrame, why_not_worst: str | None
) -> list[str]:
    """The paragraphs under the verdict."""
    meaning = "Knowing which row comes next tells you something about where x is. The distance "
    meaning += "measures how much."
    if row["position"] == 0:
        return [f"{meaning} At position 0 no step has been taken, so it is 0."]
    whose = measurer.subject.row_name(row["component"]) if why_not_worst else "the worst row"
    found = (
        f"At {at(row['step_size'])}, after {row['position']:,} steps, the distance for {whose} is "
        f"{prose.measured(prose.limits(row))}"
    )
    if row["verdict"] != "no bound":
        name, batch = "2αG", ""
        if measurer.settings.batch_size > 1:
            name, batch = "2αG/b", " and b is the batch size"
        meaning += f" Theory bounds it by {name}, where no row's gradient is longer than G{batch}."
        found += f", and the bound is {number(row['bound'])}"
    sentences = [f"{found}.", measurer.settings.why_this_step(row["step_size"])]
    if why_not_worst:
        sentences.append(f"Another row may be worse, as {why_not_worst}.")
    if row["verdict"] == "holds" and row["G_source"] == "observed":
        forced = "" if row["assumed"] else ", so the bound could not fail"
        sentences.append(f"G was taken from these same runs{forced}.")
    if violated := rows.loc[rows["verdict"] == "violated", "step_size"].tolist():
        sentences.append(f"The bound is violated at α = {prose.joined(map(number, violated))}.")
    elif len(rows) > 1 and (rows["verdict"] == "holds").all():
        sentences.append(f"The bound holds at all {len(rows)} step sizes measured.")
    return [meaning, " ".join(filter(None, sentences))]


def _remedies(row: pd.Series, best_step: float | None) -> list[str]:
    largest = max(row["step_size"], best_step or 0.0)
    if row["verdict"] == "no bound" or not 0 < row["L"] < math.inf or largest <= 2 / row["L"]:
        return []
    return [
        f"If you rely on the bound, keep the step size at or below {number(2 / row['L'])}. The "
        f"theorem does not cover {at(largest)}."
    ]


def _causes_of_room(row: pd.Series) -> list[str]:
    """The ladder's rungs, as factors whose product is the bound over the distance."""
    sharp, local = row["sharp_bound"], row["local_bound"]
    if row["verdict"] != "holds" or not 0 < row["upper"] < sharp:
        return []
    causes = [
        f"Why does the bound leave room at {at(row['step_size'])}? It supposes that every run has "
        f"used the row already, and only some have. That is a factor of "
        f"{number(row['bound'] / sharp)}."
    ]
    if not 0 < local < sharp:
        return [*causes, "No local bound is tight enough to explain the rest."]
    causes.append(
        "It also supposes that two rows' gradients differ by a full 2G, and that later steps never "
        f"bring two runs closer again. That is a factor of {number(sharp / local)}."
    )
    if local > row["lower"] > 0:
        causes.append(f"All else is a factor of at most {number(local / row['lower'])}.")
    return causes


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
    section.answer = [_verdict(larger), *_explained(measurer, larger, rows, why_not_worst)]
    section.remedies = _remedies(larger, settings.best_step)
    which = f"row {settings.outlier}, the most deviant" if why_not_worst else "worst row"
    for row in [shown] if shown.name == larger.name else [shown, larger]:
        section.check(f"W₁, {which}", row, prose.limits(row), rows)
    section.say(*_causes_of_room(larger), f"Each step size has {section.replicas:,} replicas.")
    if not why_not_worst:
        section.say("The worst row is sought afresh at each. The upper end holds for all rows.")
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
    count = len(result.components)
    which = f"all {n:,} rows" if count == n else f"{count} of the {n:,} rows"
    section.check(
        f"W₁, largest over {len(positions)} positions and {which}",
        rows.iloc[0],
        Estimate(math.nan, result.joint_lower.max(), result.upper.max()),
        bound=result.bound,
        verdict=result.verdict,
        unmet=kinds(result.unmet),
    )
    section.say(
        f"The map is at {at(result.step_size)}, with {section.replicas} pairs in each cell. The "
        "intervals hold cell by cell, not together."
    )
    if count < n:
        section.say("Half the rows shown deviate most from ∇F; the rest are a sample.")

    ranked = result.top_rows(count).assign(confidence=CONFIDENCE)
    if measurer.subject.lines is not None:
        ranked.insert(1, "line", measurer.subject.lines[ranked["component"]])
    named = _name_the_worst(measurer, section, ranked)
    cells = result.to_frame().assign(step_size=result.step_size, p=1, **caveat_columns(result))
    section.plots = {
        "map_lower": Plot(cells, partial(plots.coupling_map, result, end="lower")),
        "map_upper": Plot(cells, partial(plots.coupling_map, result, end="upper")),
        "top_rows": Plot(ranked, partial(plots.top_rows, result, count=named)),
    }


def _name_the_worst(measurer: Measurer, section: Section, ranked: pd.DataFrame) -> int:
    """Say which of the `ranked` rows lead, or that they tie. Returns how many were named."""
    tied = int(np.flatnonzero(ranked["upper"] >= ranked["lower"].max())[-1]) + 1
    leaders, others = ranked[:tied], ranked[tied:]
    where = f"At {at(measurer.settings.reference_step)}, averaged over the epoch,"
    among = f"the {len(ranked):,} rows{' compared' if len(ranked) < measurer.problem.n else ''}"
    if tied > _MOST_NAMED or not leaders["lower"].min() > others["upper"].max():
        section.answer = [
            f"No single row is clearly the worst. {where} {tied:,} of {among} tie, as far as "
            "their intervals can tell."
        ]
        return 0
    names = prose.joined(map(measurer.subject.row_name, leaders["component"]))
    section.answer = [f"{where} the worst of {among} {'is' if tied == 1 else 'are'} {names}."]
    if leaders["lower"].min() > _OUTLYING * others["upper"].max():
        section.remedies = [
            f"Check {names} for a mistake in the data. The distance there is over {_OUTLYING} "
            f"times that of any other of {among}."
        ]
    return tied
