"""A log that rises again, or spikes. Its batches, F or the unused rows' gap may have done it."""

import numpy as np
import pandas as pd

from coupling_lab.checks import Floats
from coupling_lab.watching.diagnosis.findings import EXPLAINS, F_NAMED, Finding, from_to
from coupling_lab.watching.diagnosis.log import Log, Move


def expected_log(table: pd.DataFrame, log: pd.DataFrame) -> Floats:
    """The unused rows' loss at each step. Their gap at the last census is known step by step. Its
    growth since is interpolated, and held from an epoch's last look to its end."""
    steps, looks = log["step"].to_numpy(), table["step"].to_numpy()
    known = log["census_gap"].to_numpy()
    growth = (table["unused_loss"] - table["loss"]).to_numpy() - np.interp(looks, steps, known)
    growth[looks > steps[-1]] = 0.0
    ends = np.flatnonzero(table["position"] == 0)
    ends = ends[ends > 0]
    looks_and_ends = np.insert(looks, ends, looks[ends] - 1)
    grown = np.interp(steps, looks_and_ends, np.insert(growth, ends, growth[ends - 1]))
    return np.interp(steps, looks, table["loss"]) + known + grown


def grouping(table: pd.DataFrame, log: pd.DataFrame, is_grouped: bool) -> Finding:
    if not np.isfinite(log["composition"]).any():
        return Finding("")
    if not is_grouped:
        return Finding("The batches show no clear grouping by loss.")
    both = log.assign(swing=log["loss"] - expected_log(table, log))[["swing", "composition"]]
    both = both.where(np.isfinite(both))
    explains = ""
    if np.isfinite(correlation := both.corr().iloc[0, 1]):
        share = max(correlation, 0.0) ** 2
        explains = f", which explains {share:.0%} of the variance of the log about its trend"
    return Finding(
        "Grouping. Rows of like loss come together, as when they are sorted by length, class or "
        f"source. A batch is harder or easier than the rest by {both['composition'].std():.2g} "
        f"(a standard deviation){explains}. Such swings are in the data, so read progress from F. "
        "Shuffling all rows afresh in each epoch would shrink them to noise.",
        "grouping",
    )


def rise(looks: pd.DataFrame, log: Log, causes: set[str]) -> Finding:
    """Nothing, if one of the `causes` that have been found accounts for it."""
    move = log.rise()
    if move is None:
        return Finding("") if "grouping" in causes else _spike(log)
    known, least = looks.dropna(subset="loss"), -EXPLAINS * move.fall

    def means(steps: pd.Series, values: Floats | pd.Series) -> tuple[float, float]:
        one, other = (np.interp(x, steps, values).mean() for x in (move.first, move.second))
        return one, other

    def explains(steps: pd.Series, values: Floats | pd.Series) -> bool:
        return len(steps) > 0 and bool(np.diff(means(steps, values)) > least)

    table = log.table
    gaps = expected_log(looks, table) - np.interp(table["step"], looks["step"], looks["loss"])
    if explains(known["step"], known["loss"]):
        why = (
            f"{F_NAMED} went {from_to(*means(known['step'], known['loss']))}, so the model "
            "itself was worse there. The usual cause is a step size that is too large."
        )
    elif explains(table["step"], table["composition"] + table["census_gap"]):
        if "grouping" in causes:
            return Finding("")
        why = "The later batches held harder rows."
    elif explains(table["step"], gaps):
        if causes & {"reuse", "grouping"}:
            return Finding("")
        why = f"It scores only unused rows, and their loss rose above {F_NAMED[:-1]}."
    else:
        why = f"The looks show no such rise of {F_NAMED} and this run can't tell why."
    return Finding(f"{_what_rose(move, log)} {why}", stands_out=True)


def _what_rose(move: Move, log: Log) -> str:
    later = log.values[log.steps > move.second[-1]]
    came_back = len(later) and np.median(later) < (move.before + move.after) / 2
    first, second = (f"{x[0]:.0f}–{x[-1]:.0f}" for x in (move.first, move.second))
    return (
        f"{'A swing' if came_back else 'A rise'}. The log goes {from_to(move.before, move.after)} "
        f"(its means over steps {first} and {second})."
    )


def _spike(log: Log) -> Finding:
    if (move := log.spike()) is None:
        return Finding("")
    step = move.second[0]
    is_hard = log.table["composition"].iloc[log.steps.searchsorted(step)] > -EXPLAINS * move.fall
    why = "That batch held rows that were already far harder than the rest, so look at them."
    return Finding(
        f"A spike. At step {step:.0f} the log reaches {move.after:.3g}, where its median is "
        f"{move.before:.3g}. " + (why if is_hard else "This run can't tell why."),
        stands_out=True,
    )
