"""The mean over orders, from several watched runs."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from coupling_lab import checks, gaps
from coupling_lab.checks import Floats
from coupling_lab.intervals import Moments, estimate, unseen_share
from coupling_lab.results import UNKNOWN, Estimate
from coupling_lab.watching.probe import counts_for
from coupling_lab.watching.watch import WatchedCurve, WatchedRun, columns_of

_FEWEST_RUNS = 8  # four covered only 87% beside an outlier
# A few runs understate the spread of F: near a minimum it can be χ² with one degree of freedom, and
# it jumps when an outlier is used. A further run may lie this many times further out.
_UNDERSTATED = 7
_PLACE = ["epoch", "position"]


def _checked(results: Iterable[WatchedRun]) -> list[WatchedRun]:
    runs = list(results) if np.iterable(results) else [results]
    if not all(isinstance(run, WatchedRun) for run in runs):
        raise TypeError("results must be a list of what watch.result() returns")
    if len(runs) < _FEWEST_RUNS:
        raise ValueError(
            f"results must hold at least {_FEWEST_RUNS} runs, not {len(runs)}: fewer give no "
            "interval that can be trusted"
        )
    if len({run.settings["n"] for run in runs}) > 1:
        raise ValueError("results must be runs on the same rows, but they differ in n")
    return runs


def _require_other_orders(runs: Sequence[WatchedRun]) -> None:
    """Runs in one order are no sample of orders, however their starts differ."""
    for one, other in itertools.pairwise(runs):
        _, here, there = np.intersect1d(one.probe_rows, other.probe_rows, return_indices=True)
        looks = min(len(one.table), len(other.table))
        unused = one.coefficients[:looks, here] > 0, other.coefficients[:looks, there] > 0
        if unused[0].sum() > 32 and np.array_equal(*unused):
            raise ValueError("results holds runs with the same order: give each a seed of its own")


class _Rows:
    """Every row that is in some run's probe. `counts` says for how many rows each one stands."""

    def __init__(self, runs: Sequence[WatchedRun]) -> None:
        self.runs, n = runs, runs[0].settings["n"]
        self.all = np.unique(np.concatenate([run.probe_rows for run in runs]))
        chances = self.table([run.probe_chances for run in runs], math.nan)
        self.chances = np.nanmean(chances, axis=0)
        # A spread needs two runs. Where probes differ, few rows have them.
        is_shared, self.counts = np.sum(chances > 0, axis=0) > 1, np.zeros(len(self.all))
        self.counts[is_shared] = counts_for(self.chances[is_shared], n)

    def table(self, values: Sequence[Floats], missing: float) -> Floats:
        table = np.full((len(self.runs), len(self.all)), missing)
        for row, run, own in zip(table, self.runs, values, strict=True):
            row[np.searchsorted(self.all, run.probe_rows)] = own
        return table

    def at(self, field: str, looks: Sequence[int], missing: float = math.nan) -> Floats:
        own = zip(self.runs, looks, strict=True)
        return self.table([getattr(run, field)[look] for run, look in own], missing)


def _mean_loss(looks: pd.DataFrame, name: str, missed: float, tail: float) -> Estimate:
    """The runs may share a probe, whose own error then does not show in their scatter."""
    moments = Moments.of(looks[name].to_numpy())
    below = _UNDERSTATED * moments.deviation
    # `missed` is read from the runs' spread too, and heavy tails make that short twice over.
    above = below + missed * (2 * _UNDERSTATED + 1 / unseen_share(len(looks), tail))
    limits = moments.limits(tail, (moments.mean - below, moments.mean + above))
    own = ((looks[f"{name}_{end}"] - looks[name]).mean() for end in ("lower", "upper"))
    return _sum(estimate(limits), Estimate(0.0, *own))


def _sum(first: Estimate, second: Estimate) -> Estimate:
    """Of two estimates whose errors are independent."""
    below = math.hypot(first.value - first.lower, second.value - second.lower)
    above = math.hypot(first.upper - first.value, second.upper - second.value)
    total = first.value + second.value
    return Estimate(total, total - below, total + above)


def _at_one_look(rows: _Rows, looks: pd.DataFrame, starts: Sequence[int], tail: float) -> dict:
    if looks["loss"].isna().any():
        return columns_of(UNKNOWN, UNKNOWN, UNKNOWN)
    losses = rows.at("probe_losses", list(looks["look"]))
    missed = gaps.loss_in_rare_runs(losses, rows.counts)
    loss = _mean_loss(looks, "loss", missed, tail)
    if looks["bias"].isna().any():
        return columns_of(loss, _mean_loss(looks, "unused_loss", missed, tail), UNKNOWN)
    changes = losses - rows.at("probe_losses", starts)
    coefficients = rows.at("coefficients", list(looks["look"]), 0.0)

    def run(index: int) -> gaps.Group:
        return changes[[index]], coefficients[[index]]

    hidden = gaps.hidden_by_agreement(changes, coefficients)
    bias = estimate(gaps.mean_gap(run, len(looks), tail, rows.counts, rows.chances, hidden))
    unused = _sum(loss, bias)  # without the luck of which rows were unused
    return columns_of(loss, unused, bias)


def mean_curve(results: Iterable[WatchedRun], *, confidence: float = 0.95) -> WatchedCurve:
    """The mean over orders of F, the unused rows' loss and the bias, at the looks that all share.

    Args:
        results: 8 or more runs that differ only in their seeds, each from `watch.result()`
        confidence: the chance with which an interval holds the truth
    """
    runs, confidence = _checked(results), checks.confidence_level(confidence)
    _require_other_orders(runs)
    rows = _Rows(runs)
    table: list[dict] = []
    every = pd.concat(run.table.rename_axis("look").reset_index() for run in runs)
    for (epoch, position), looks in every.groupby(_PLACE):
        if len(looks) < len(runs):
            continue
        if position == 0 or not table:
            starts = list(looks["look"])
        where = {"epoch": epoch, "position": position, "step": looks["step"].iloc[0]}
        where["epochs_elapsed"] = looks["epochs_elapsed"].mean()
        table.append(where | _at_one_look(rows, looks, starts, (1 - confidence) / 2))
    if not any(row["position"] for row in table) and every["position"].any():
        raise ValueError("results share no look within an epoch: their batches or points differ")
    logs = pd.concat(run.log for run in runs).groupby("step", as_index=False).mean()
    return WatchedCurve(
        settings={**runs[0].settings, "runs": len(runs), "confidence": confidence},
        seed=runs[0].seed,
        table=pd.DataFrame(table),
        unmet=tuple(dict.fromkeys(words for run in runs for words in run.unmet)),
        assumed=tuple(dict.fromkeys(words for run in runs for words in run.assumed)),
        log=logs,
    )
