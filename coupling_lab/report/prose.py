"""Numbers, verdicts and comparisons in words."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from coupling_lab.results import Estimate
from coupling_lab.theory.premises import verdict

_VERDICT_VERBS = {"violated": "is violated", "inconclusive": "is inconclusive", "holds": "holds"}


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    text = f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e7 else f"{rounded:.3g}"
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("-", "−")


def interval(estimate: Estimate) -> str:
    return f"{number(estimate.value)} [{number(estimate.lower)}, {number(estimate.upper)}]"


def size(estimate: Estimate) -> str:
    """For a squared quantity, which the measurements give as 0 once it is lost in rounding."""
    return interval(estimate) if estimate.value else "0 to within rounding"


def estimate_in(row: Any, name: str) -> Estimate:
    return Estimate(row[name], row["lower"], row["upper"])


def joined(parts: Iterable[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def judged(rows: pd.DataFrame, limits: pd.Series) -> pd.Series:
    """Each row's verdict against another limit than its own bound."""
    return pd.Series(map(verdict, rows["lower"], rows["upper"], limits))


def overall(verdicts: Iterable[str]) -> str:
    """The least favourable verdict, or "no bound" if there is none."""
    present = set(verdicts)
    return next((name for name in _VERDICT_VERBS if name in present), "no bound")


def bound_lead(bound: str, verdicts: Iterable[str]) -> str:
    return {
        "holds": f"{bound} holds.",
        "inconclusive": f"{bound} is not decided everywhere.",
        "violated": f"{bound} is violated.",
        "no bound": f"{bound} does not apply.",
    }[overall(verdicts)]


def tally(bound: str, verdicts: pd.Series, unit: str) -> str:
    """A sentence that counts the verdicts on a bound. `unit` is singular."""
    counts, total = verdicts.value_counts(), len(verdicts)
    found = {verb: counts[name] for name, verb in _VERDICT_VERBS.items() if name in counts}
    if not found:
        return f"{bound} does not apply here."
    if list(found.values()) == [total]:
        where = f"the one {unit}" if total == 1 else f"all {total} {unit}s"
        return f"{bound} {next(iter(found))} at {where}."
    parts = joined(f"{verb} at {count}" for verb, count in found.items())
    return f"{bound} {parts} of the {total} {unit}s."


def order(first: Estimate, second: Estimate) -> str:
    """The first is "smaller" or "larger" only if the intervals are apart."""
    if first.upper < second.lower:
        return "smaller"
    return "larger" if first.lower > second.upper else "unresolved"


def against_replacement(reshuffled: Estimate, replaced: Estimate) -> str:
    """SGDo's value, the control's, and the range of ratios that the two intervals allow."""
    values = f"{size(reshuffled)}, against {size(replaced)} with replacement"
    direction = order(reshuffled, replaced)
    if direction == "unresolved":
        return f"{values}; the intervals overlap"
    low, high = (reshuffled, replaced) if direction == "smaller" else (replaced, reshuffled)
    if low.lower <= 0:
        return values
    least, most = high.lower / low.upper, high.upper / low.lower
    return f"{values}: {number(least)} to {number(most)} times {direction}"


def sentence(text: str) -> str:
    """A library message as a sentence."""
    first = text.partition(" ")[0]
    is_word = first.isascii() and first.isalpha() and len(first) > 1
    return f"{text[0].upper() if is_word else text[0]}{text[1:].rstrip('.')}."
