"""The three sentences that open a report. Each reads a measurement's rows, verdicts included."""

import math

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
            f"{lower} and {upper} in W₁; its gradient is the furthest from the mean at the start, "
            f"but another row may be worse, as {why_not_worst}."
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
        return f"{causes[0]}, and no local bound below the sharp one accounts for the rest"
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
    bound, unmet = f"The bound {bound_name} = {number(row['bound'])}", prose.hypotheses(row["unmet"])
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
    orders = {step: prose.order(*pair) for step, pair in errors.items()}
    steps = list(orders)
    count = next((k for k, step in enumerate(steps) if orders[step] != "smaller"), len(steps))
    predicted = ""
    if math.isfinite(predicted_end):
        predicted = f"; the small-step law, extrapolated, ends the reduction at {at(predicted_end)}"
    if count == len(steps):
        which = "the one step size measured," if count == 1 else "every step size measured, up to"
        return f"From x*, reshuffling reduces the variance at {which} {at(steps[-1])}{predicted}."
    is_raised = orders[steps[count]] == "larger"
    if count == 0:
        found = "reshuffling raises the variance" if is_raised else "no variance reduction is resolved"
        return f"From x*, {found} at the smallest step size measured, {at(steps[0])}{predicted}."
    beyond = "it raises it" if is_raised else "no reduction is resolved"
    return (
        f"From x*, reshuffling reduces the variance at every step size measured up to "
        f"{at(steps[count - 1])}, and at {number(steps[count])} {beyond}{predicted}."
    )
