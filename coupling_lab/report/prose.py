"""Numbers, verdicts and comparisons in words, and the three sentences that open a report.

A *row* is one row of a sweep's table, with its measurement's own verdict. The *room* is the bound
over the distance. A difference is *resolved* if the two intervals are apart.
"""

import math
import re
from collections.abc import Iterable
from itertools import takewhile

import pandas as pd

from coupling_lab.results import Estimate
from coupling_lab.sampling.effort import HEAVY_TAIL

_VERDICTS = ("violated", "inconclusive", "holds", "no bound")


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    text = f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e7 else f"{rounded:.3g}"
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("-", "−").replace("inf", "∞")


def interval(estimate: Estimate) -> str:
    return f"{number(estimate.value)} [{number(estimate.lower)}, {number(estimate.upper)}]"


def size(estimate: Estimate) -> str:
    """For a squared quantity, which the measurements give as 0 once it is lost in rounding."""
    if math.isinf(estimate.upper):
        return f"{measured(estimate)}, as rare runs carry it"
    return interval(estimate) if estimate.value else "0 to within rounding"


def measured(estimate: Estimate) -> str:
    """A table's cell. A size that is not told apart from 0 shows only its upper limit."""
    if math.isinf(estimate.upper):
        return f"at least {number(estimate.lower)}" if estimate.lower > 0 else "unknown"
    if estimate.lower == 0:
        return f"at most {number(estimate.upper)}" if estimate.upper else "0"
    if math.isnan(estimate.value):
        return f"{number(estimate.lower)} to {number(estimate.upper)}"
    return interval(estimate)


def estimate_in(row: pd.Series, name: str, prefix: str = "") -> Estimate:
    return Estimate(row[name], row[f"{prefix}lower"], row[f"{prefix}upper"])


def joined(parts: Iterable[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def at(step_size: float) -> str:
    return f"α = {number(step_size)}"


def hypotheses(unmet: str) -> tuple[str, ...]:
    """The names of those in a table's entry under `unmet`."""
    return tuple(dict.fromkeys(words.partition(": ")[0] for words in unmet.split("; ") if words))


def tally(verdicts: pd.Series) -> str:
    """Count the verdicts at all settings, if there are several and any has a bound."""
    counts, total = verdicts.value_counts(), len(verdicts)
    found = [name for name in _VERDICTS if name in counts]
    if total == 1 or found == ["no bound"]:
        return ""
    if len(found) == 1:
        return f"at all {total} settings"
    return f"of {total} settings, {joined(f'{name} at {counts[name]}' for name in found)}"


def order(first: Estimate, second: Estimate) -> str:
    """The first is "smaller" or "larger" only if the intervals are apart."""
    if first.upper < second.lower:
        return "smaller"
    return "larger" if first.lower > second.upper else "unresolved"


def ratio(high: Estimate, low: Estimate) -> str:
    """The range of high/low that the two intervals allow. The upper end of `low` is positive."""
    least = number(high.lower / low.upper)
    if low.lower <= 0 or math.isinf(high.upper):
        return f"at least {least} times"
    most = number(high.upper / low.lower)
    return f"{least} times" if least == most else f"{least} to {most} times"


def compared(first: Estimate, second: Estimate, second_name: str = "with replacement") -> str:
    """Both values, and by how much the first is smaller or larger if the intervals are apart."""
    values, direction = f"{size(first)}, against {size(second)} {second_name}", order(first, second)
    if direction == "unresolved":
        return f"{values}; the intervals overlap"
    low, high = (first, second) if direction == "smaller" else (second, first)
    return f"{values}: {ratio(high, low)} {direction}" if low.value else values


def sentence(text: str) -> str:
    """A library message as a sentence."""
    first = text.partition(" ")[0]
    is_word = first.isascii() and first.isalpha() and len(first) > 1
    return f"{text[0].upper() if is_word else text[0]}{text[1:].rstrip('.')}."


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
        hypotheses(row["unmet"]),
    )
    outside = f"outside the theorem (unmet: {', '.join(unmet)})"
    caveat = f", {outside}" if unmet else ""
    if row["verdict"] == "violated":
        return f"{bound} is violated{caveat}: the whole interval lies above it."
    if HEAVY_TAIL in row["unmet"]:
        return f"{bound} can't be checked, as a few rare runs carry the distance."
    if row["upper"] > row["bound"]:
        return f"{bound} lies within that interval{caveat}, so the check is inconclusive."
    if row["verdict"] == "inconclusive":
        return (
            f"{bound} is not exceeded, but that is inconclusive: G was observed in these same "
            f"runs, which are {outside}."
        )
    if row["upper"] == 0:
        return f"{bound} holds trivially, as the distance is 0."
    room = ratio(Estimate(*[row["bound"]] * 3), limits(row))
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
    reduced = list(takewhile(lambda step: order(*errors[step]) == "smaller", steps))
    halved = list(
        takewhile(lambda step: 2 * errors[step][0].upper <= errors[step][1].lower, reduced)
    )
    end = ""
    if math.isfinite(predicted_end):
        end = f"; the small-step law predicts that the reduction fades near {number(predicted_end)}"
    if len(reduced) < len(steps):
        step = steps[len(reduced)]
        is_raised = order(*errors[step]) == "larger"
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
