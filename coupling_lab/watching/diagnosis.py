"""Why a run's loss does what it does. Each finding gives its figures, and what would change it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from coupling_lab.checks import Floats

_MATTERS = 0.01  # as a share of the loss; less is not worth a cause
_FEWEST_FOR_NOISE = 8  # values of a curve


class Finding(NamedTuple):
    words: str
    cause: str = ""
    is_unexplained: bool = False  # it stands out, but this run can't name its cause


def sentences(findings: Sequence[Finding], unmet: Sequence[str]) -> list[str]:
    """What limits the diagnosis, then a paragraph for each cause, then one for all the rest."""
    found = [each.words for each in findings if each.cause]
    found += [each.words for each in findings if each.is_unexplained]
    rest = [each.words for each in findings if each.words and each.words not in found]
    failures = [words for words in unmet if words.startswith(("watch:", "losses:"))]
    if not found:
        rest.insert(0, "Nothing else stands out." if failures else "Nothing stands out.")
    warned = [f"Take care with the {words}." for words in failures]
    return warned + found + [" ".join(rest)] * bool(rest)


def reuse(table: pd.DataFrame, log: pd.DataFrame, growth: Floats, chance: Floats) -> Finding:
    """From an epoch's last look to the next one's start, the unused rows' loss drops by F's fall,
    the gap that those rows had from the start, and the gap's `growth` since."""
    looks = table.assign(growth=growth, chance=chance, next_loss=table["loss"].shift(-1))
    inside = looks.query("position > 0").dropna(subset=["unused_loss", "growth"])
    is_before_end = (table["position"].shift(-1) == 0) & looks["next_loss"].notna()
    # Only where training went on has the log dropped.
    went_on = table["step"].shift(-1) <= max(table["step"].max() - 1, log["step"].max())
    last = inside[(is_before_end & went_on)[inside.index]]
    if last.empty:
        return _without_an_end(inside)
    F, unused, after, grown = last[["loss", "unused_loss", "next_loss", "growth"]].mean()
    ends = "the epoch's end" if len(last) == 1 else f"an epoch's end (the mean of {len(last)})"
    moves = "drops" if unused >= after else "rises"
    opening = f"Across {ends}, the loss that the log follows {moves} by {abs(unused - after):.3g}"
    own, luck = f"F, the mean loss of all rows, {_change(after - F)}", unused - F - grown
    is_clear = _is_beyond_chance(inside[inside["epoch"].isin(last["epoch"])])
    stands_out = is_clear and grown > _MATTERS * abs(F)
    if last["bias"].isna().any():
        return Finding(
            f"{opening}, and {own}. The last rows' gap above F was {luck:.2g} at the epoch's "
            f"start, and then {_change(grown)}. With this order, reuse can't be told from those "
            "rows' being of another kind. A freshly shuffled run would tell.",
            is_unexplained=stands_out,
        )
    if not stands_out:
        return Finding(
            f"{opening}: {own}, and {luck:.2g} is the luck of which rows came last. Reuse, at "
            f"{grown:.2g}, is too small to tell or to matter."
        )
    return Finding(
        f"Reuse. {opening}. Of that, {grown:.3g} is reuse, {F - after:.2g} is the fall of F, the "
        f"mean loss of all rows, and {luck:.2g} is the luck of which rows came last. The model "
        "fits the rows that it has just used, and the log meets them again only in the next epoch. "
        "So that part is no sudden progress: judge by F, or by held-out rows. A smaller step size "
        "shrinks it, and so do more rows in fewer epochs.",
        "reuse",
    )


def _change(amount: float) -> str:
    return f"{'rose' if amount > 0 else 'fell'} by {abs(amount):.2g}" if amount else "did not move"


def _is_beyond_chance(inside: pd.DataFrame) -> bool:
    """An epoch's looks may err together, and different epochs' don't."""
    sums = inside.groupby("epoch")[["growth", "chance"]].sum()
    return bool(sums["growth"].sum() > np.linalg.norm(sums["chance"]))


def _without_an_end(inside: pd.DataFrame) -> Finding:
    words = "No epoch's end was seen from both sides, so there is no drop to explain."
    if len(inside) and _is_beyond_chance(inside):
        F, bias = inside[["loss", "bias"]].iloc[-1]
        if bias > _MATTERS * abs(F):
            words += (
                f" The log does run {bias:.3g} above F, the mean loss of all rows, since it "
                "scores only unused ones. It would drop by about that in another epoch."
            )
    return Finding(words)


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
    if "composition" not in log or not np.isfinite(log["composition"]).any():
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


def _noise(values: Floats) -> float:
    """About five standard deviations of a curve's scatter around its trend."""
    return 3 * float(np.median(np.abs(np.diff(values, 2)))) if len(values) > 2 else 0.0


def overfitting(table: pd.DataFrame, held_out: pd.DataFrame) -> Finding:
    """The held-out loss must have risen from its lowest, and F fallen, by more than they wiggle."""
    notes, looks = held_out[np.isfinite(held_out["loss"])], table.dropna(subset="loss")
    if len(notes) < 2 or looks.empty:
        return Finding("Overfitting can't be judged without two held-out losses.")
    best, last = notes.iloc[notes["loss"].argmin()], notes.iloc[-1]
    rise = last["loss"] - best["loss"]
    if not rise:
        return Finding(f"The held-out loss is at its lowest, {last['loss']:.4g}.")

    def F(column: str, note: pd.Series) -> float:
        return float(np.interp(note["step"], looks["step"], looks[column]))

    def since_best(curve: pd.DataFrame) -> Floats:
        count = max(int((curve["step"] >= best["step"]).sum()), _FEWEST_FOR_NOISE)
        return curve["loss"].to_numpy()[-count:]

    noise = _noise(since_best(looks))
    own_noise = _noise(since_best(notes)) if len(notes) >= _FEWEST_FOR_NOISE else noise
    words = (
        f"The held-out loss rose from {best['loss']:.4g} at step {best['step']:.0f} to "
        f"{last['loss']:.4g} at step {last['step']:.0f}"
    )
    if rise <= max(own_noise, _MATTERS * abs(best["loss"])):
        return Finding(f"{words}, which is too little to tell or to matter.")
    before, after = F("loss", best), F("loss", last)
    if F("loss_lower", best) - F("loss_upper", last) <= max(noise, _MATTERS * abs(before)):
        return Finding(
            f"{words}, but F did not clearly fall: it went from {before:.4g} to {after:.4g}."
        )
    return Finding(
        f"Overfitting. {words}, while F fell from {before:.4g} to {after:.4g}. What the model "
        f"gained there did not carry over to new rows. Stop near step {best['step']:.0f}, or add "
        "rows or regularisation.",
        "overfitting",
    )
