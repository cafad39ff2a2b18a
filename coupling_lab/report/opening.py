"""The three sentences that open a report. Each reads a measurement's rows, verdicts included."""

import math
from itertools import takewhile

import pandas as pd

from coupling_lab.report import prose
from coupling_lab.report.prose import at, number
from coupling_lab.results import Estimate


def limits(row: pd.Series) -> Estimate:
    """A distance has no estimate that could be quoted as its value."""
    return Estimate(math.nan, row["lower"], row["upper"])


def how_far(row: pd.Series, row_name: str, why_not_worst: str | None) -> str:
    if row["position"] == 0:
        return "At position 0 no step has been taken, so no row moves the iterate at all."
    where = f"At {at(row['step_size'])} and position {row['position']:,}"
    lower, upper = number(row["lower"]), number(row["upper"])
    if why_not_worst:
        return (
            f"{where}, knowing that {row_name} comes next moves the iterate's law by between "
            f"{lower} and {upper} in W₁; another row may be worse, as {why_not_worst}."
        )
    return (
        f"{where}, knowing which row comes next moves the iterate's law by between {lower} and "
        f"{upper} in W₁ for the worst row; the worst found is {row_name}."
    )


def _causes_of_room(row: pd.Series) -> str:
    """The ladder's rungs, as factors whose product is the room."""
    sharp, local = row["sharp_bound"], row["local_bound"]
    causes = [f"a factor of {number(row['bound'] / sharp)} as the row may not have been used yet"]
    if not 0 < local < sharp:
        return f"{causes[0]}, and no local bound is tight enough to explain the rest"
    causes.append(
        f"{number(sharp / local)} from putting 2G for the difference of two gradients and "
        "ignoring contraction"
    )
    if local > row["lower"] > 0:
        causes.append(f"at most {number(local / row['lower'])} from all else")
    return f"{', '.join(causes[:-1])}, and {causes[-1]}"


def how_much_room(row: pd.Series, bound_name: str) -> str:
    if row["verdict"] == "no bound":
        return f"The bound {bound_name} is proved for plain SGD only, so there is none here."
    bound, unmet = (
        f"The bound {bound_name} = {number(row['bound'])}",
        prose.hypotheses(row["unmet"]),
    )
    outside = f"outside the theorem (unmet: {', '.join(unmet)})"
    caveat = f", {outside}" if unmet else ""
    if row["verdict"] == "violated":
        return f"{bound} is violated{caveat}: the whole interval lies above it."
    if row["upper"] > row["bound"]:
        return f"{bound} lies within that interval{caveat}, so the check is inconclusive."
    if row["verdict"] == "inconclusive":
        return (
            f"{bound} is not exceeded, but that is inconclusive: G was observed in these same "
            f"runs, which are {outside}."
        )
    if row["upper"] == 0:
        return f"{bound} holds trivially, as the distance is 0."
    room = prose.ratio(Estimate(*[row["bound"]] * 3), limits(row))
    holds = "holds, as it must with an observed G," if row["G_source"] == "observed" else "holds"
    if row["G_source"] == "observed" and row["assumed"]:
        holds = "holds, with an observed G,"
    holds += f", though {outside}," if unmet else ""
    has_room = row["upper"] < row["sharp_bound"]
    causes = f": {_causes_of_room(row)}" if has_room else ""
    return f"{bound} {holds} and is {room} that distance{causes}."


def up_to_which_step(errors: dict[float, tuple[Estimate, Estimate]], predicted_end: float) -> str:
    """`errors` holds the epoch errors without and with replacement, at rising step sizes."""
    steps = list(errors)
    reduced = list(takewhile(lambda step: prose.order(*errors[step]) == "smaller", steps))
    halved = list(
        takewhile(lambda step: 2 * errors[step][0].upper <= errors[step][1].lower, reduced)
    )
    end = ""
    if math.isfinite(predicted_end):
        end = f"; the small-step law predicts that the reduction fades near {number(predicted_end)}"
    if len(reduced) < len(steps):
        step = steps[len(reduced)]
        is_raised = prose.order(*errors[step]) == "larger"
        beyond = (
            "reshuffling raises the variance" if is_raised else "no variance reduction is resolved"
        )
        if not reduced:
            return f"From x*, at the smallest step size measured, {at(step)}, {beyond}{end}."
        end = f", and at {number(step)} {beyond}{end}"
    by_half = ""
    if halved:
        until = "" if halved == reduced else f" up to {number(halved[-1])}"
        by_half = f" (by half or more{until})"
    return (
        "From x*, reshuffling reduces an epoch's variance at every step size measured up to "
        f"{at(reduced[-1])}{by_half}{end}."
    )
