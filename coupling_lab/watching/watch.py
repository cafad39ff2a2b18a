"""A watch on one run. A look is one evaluation of the probe's losses, or of all rows'.

    logged loss = F + (the unused rows' mean loss − F) + the batch's composition + the rest

The second term is the gap. Less the same rows' gap at the epoch's start, it is the bias.
"""

import array
import logging
import math
import warnings
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.arguments import lists_arguments
from coupling_lab.checks import Integers
from coupling_lab.own_loop.outputs import as_array
from coupling_lab.results import UNKNOWN, Estimate
from coupling_lab.statistics import gaps
from coupling_lab.unmet import Unmet
from coupling_lab.watching.census import Census, Found, exact, is_too_wide, widening
from coupling_lab.watching.epochs import Epochs
from coupling_lab.watching.grouping import GROUPED, is_grouped
from coupling_lab.watching.losses import Losses, Measured, evaluate, require_own_losses
from coupling_lab.watching.order_faults import NO_BIAS, is_fresh
from coupling_lab.watching.results import HELD_OUT, LOG, Look, WatchedRun, columns_of, stacked

_FEWEST_PROBE_ROWS = 128
_SAMPLED = "rare rows: since a census, none outside the probe has changed far more than those in it"
_LEFT_OUT = (
    "rows: an epoch ended with many unused. If other processes or accumulated batches did use "
    "them, unused_loss and the bias are wrong: give step all of a step's rows"
)
_FROZEN = Unmet(
    "losses", "no look differed from the first, so it may not see the model as it is now"
)


def in_words(error: Exception) -> str:
    words = str(error).rstrip(".")
    return words if isinstance(error, ValueError) else f"{type(error).__name__}: {words}"


def _number(given: Any, name: str) -> float:
    values = as_array(given, name)
    return float(values.item() if values.size == 1 else values.mean())


def _is_frozen(looks: list[Look]) -> bool:
    at_starts = {look.row["loss"] for look in looks if not look.row["position"]}
    is_same = all(np.array_equal(look.losses, look.start_losses) for look in looks)
    return len(looks) > 1 and len(at_starts) == 1 and is_same


class Watch:
    """See `watch`. Once it has taken a step, no method raises but `result`."""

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
        self._unmet: list[Unmet] = []
        self._assumed: list[str] = []
        self._why_stopped: Unmet | None = None
        self._at_epoch_start: Measured | None = None
        self._has_spare_census = False
        self._largest_loss = 0.0
        # These only grow, so another thread may read them at any time.
        self._looks: list[Look] = []
        self._log = array.array("d")  # for each step: the columns of LOG, and the batch's score
        self._held_out: list[tuple[int, float, float]] = []

    def _check_losses(self) -> None:
        """At every look, since a model at zero hides its dropout, and its mode may be switched."""
        first_loss = self._looks[0].row["loss"] if self._looks else 0.0
        require_own_losses(self._losses, self._epochs.n, first_loss)

    def _take_census(self, is_unused: np.ndarray) -> Found:
        vars(self).pop("_census", None)  # on millions of rows, two would double the memory
        measured = losses, weights = evaluate(self._losses, range(self._epochs.n))
        if not self._looks:
            if not (is_finite := np.isfinite(losses)).all():
                row = is_finite.argmin()
                raise ValueError(f"losses is NaN or infinite for row {row} at the start")
            if not weights.any():
                raise ValueError("losses gives every row the weight 0, as when none has a label")
        random = np.random.default_rng(seeds.derive(self._seed, "probe", self._steps))
        if not self._epochs.position:
            self._has_spare_census = True
            self._at_epoch_start = measured if self._epochs.saw_start else None
        with np.errstate(all="ignore"):
            self._census = Census.of(measured, is_unused, self._settings["probe_rows"], random)
            self._largest_loss = float(max(self._largest_loss, losses.max(), -losses.min()))
            return exact(measured, is_unused)

    def _sample(self, census: Census, is_unused: np.ndarray) -> tuple[Found, Measured]:
        now = evaluate(self._losses, census.probe.rows)
        tail = (1 - self._settings["confidence"]) / 2
        with np.errstate(all="ignore"):
            return census.sampled(now, is_unused, self._largest_loss, tail), now

    def _measure(self, is_unused: np.ndarray) -> tuple[Found, Measured]:
        """By the probe, a wider sample or a census: the first that is good enough. Also returns the
        probe's losses."""
        epochs, size = self._epochs, self._settings["probe_rows"]
        if self._looks and epochs.position and len(self._census.probe.rows) < epochs.n:
            found, now = self._sample(self._census, is_unused)
            with np.errstate(all="ignore"):
                is_due = self._has_spare_census and self._census.is_outdated(now, found[0])
            random = np.random.default_rng(seeds.derive(self._seed, "wider", self._steps))
            while not is_due and is_too_wide(found[0]):
                size *= widening(found[0])
                if size >= epochs.n / 2:  # a census costs little more, and serves later looks too
                    break
                found = self._sample(self._census.widened(size, random), is_unused)[0]
            if not (is_due or is_too_wide(found[0])):
                return found, now
            self._has_spare_census = False
        return self._take_census(is_unused), self._census.of_probe

    def _look(self) -> None:
        self._check_losses()
        epochs, is_unused = self._epochs, ~self._epochs.is_used
        if not epochs.position:
            self._at_epoch_start = None
        (loss, unused_loss, gap), (losses, weights) = self._measure(is_unused)
        probe, start = self._census.probe, self._at_epoch_start
        with np.errstate(all="ignore"):  # a run that has diverged gets NaN, and goes on
            luck = exact(start, is_unused)[2].value if start else math.nan
            coefficients = gaps.coefficients(is_unused[probe.rows], weights * probe.counts)
        bias = Estimate(gap.value - luck, gap.lower - luck, gap.upper - luck)
        row = {"epoch": epochs.epoch, "position": epochs.position, "step": self._steps}
        found = columns_of(loss, unused_loss if epochs.saw_start else UNKNOWN, bias)
        self._looks.append(
            Look(
                row=row | {"epochs_elapsed": self._elapsed} | found,
                rows=probe.rows,
                chances=probe.chances,
                losses=losses,
                start_losses=start[0][probe.rows] if start else np.full(len(losses), math.nan),
                coefficients=coefficients,
                digest=epochs.digest,
            )
        )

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

    def _step(self, rows: Any, loss: Any, step_size: Any) -> None:
        epochs, points, before = self._epochs, self._settings["points"], self._epochs.used
        rows, logged = self._checked(rows), math.nan if loss is None else _number(loss, "loss")
        step_size = math.nan if step_size is None else _number(step_size, "step_size")
        elapsed = self._elapsed  # the loss was measured before the step
        batch = self._census.take(rows, epochs.step(rows))
        *of_census, score = batch if epochs.saw_start else (math.nan, math.nan, 0.0)
        self._log.extend(
            array.array("d", (self._steps, elapsed, logged, *of_census, step_size, score))
        )
        self._steps += 1
        if before * points // epochs.n < epochs.used * points // epochs.n < points:
            self._look()

    def _end_epoch(self) -> None:
        if self._epochs.position:
            self._epochs.end()
            self._look()

    def _note_held_out(self, loss: Any) -> None:
        self._held_out.append((self._steps, self._elapsed, _number(loss, "loss")))

    def _attempt(self, action: Any, *arguments: Any) -> None:
        """Before the first step a failure is a refusal. After it, it only stops the watch."""
        if self._why_stopped:
            return
        try:
            action(*arguments)
        except Exception as error:
            if not self._steps:
                raise
            self._stop(in_words(error))

    def _stop(self, cause: str) -> None:
        self._why_stopped = Unmet("watch", f"it stopped at step {self._steps}, since {cause}")
        words = f"{self._why_stopped}. Its looks so far are kept, and the training goes on"
        try:
            warnings.warn(words, stacklevel=4)
        except Warning:  # warnings have been made errors, and this one must not end the run
            logging.getLogger("coupling_lab").warning(words)

    def step(self, rows: Any, loss: Any = None, *, step_size: Any = None) -> None:
        """Call it after each optimiser step.

        Args:
            rows: the indices of all the rows that the step used, as a list, array or tensor
            loss: the training loss that you log for that step, for the figure and the diagnosis
            step_size: the step's learning rate, so that a cut of it can be named as a cause
        """
        self._attempt(self._step, rows, loss, step_size)

    def end_epoch(self) -> None:
        """Call it after each epoch. It evaluates every row, for position 0 of the next one."""
        self._attempt(self._end_epoch)

    def held_out(self, loss: Any) -> None:
        """Note the model's loss, as it is now, on rows that it is not trained on."""
        self._attempt(self._note_held_out, loss)

    def _steps_so_far(self) -> np.ndarray:
        return np.array(self._log[:]).reshape(-1, len(LOG) + 1)

    def _of_the_order(self) -> list[Unmet]:
        return self._epochs.faults() + [GROUPED] * is_grouped(self._steps_so_far()[:, -1])

    def result(self) -> WatchedRun:
        """The looks so far, and what they show. Training may go on."""
        looks, steps, n = self._looks[:], self._steps_so_far(), self._epochs.n
        table, of_order = pd.DataFrame([look.row for look in looks]), self._of_the_order()
        unmet = [*filter(None, [self._why_stopped]), *self._unmet, *of_order]
        if not is_fresh(of_order):
            table[list(UNKNOWN.columns("bias"))] = math.nan
            unmet.append(NO_BIAS)
        if len(diverged := table[table["loss"].isna()]):
            unmet.append(Unmet("losses", f"NaN or infinite at step {diverged['step'].iloc[0]}"))
        if _is_frozen(looks):
            unmet.append(_FROZEN)
        assumed = self._assumed + [_SAMPLED] * any(len(look.rows) < n for look in looks)
        assumed += [_LEFT_OUT] * (bool(self._epochs.missed) and is_fresh(of_order))
        return WatchedRun(
            settings=dict(self._settings),
            seed=self._seed,
            table=table,
            unmet=tuple(unmet),
            assumed=tuple(assumed),
            log=pd.DataFrame(steps[:, :-1], columns=LOG),
            held_out=pd.DataFrame(self._held_out[:], columns=HELD_OUT, dtype=float),
            batch_scores=steps[:, -1],
            **stacked(looks),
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
    """Watch one training run, from before its first step. It evaluates every row now, after each
    epoch, and at most once within one. A later failure stops the watch, and not your training.

    A census, or pass over all rows, starts each epoch. Other looks evaluate a probe: the unusual
    rows and a sample of the rest. Once an epoch, a look becomes a census if it may be off by more
    than a tenth of F, or if the last census found the rows all alike. Any look takes more rows,
    and all if need be, until its limits for F are within a factor of 2.

    Args:
        n: the number of rows
        losses: from an array of rows to each one's loss under the model as it is now. It must
            change nothing, and a row's loss must not be random or depend on the other rows, so use
            eval mode. It may return (losses, weights), for rows that count unequally, such as by
            their tokens.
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
    watching._look()
    return watching
