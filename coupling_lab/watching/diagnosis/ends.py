"""The log across an epoch's end. A drop there that F lacks is reuse, or the luck of the order.

`looks` is the table with two more columns: the `growth` of the unused rows' gap since the epoch's
start, and how far `chance` could take it.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from coupling_lab.watching.diagnosis.findings import F_NAMED, MATTERS, Finding, change, from_to
from coupling_lab.watching.diagnosis.log import CLEAR_HERE, CLEAR_WITH_LOOKS, Log, Move

_WINDOWS_IN_AN_EPOCH = 8
_NO_LOOK = "Reuse would show only at a look within the epoch before."
_WHY_REUSE = (
    "The model fits the rows that it has just used, and the log meets them again only in the next "
    "epoch. So a drop from reuse is no sudden progress: judge by F, or by held-out rows. A smaller "
    "step size shrinks it, and so do more rows in fewer epochs."
)


class Reuse(NamedTuple):
    """Means over the epochs' last looks."""

    growth: float
    is_clear: bool  # beyond chance, and large enough to matter
    is_bias: bool  # the order lets us call it reuse


def moves_across_ends(looks: pd.DataFrame, log: Log) -> list[Move]:
    starts = looks.loc[looks["position"] == 0, "step"]
    edges = np.unique([0, *log.steps.searchsorted(starts), len(log.steps)])
    moves = []
    for begin, end, stop in zip(edges, edges[1:], edges[2:], strict=False):
        width = min(math.ceil((end - begin) / _WINDOWS_IN_AN_EPOCH), stop - end)
        moves.append(log.move(end, width))
    return moves


def _is_beyond_chance(inside: pd.DataFrame) -> bool:
    """An epoch's looks may err together, and different epochs' don't."""
    sums = inside.groupby("epoch")[["growth", "chance"]].sum()
    return bool(sums["growth"].sum() > np.linalg.norm(sums["chance"]))


def _inside(looks: pd.DataFrame) -> pd.DataFrame:
    return looks.query("position > 0").dropna(subset=["unused_loss", "growth"])


def _reuse(looks: pd.DataFrame, last_step: float) -> Reuse | None:
    """At the ends after which training went on."""
    following, inside = looks.shift(-1), _inside(looks)
    went_on = following["step"] <= max(looks["step"].max() - 1, last_step)
    last = inside[
        ((following["position"] == 0) & following["loss"].notna() & went_on)[inside.index]
    ]
    if last.empty:
        return None
    F, growth = last[["loss", "growth"]].mean()
    is_clear = _is_beyond_chance(inside[inside["epoch"].isin(last["epoch"])])
    return Reuse(growth, is_clear and growth > MATTERS * abs(F), bool(last["bias"].notna().all()))


class _Drop:
    """The mean of the log's moves across the ends, and the parts of it that are known."""

    def __init__(self, moves: list[Move], looks: pd.DataFrame, log: Log) -> None:
        before, after, trend = np.mean([(x.before, x.after, x.trend) for x in moves], axis=0)
        noise = math.hypot(*(x.noise for x in moves)) / len(moves)
        self.move = Move(moves[0].first, moves[0].second, before, after, noise, trend)
        known = looks.dropna(subset="loss")

        def fall_of(steps: pd.Series, values: pd.Series) -> float:
            first, second = (
                [np.interp(getattr(x, window), steps, values).mean() for x in moves]
                for window in ("first", "second")
            )
            return float(np.mean(first) - np.mean(second))

        self.of_F = fall_of(known["step"], known["loss"]) if len(known) else math.nan
        self.of_rows = fall_of(
            log.table["step"], log.table["composition"] + log.table["census_gap"]
        )
        count = len(moves)
        self.where = "the epoch's end" if count == 1 else f"an epoch's end (the mean of {count})"
        steps = (
            f"{len(moves[0].first)} logged steps" if len(moves[0].first) > 1 else "one logged step"
        )
        self._how = f"over {steps} on each side"
        if math.isfinite(noise):
            self._how += f", where noise makes about {noise:.2g}"

    def drops(self) -> str:
        levels = from_to(self.move.before, self.move.after)
        return (
            f"Across {self.where}, the log drops by {self.move.fall:.3g}, {levels} ({self._how})."
        )

    def goes(self) -> str:
        levels = from_to(self.move.before, self.move.after)
        return f"Across {self.where}, the log goes {levels} ({self._how})."

    def meanwhile(self) -> str:
        return f"{F_NAMED} {change(-self.of_F)} meanwhile."


def _of_reuse(drop: _Drop | None, growth: float) -> Finding:
    lifted = f"Late in the epoch, reuse had lifted the unused rows' loss {growth:.3g} above F."
    if drop is None:
        return Finding(f"Reuse. {lifted} {_WHY_REUSE}", "reuse")
    fall, noise = drop.move.fall, drop.move.noise
    if fall > max(CLEAR_WITH_LOOKS * noise, 0.0):
        if fall - drop.of_F - growth > max(CLEAR_HERE * noise, fall / 2):
            lifted = f"{lifted} That leaves most of the drop unexplained."
        return Finding(f"Reuse. {drop.drops()} {drop.meanwhile()} {lifted} {_WHY_REUSE}", "reuse")
    if fall + CLEAR_HERE * noise < growth / 2:
        return Finding(
            f"{drop.goes()} {drop.meanwhile()} {lifted} That should make the log drop, so "
            "something else lifts it there.",
            stands_out=True,
        )
    return Finding(
        f"Reuse. {drop.goes()} {drop.meanwhile()} The log is too noisy to show a drop, but the "
        f"looks are not. {lifted} {_WHY_REUSE}",
        "reuse",
    )


def _without_reuse(drop: _Drop, reuse: Reuse | None) -> Finding:
    if not drop.move.is_sudden():
        small = " Reuse is too small to tell or to matter." * bool(reuse and reuse.is_bias)
        return Finding(f"{drop.goes()} That is no clear drop beyond its trend.{small}")
    if drop.of_F > drop.move.fall / 2:
        why = "So most of that is real progress."
    elif reuse and not reuse.is_bias:
        why = (
            "With this order, reuse can't be told from the last rows' being of another kind. A "
            "freshly shuffled run would tell."
        )
    elif drop.of_rows > drop.move.fall / 2:
        why = "Most of it is that harder rows came just before the end than just after it."
    else:
        why = "This run can't tell why. " + (
            "The looks show no clear reuse." if reuse else _NO_LOOK
        )
    return Finding(f"{drop.drops()} {drop.meanwhile()} {why}", stands_out=True)


def finding(
    looks: pd.DataFrame, log: Log, last_step: float, moves: list[Move], explained: list[Move]
) -> Finding:
    """Ends within one of the `explained` falls are left to it."""
    others = [
        move
        for move in moves
        if not any(
            x.second[0] <= move.second[-1] and move.first[0] <= x.second[-1] for x in explained
        )
    ]
    drop = _Drop(others, looks, log) if others else None
    reuse = _reuse(looks, last_step)
    if reuse and reuse.is_clear and reuse.is_bias:
        return _of_reuse(drop, reuse.growth)
    if drop:
        return _without_reuse(drop, reuse)
    if moves:
        return Finding("")
    if not reuse:
        return _without_an_end(_inside(looks))
    if reuse.is_clear:
        return Finding(
            f"Late in an epoch, the unused rows' loss had grown by {reuse.growth:.3g} more than F. "
            "With this order, that can't be called reuse."
        )
    return Finding("The looks show no clear reuse.")


def _without_an_end(inside: pd.DataFrame) -> Finding:
    words = "No epoch's end was seen from both sides, so there is no drop to explain."
    if len(inside) and _is_beyond_chance(inside):
        F, bias = inside[["loss", "bias"]].iloc[-1]
        if bias > MATTERS * abs(F):
            words += (
                f" The unused rows, which the log scores, do run {bias:.3g} above {F_NAMED[:-1]}. "
                "The log would drop by about that in another epoch."
            )
    return Finding(words)
