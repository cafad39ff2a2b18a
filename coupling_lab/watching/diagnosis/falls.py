"""A sudden, lasting fall of the log. It is progress if F fell with it."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from coupling_lab.checks import Floats
from coupling_lab.watching.diagnosis.findings import EXPLAINS, F_NAMED, MATTERS, Finding, from_to
from coupling_lab.watching.diagnosis.log import Cut, Log, Move

_NEARLY_ALL = 0.8
_MOST_TOLD = 3  # falls without a cut
_BEYOND_WANDERING = 3.0  # standard deviations of F about its trend
_LOOKS_ALIKE = 4  # so many neighbouring looks are taken to wander together
_FEWEST_LOOKS = 6  # that show how F wanders


class Fall(NamedTuple):
    move: Move
    F: tuple[float, float] | None  # before and after, if F fell with it
    cut: Cut | None = None


class _AroundMove:
    """F in three windows of equally many looks: two up to the move, and one after it."""

    def __init__(self, looks: pd.DataFrame, move: Move) -> None:
        steps, self._F = looks["step"].to_numpy(), looks["loss"].to_numpy()
        self._place = int(steps.searchsorted(move.second[0], "right"))
        self._width = max(int(steps.searchsorted(move.second[-1] + 1, "right")) - self._place, 1)
        earlier, self.before, self.after = self._means(self._F)
        fall, least = self.before - self.after, EXPLAINS * move.beyond_trend
        self.follows = fall > max(least, MATTERS * abs(self.before))
        # Under a staircase F falls too, but evenly, and by less than the stair.
        is_uneven = fall - np.fmax(earlier - self.before, 0.0) > least
        self.explains = self.follows and (is_uneven or fall > _NEARLY_ALL * move.fall)
        self.is_new_low = self.after < self._F[: self._place].min(initial=math.inf)

    def _means(self, values: Floats) -> list[float]:
        edges = np.maximum(self._place + self._width * np.arange(-2, 2), 0)
        windows = (values[begin:end] for begin, end in itertools.pairwise(edges))
        return [each.mean() if len(each) else math.nan for each in windows]

    def fell_suddenly(self) -> bool:
        """At once, to a new low, and by far more than its trend and its wandering would give. F
        wanders by a share of its size, so it is read on a logarithmic scale."""
        if not (self.follows and self.is_new_low):
            return False
        # In the first half of its window, an even fall has half its mean size.
        early = self._F[self._place :][: math.ceil(self._width / 2)].mean()
        if self.before - early < (self.before - self.after) / 3:
            return False
        values = np.log(self._F) if (self._F > 0).all() else self._F
        earlier, before, after = self._means(values)
        past = values[: self._place][-max(2 * self._width, _FEWEST_LOOKS) :]
        wandering = _scatter(past) if len(past) > 2 else 0.0
        wandering *= min(_LOOKS_ALIKE / self._width, 1.0) ** 0.5  # of a window's mean
        trend = np.fmax(earlier - before, 0.0)
        return before - after - trend > max(_BEYOND_WANDERING * wandering, trend / 2)


def _scatter(values: Floats) -> float:
    """About a line."""
    places = np.arange(len(values))
    errors = values - np.polyval(np.polyfit(places, values, 1), places)
    return math.sqrt(errors @ errors / (len(values) - 2))


def _cut_before(move: Move, every_cut: list[Cut]) -> Cut | None:
    """A fall takes some steps, so it is clearest a little after its cut. Where looks are few, only
    the log can show that it is sudden."""
    earliest, latest = move.first[0], np.quantile(move.second, 1 / 8)
    return next((cut for cut in every_cut if earliest <= cut.step <= latest), None)


def falls(table: pd.DataFrame, log: Log, every_cut: list[Cut]) -> list[Fall]:
    """Those that follow a cut of the step size, then others that F shares, then the rest."""
    looks, found = table.dropna(subset="loss"), list[Fall]()
    for cut in every_cut:
        for move in log.falls_from(cut.step):
            if (F := _AroundMove(looks, move)).fell_suddenly():
                found.append(Fall(move, (F.before, F.after), cut))
                break
    views = [(move, _AroundMove(looks, move)) for move in log.lasting_falls()]
    for move, F in sorted(views, key=lambda view: not view[1].explains):
        if not any(move.overlaps(each.move) for each in found):
            if F.explains:
                found.append(Fall(move, (F.before, F.after), _cut_before(move, every_cut)))
            else:
                found.append(Fall(move, None))
    # After a cut, a fall is worth telling even where F wanders too much to show its cause.
    for cut in every_cut[:1] if not found else ():
        for move in log.falls_from(cut.step)[:1]:
            if (F := _AroundMove(looks, move)).explains and F.is_new_low:
                found.append(Fall(move, (F.before, F.after)))
    return found


def _what_fell(move: Move) -> str:
    return (
        f"the log falls {from_to(move.before, move.after)} (its means over "
        f"{len(move.first)} logged steps on each side)"
    )


def _after_a_cut(fall: Fall, others: int) -> Finding:
    assert fall.cut and fall.F
    step, old, new = fall.cut
    again = f" That happened at {others + 1} cuts." * bool(others)
    return Finding(
        f"Step size. At step {step:.0f} it was cut from {old:.3g} to {new:.3g}, and "
        f"{_what_fell(fall.move)}. {F_NAMED} fell {from_to(*fall.F)}, so this is real progress. "
        "Large steps keep the model jumping about a minimum, and smaller ones let it settle."
        + again,
        "step size",
    )


def _without_a_cut(fall: Fall, knows_step_size: bool) -> Finding:
    opening = f"Near step {fall.move.second[0]:.0f}, {_what_fell(fall.move)}"
    if not fall.F:
        words = f"{opening}. {F_NAMED} shows no such sudden fall, and this run can't tell why."
        return Finding(f"A fall. {words}", stands_out=True)
    hint = " A cut of the step size often does this: give step_size to step to check that."
    return Finding(
        f"Progress. {opening}. {F_NAMED} fell {from_to(*fall.F)}, so the model really did improve."
        + hint * (not knows_step_size),
        stands_out=True,
    )


def overall(table: pd.DataFrame) -> Finding:
    first, last = table["loss"].iloc[[0, -1]]
    if not first - last > MATTERS * abs(first):
        return Finding("")
    return Finding(f"Over the whole run, {F_NAMED} fell {from_to(first, last)}. That is progress.")


def findings(found: list[Fall], every_cut: list[Cut], knows_step_size: bool) -> list[Finding]:
    of_cuts, others = [x for x in found if x.cut], [x for x in found if not x.cut][:_MOST_TOLD]
    told = [
        _without_a_cut(x, knows_step_size) for x in sorted(others, key=lambda x: x.move.second[0])
    ]
    if of_cuts:
        return [_after_a_cut(max(of_cuts, key=lambda x: x.move.fall), len(of_cuts) - 1), *told]
    if every_cut:
        words = f"The step size was cut at step {every_cut[0].step:.0f}"
        told.append(Finding(f"{words}, but this run can't show that the cut lowered F."))
    return told
