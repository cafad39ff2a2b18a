"""A watch on one run. A look is one evaluation of the probe's losses.

    logged loss = F + (the unused rows' mean loss − F) + the batch's noise

The middle term is the gap. Less the same rows' gap at the epoch's start, it is the bias.
"""

import array
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, gaps, seeds
from coupling_lab.arguments import lists_arguments
from coupling_lab.checks import Floats, Integers
from coupling_lab.own_loop.outputs import as_array
from coupling_lab.results import UNKNOWN, Estimate, TableResult
from coupling_lab.watching.epochs import Epochs
from coupling_lab.watching.probe import Probe

Losses = Callable[[Integers], Any]
_ROWS_AT_ONCE = 1024
_FEWEST_PROBE_ROWS = 128
_RANDOM = (
    "losses: it gave other numbers for the same rows, as with dropout or augmentation. The limits "
    "leave that noise out, and its draws may change the training"
)
_SAMPLED = "rare rows: no row outside the probe has become far more extreme than those in it"
_LEFT_OUT = (
    "rows: an epoch ended with many unused. If other processes or accumulated batches did use "
    "them, unused_loss and the bias are wrong: give step all of a step's rows"
)
_FROZEN = "losses: no look differed from the first, so it may not see the model as it is now"


def columns_of(loss: Estimate, unused_loss: Estimate, bias: Estimate) -> dict[str, float]:
    return {**loss.columns("loss"), **unused_loss.columns("unused_loss"), **bias.columns("bias")}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WatchedCurve(TableResult):
    """At each look: `loss`, which is F; `unused_loss`, the mean over the rows that the epoch has
    not used yet; and `bias`. `log` holds the training losses that were passed in, by step.

    The bias is NaN if the order is not a fresh uniform one, which `unmet` then says.
    """

    log: pd.DataFrame
    _hidden = "step", "epochs_elapsed"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WatchedRun(WatchedCurve):
    """One run. Its limits are for this run's values on all rows, and not for the mean over orders.

    The other fields are for `mean_curve`. `probe_losses` and `coefficients` have a row for each
    look, and a column for each of `probe_rows`.
    """

    probe_rows: Integers
    probe_chances: Floats
    probe_losses: Floats
    coefficients: Floats


def evaluate(losses: Losses, rows: Integers) -> Floats:
    """The rows' losses, and how much each counts."""
    answer = losses(rows.copy())
    if not (isinstance(answer, tuple) and len(answer) == 2):
        answer = answer, np.ones(len(rows))
    values, weights = (as_array(part, "what losses returns").astype(float) for part in answer)
    for part in (values, weights):
        if part.shape not in ((len(rows),), (len(rows), 1)):
            mean = ' It looks like a mean: use reduction="none".' if part.size == 1 else ""
            raise ValueError(
                f"losses must return one number for each of the {len(rows)} rows that it is "
                f"given, not shape {part.shape}.{mean}"
            )
    return np.array([np.where(weights.ravel() == 0, 0.0, values.ravel()), weights.ravel()])


def _require_sound(rows: Integers, losses: Floats, weights: Floats) -> None:
    for is_sound, what in [
        (np.isfinite(losses), "is NaN or infinite"),
        (np.isfinite(weights) & (weights >= 0), "gives a negative, NaN or infinite weight"),
    ]:
        if not is_sound.all():
            raise ValueError(f"losses {what} for row {rows[is_sound.argmin()]} at the start")


class Watch:
    """See `watch`."""

    def __init__(
        self, n: int, losses: Losses, points: int, probe_rows: int, confidence: float, seed: int
    ) -> None:
        if not callable(losses):
            raise TypeError(f"losses must be a function of an array of rows, not {losses!r}")
        n = checks.integer("n", n, 2, 2**31 - 1)
        self._settings: dict[str, Any] = {
            "problem": f"your own loop on {n} rows",
            "n": n,
            "points": checks.integer("points", points, 1),
            "probe_rows": checks.integer("probe_rows", probe_rows, min(_FEWEST_PROBE_ROWS, n)),
            "confidence": checks.confidence_level(confidence),
        }
        self._losses, self._seed = losses, seed
        self._clear()

    def _clear(self) -> None:
        self._epochs, self._steps = Epochs(self._settings["n"]), 0
        self._unmet: list[str] = []
        # The looks and the log only grow, so another thread may read them at any time.
        self._looks: list[tuple[dict[str, Any], Floats, Floats]] = []
        self._log = array.array("d")  # for each entry: its step, the epochs elapsed and the loss

    def _begin(self) -> None:
        """Check `losses`, draw the probe, and take the first look."""
        n, size = self._settings["n"], self._settings["probe_rows"]
        self._assumed, at_start = self._try_losses(n), np.empty(n)
        for start in range(0, n if n > size else 0, _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, n))
            at_start[rows], weights = evaluate(self._losses, rows)
            _require_sound(rows, at_start[rows], weights)
        random = np.random.default_rng(seeds.derive(self._seed, "probe"))
        self._probe = Probe.drawn(at_start, size, random)
        self._look()

    def _try_losses(self, n: int) -> list[str]:
        rows = np.unique(np.linspace(0, n - 1, 16).astype(np.int64))
        first, again, half = (
            evaluate(self._losses, each)[0] for each in (rows, rows, rows[len(rows) // 2 :])
        )
        if not np.allclose(first, again, rtol=1e-3, equal_nan=True):
            return [_RANDOM]
        if not np.ptp(first) and not np.ptp(half) and not np.isclose(first[0], half[0], rtol=1e-3):
            raise ValueError("losses gives every row the mean of those asked for, and not its own")
        return []

    def _look(self) -> None:
        epochs, probe, tail = self._epochs, self._probe, (1 - self._settings["confidence"]) / 2
        blocks = np.split(probe.rows, range(_ROWS_AT_ONCE, len(probe.rows), _ROWS_AT_ONCE))
        losses, weights = np.hstack([evaluate(self._losses, rows) for rows in blocks])
        if not self._looks:
            _require_sound(probe.rows, losses, weights)
            if not weights.any():
                raise ValueError("losses gives every row the weight 0, as when none has a label")
        if not epochs.position or not self._looks:
            self._at_epoch_start = losses
        is_unused = ~epochs.is_used[probe.rows] & epochs.saw_start
        row: dict[str, Any] = {"epoch": epochs.epoch, "position": epochs.position}
        with np.errstate(all="ignore"):  # a run that has diverged gets NaN, and goes on
            changes, unused = losses - self._at_epoch_start, weights * is_unused
            found = (
                probe.mean(losses, weights, tail),
                probe.mean(losses, unused, tail),
                probe.mean(changes, unused, tail, less=weights),
            )
            coefficients = gaps.coefficients(is_unused, weights * probe.counts)
        row |= {"step": self._steps, "epochs_elapsed": self._elapsed, **columns_of(*found)}
        self._looks.append((row, losses, coefficients))

    @property
    def _elapsed(self) -> float:
        return self._epochs.epoch + self._epochs.used / self._epochs.n

    def _checked(self, rows: Any) -> Integers:
        rows, n = as_array(rows, "rows"), self._epochs.n
        if rows.ndim > 1 or rows.size == 0 or rows.dtype.kind not in "iu":
            raise ValueError(
                "rows must be the integer indices of the step's rows, in a flat list, array or "
                f"tensor, not {rows.dtype} of shape {rows.shape}"
            )
        listed = rows.ravel().tolist()
        for row in min(listed), max(listed):
            if not 0 <= row < n:
                raise ValueError(f"rows is out of range: each must be from 0 to {n - 1}, not {row}")
        return rows.astype(np.int64).ravel()

    def step(self, rows: Any, loss: Any = None) -> None:
        """Call it after each optimiser step.

        Args:
            rows: the indices of all the rows that the step used, as a list, array or tensor
            loss: the training loss that you log for that step, for the figure
        """
        epochs, points, before = self._epochs, self._settings["points"], self._epochs.used
        rows = self._checked(rows)
        if loss is not None:  # it was measured before the step
            logged = as_array(loss, "loss")
            mean = logged.item() if logged.size == 1 else logged.mean()
            self._log.extend((self._steps, self._elapsed, mean))
        epochs.step(rows)
        self._steps += 1
        if before * points // epochs.n < epochs.used * points // epochs.n < points:
            self._look()

    def end_epoch(self) -> None:
        """Call it after each epoch. Its look is position 0 of the next one."""
        if self._epochs.position:
            self._epochs.end()
            self._look()

    def result(self) -> WatchedRun:
        """The looks so far. Training may go on."""
        rows, losses, coefficients = zip(*self._looks, strict=True)
        table, why_not_fresh = pd.DataFrame(list(rows)), self._epochs.why_not_fresh
        unmet, assumed = list(self._unmet), list(self._assumed)
        if why_not_fresh:
            unmet.append(f"{why_not_fresh}. The bias needs a fresh uniform order")
            table[list(UNKNOWN.columns("bias"))] = math.nan
        if len(diverged := table[table["loss"].isna()]):
            unmet.append(f"losses: NaN or infinite at step {diverged['step'].iloc[0]}")
        if len(losses) > 1 and all(np.array_equal(losses[0], each) for each in losses):
            unmet.append(_FROZEN)
        if len(self._probe.rows) < self._epochs.n:
            assumed.append(_SAMPLED)
        if self._epochs.left_out_rows and not why_not_fresh:
            assumed.append(_LEFT_OUT)
        log = np.array(self._log[:]).reshape(-1, 3)
        return WatchedRun(
            settings=dict(self._settings),
            seed=self._seed,
            table=table,
            unmet=tuple(unmet),
            assumed=tuple(assumed),
            log=pd.DataFrame(log, columns=["step", "epochs_elapsed", "loss"]),
            probe_rows=self._probe.rows,
            probe_chances=self._probe.chances,
            probe_losses=np.array(losses),
            coefficients=np.array(coefficients),
        )


@lists_arguments
def watch(
    n: int,
    losses: Losses,
    *,
    points: int = 8,
    probe_rows: int = 2048,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> Watch:
    """Watch one training run, from before its first step. It evaluates every row once now.

    Args:
        n: the number of rows
        losses: from an array of rows to each one's loss under the model as it is now. It should
            change nothing, so turn dropout off. It may return (losses, weights), for rows that
            count unequally, such as by their tokens.
        points: the looks in an epoch. One is due when the rows used reach a multiple of n/points.
        probe_rows: about how many rows a look evaluates. With n or more, the results are exact.
        <shared arguments>

    >>> y, x = np.linspace(-1, 1, 64), 0.0
    >>> watching = watch(64, lambda rows: (x - y[rows]) ** 2 / 2, points=2)
    >>> for rows in np.random.default_rng(0).permutation(64).reshape(-1, 4):
    ...     x -= 0.1 * (x - y[rows].mean())
    ...     watching.step(rows)
    >>> watching.end_epoch()
    >>> watching.result().to_frame()[["epoch", "position"]].values.tolist()
    [[0, 0], [0, 8], [1, 0]]
    """
    watching = Watch(n, losses, points, probe_rows, confidence, seeds.resolve_seed(rng))
    watching._begin()
    return watching
