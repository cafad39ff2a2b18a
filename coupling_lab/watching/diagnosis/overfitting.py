"""Overfitting: the held-out loss has risen from its lowest, while F fell.

A held-out loss is noisy, most of all if it is taken on other rows each time, and only its own curve
shows by how much. So the values since the lowest must climb, by far more than they scatter.
"""

import numpy as np
import pandas as pd
from scipy.special import stdtr

from coupling_lab.checks import Floats
from coupling_lab.watching.diagnosis.findings import MATTERS, Finding

_FEWEST_SINCE_LOWEST = 4  # with it. Three values often lie on a line by chance
_MOST_GROUPS = 8  # more values are averaged in groups, since close ones wander together
_LEAST_SHARE = 0.1  # of all values, for the same reason
_BY_CHANCE = 0.03  # pure noise then climbs in about one run of 100
_FEWEST_FOR_NOISE = 8  # looks


def _climbs(values: Floats) -> bool:
    """Student's test of a line's slope. That the first value is the lowest makes a climb about as
    many times likelier as there are values."""
    means = [part.mean() for part in np.array_split(values, min(len(values), _MOST_GROUPS))]
    count, correlation = len(means), np.corrcoef(np.arange(len(means)), means)[0, 1]
    t = correlation * np.sqrt((count - 2) / max(1 - correlation**2, 1e-300))
    return bool(count * stdtr(count - 2, -t) < _BY_CHANCE)


def _noise(values: Floats) -> float:
    """About five standard deviations of a curve's scatter around its trend."""
    return 3 * float(np.median(np.abs(np.diff(values, 2)))) if len(values) > 2 else 0.0


def overfitting(table: pd.DataFrame, held_out: pd.DataFrame) -> Finding:
    notes, looks = held_out[np.isfinite(held_out["loss"])], table.dropna(subset="loss")
    if len(notes) < 2 or looks.empty:
        return Finding("Overfitting can't be judged without more held-out losses.")
    since = notes.iloc[notes["loss"].argmin() :]
    best, last = since.iloc[0], since.iloc[-1]
    if best["loss"] == last["loss"]:
        return Finding(f"The held-out loss is at its lowest, {last['loss']:.4g}.")
    words = (
        f"The held-out loss rose from {best['loss']:.4g} at step {best['step']:.0f} to "
        f"{last['loss']:.4g} at step {last['step']:.0f}"
    )
    if last["loss"] - best["loss"] <= MATTERS * abs(best["loss"]):
        return Finding(f"{words}, which is too little to matter.")
    if len(since) < max(_FEWEST_SINCE_LOWEST, _LEAST_SHARE * len(notes)):
        return Finding(
            f"{words}, but {len(since)} values are too few to tell overfitting from noise. "
            "Evaluate it more often."
        )
    if not _climbs(since["loss"].to_numpy()):
        return Finding(f"{words}, but too unevenly to tell overfitting from noise.")

    def F(column: str, note: pd.Series) -> float:
        return float(np.interp(note["step"], looks["step"], looks[column]))

    count = max(int((looks["step"] >= best["step"]).sum()), _FEWEST_FOR_NOISE)
    noise = _noise(looks["loss"].to_numpy()[-count:])
    before, after = F("loss", best), F("loss", last)
    if F("loss_lower", best) - F("loss_upper", last) <= max(noise, MATTERS * abs(before)):
        return Finding(
            f"{words}, but F did not clearly fall: it went from {before:.4g} to {after:.4g}."
        )
    return Finding(
        f"Overfitting. {words}, while F fell from {before:.4g} to {after:.4g}. What the model "
        f"gained there did not carry over to new rows. Stop near step {best['step']:.0f}, or add "
        "rows or regularisation.",
        "overfitting",
    )
