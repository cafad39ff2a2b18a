"""The mean over orders, from several watched runs."""

import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.results import UNKNOWN, Estimate
from coupling_lab.statistics import gaps
from coupling_lab.statistics.allowance import Allowance
from coupling_lab.statistics.intervals import estimate
from coupling_lab.unmet import Unmet, kinds
from coupling_lab.watching.epochs import NO_COINCIDENCE, log_ways
from coupling_lab.watching.grouping import GROUPED, is_grouped
from coupling_lab.watching.order_faults import NO_BIAS, is_fresh
from coupling_lab.watching.probe import counts_for
from coupling_lab.watching.results import LOG, Look, WatchedCurve, WatchedRun, columns_of

_FEWEST_RUNS = 8  # four covered only 87% beside an outlier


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


def _have_one_order(one: Look, other: Look) -> bool:
    """A run saved by 0.3.0 has no digest, but its probe shows which rows were unused."""
    if one.digest and other.digest:
        return one.digest == other.digest
    _, here, there = np.intersect1d(one.rows, other.rows, assume_unique=True, return_indices=True)
    unused = one.coefficients[here] > 0, other.coefficients[there] > 0
    return np.array_equal(*unused) and log_ways(int(unused[0].sum()), len(here)) > NO_COINCIDENCE


def _require_other_orders(looks: Sequence[Look]) -> None:
    """Runs in one order are no sample of orders, however their starts differ."""
    for (i, one), (j, other) in itertools.combinations(enumerate(looks), 2):
        if one.row["step"] and _have_one_order(one, other):
            raise ValueError(
                f"results[{i}] and results[{j}] took their rows in the same order: give each run a "
                "seed of its own"
            )


class _Rows:
    """Every row that is in some run's probe. `counts` says for how many rows each one stands.

    Runs with one seed draw nearly the same probe, so there are as many `probes` as seeds.
    """

    def __init__(self, looks: Sequence[Look], n: int, probes: int) -> None:
        self._looks, self._all = looks, np.unique(np.concatenate([look.rows for look in looks]))
        chances = self.table("chances")
        self.chances = np.nanmean(chances, axis=0)
        # A spread needs two runs. Where probes differ, few rows have them.
        is_shared, self.counts = np.sum(chances > 0, axis=0) > 1, np.zeros(len(self._all))
        of_two = bdtrc(1, probes, self.chances) if probes > 1 else self.chances
        self.counts[is_shared] = counts_for(of_two[is_shared], n)

    def table(self, field: str, missing: float = math.nan) -> Floats:
        table = np.full((len(self._looks), len(self._all)), missing)
        for line, look in zip(table, self._looks, strict=True):
            line[np.searchsorted(self._all, look.rows)] = getattr(look, field)
        return table


def _sum(first: Estimate, second: Estimate) -> Estimate:
    """Of two estimates whose errors are independent."""
    below = math.hypot(first.value - first.lower, second.value - second.lower)
    above = math.hypot(first.upper - first.value, second.upper - second.value)
    total = first.value + second.value
    return Estimate(total, total - below, total + above)


def _bias(rows: _Rows, tail: float) -> Estimate:
    changes = rows.table("losses") - rows.table("start_losses")
    coefficients, runs = rows.table("coefficients", 0.0), len(changes)
    # If every run has used a row, none shows what that did. So the epoch's start, where no row has
    # been used, counts as one more run.
    spreads = gaps.spreads(np.vstack([changes, np.zeros(changes.shape[1])]), rows.chances)

    def run(index: int) -> gaps.Group:
        return changes[[index]], coefficients[[index]]

    allowance = Allowance(spreads, rows.counts, runs, tail)
    return estimate(gaps.mean_gap(run, runs, tail, rows.chances, allowance))


def _at_one_place(
    looks: Sequence[Look], n: int, probes: int, has_bias: bool, tail: float
) -> dict[str, float]:
    found = pd.DataFrame([look.row for look in looks])
    if found["loss"].isna().any():
        return columns_of(UNKNOWN, UNKNOWN, UNKNOWN)
    rows = _Rows(looks, n, probes)
    losses = rows.table("losses")
    allowance = Allowance(gaps.spreads(losses, rows.chances), rows.counts, len(looks), tail)

    def mean(name: str) -> Estimate:
        """What the runs' probes have in common does not show in their scatter."""
        limits = allowance.loss_limits(found[name].to_numpy(), np.nanmean(losses, axis=0))
        own = ((found[f"{name}_{end}"] - found[name]).mean() / probes for end in ("lower", "upper"))
        return _sum(estimate(limits), Estimate(0.0, *own))

    has_starts = all(np.isfinite(look.start_losses).all() for look in looks)
    if not (has_bias and has_starts and found["unused_loss"].notna().all()):
        return columns_of(mean("loss"), mean("unused_loss"), UNKNOWN)
    loss, bias = mean("loss"), _bias(rows, tail)
    return columns_of(loss, _sum(loss, bias), bias)  # without the luck of which rows were unused


def _mean_by_step(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """At the steps that all have. What any of them lacks there is NaN."""
    own = [table.groupby("step").mean() for table in tables]
    steps = functools.reduce(pd.Index.intersection, (table.index for table in own))
    return (functools.reduce(operator.add, own) / len(own)).loc[steps].reset_index()


def _unmet(runs: Sequence[WatchedRun]) -> list[Unmet]:
    """Of each kind, the entries of the first run that has any, since counts differ by run."""
    found: list[Unmet] = []
    for index, run in enumerate(runs):
        # Grouping is judged on all runs at once. One of many would raise a false alarm too often.
        known = {*kinds(found), GROUPED.kind, NO_BIAS.kind}
        for entry in (each for each in run.unmet if each.kind not in known):
            is_shared = all(entry in other.unmet for other in runs)
            where = "" if is_shared else f"in results[{index}], "
            found.append(Unmet(entry.kind, where + entry.reason))
    found += [GROUPED] * is_grouped(np.concatenate([run.batch_scores for run in runs]))
    return found + [NO_BIAS] * (not is_fresh(found))


def mean_curve(results: Iterable[WatchedRun], *, confidence: float = 0.95) -> WatchedCurve:
    """The mean over orders of F, the unused rows' loss and the bias, at the looks that all share.

    Args:
        results: 8 or more runs that differ only in their seeds, each from `watch.result()`
        confidence: the chance with which an interval holds the truth
    """
    runs, confidence = _checked(results), checks.confidence_level(confidence)
    unmet, tail = _unmet(runs), (1 - confidence) / 2
    places: dict[tuple[int, int], list[Look]] = defaultdict(list)
    for look in (look for run in runs for look in run.looks()):
        places[look.row["epoch"], look.row["position"]].append(look)
    n, probes, table = runs[0].settings["n"], len({run.seed for run in runs}), []
    for (epoch, position), looks in sorted(places.items()):
        if len(looks) == len(runs):
            _require_other_orders(looks)
            where = {"epoch": epoch, "position": position, "step": looks[0].row["step"]}
            where["epochs_elapsed"] = np.mean([look.row["epochs_elapsed"] for look in looks])
            table.append(where | _at_one_place(looks, n, probes, is_fresh(unmet), tail))
    if not table or (not any(row["position"] for row in table) and any(i for _, i in places)):
        raise ValueError("results share no look within an epoch: their batches or points differ")
    return WatchedCurve(
        settings={**runs[0].settings, "runs": len(runs), "confidence": confidence},
        seed=runs[0].seed,
        table=pd.DataFrame(table),
        unmet=tuple(unmet),
        assumed=tuple(dict.fromkeys(words for run in runs for words in run.assumed)),
        log=_mean_by_step([run.log.reindex(columns=LOG) for run in runs]),
        held_out=_mean_by_step([run.held_out for run in runs]),
    )
