"""Numbers, verdicts and comparisons in words.

A *row* is one row of a sweep's table, with its measurement's own verdict. A difference is
*resolved* if the two intervals are apart.
"""

import math
import re
from collections.abc import Iterable

import pandas as pd

from coupling_lab.results import Estimate
from coupling_lab.unmet import kinds, of_cell

_VERDICTS = ("violated", "inconclusive", "holds", "no bound")


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    text = f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e7 else f"{rounded:.3g}"
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("-", "−").replace("inf", "∞")


def interval(estimate: Estimate) -> str:
    if number(estimate.lower) == number(estimate.upper):
        return number(estimate.value)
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


def hypotheses(row: pd.Series) -> tuple[str, ...]:
    """The kinds of those that are unmet."""
    return kinds(of_cell(row["unmet"]))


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


def times(quotient: Estimate) -> str:
    """A ratio with its limits, in words that can follow "is"."""
    if quotient.upper < 1:
        ends = (
            1 / end if end else math.inf for end in (quotient.value, quotient.upper, quotient.lower)
        )
        quotient, direction = Estimate(*ends), "smaller"
    elif quotient.lower > 1:
        direction = "larger"
    else:
        return "not clearly different"
    if math.isinf(quotient.lower):
        return direction
    if math.isinf(quotient.upper):
        return f"at least {number(quotient.lower)} times {direction}"
    limits = f"{number(quotient.lower)} to {number(quotient.upper)}"
    return f"{number(quotient.value)} times {direction} ({limits})"


def compared(first: Estimate, second: Estimate) -> str:
    """Both values, and by how much the first is smaller or larger if the intervals are apart."""
    values = f"{size(first)}, against {size(second)} with replacement"
    direction = order(first, second)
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
