"""What a watch found: its table, its log, and a diagnosis that is read from them."""

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab.checks import Floats, Integers
from coupling_lab.results import Estimate, TableResult, table_lines
from coupling_lab.unmet import kinds
from coupling_lab.watching.diagnosis.findings import Finding, sentences
from coupling_lab.watching.diagnosis.whole import diagnose
from coupling_lab.watching.grouping import GROUPED

HELD_OUT = ["step", "epochs_elapsed", "loss"]
LOG = [*HELD_OUT, "composition", "census_gap", "step_size"]
_QUANTITIES = "loss", "unused_loss", "bias"
_LOOKS_SHOWN = 10
_NO_ROW = -1  # probes differ in size, so the shorter ones are padded
_GROUPED_IN_0_4 = "order: rows of like loss come together. The bias needs a fresh uniform order"


def columns_of(loss: Estimate, unused_loss: Estimate, bias: Estimate) -> dict[str, float]:
    return {**loss.columns("loss"), **unused_loss.columns("unused_loss"), **bias.columns("bias")}


@dataclass(frozen=True, kw_only=True)
class Look:
    """A `row` of the table, and the probe's `rows` with what is known of each."""

    row: dict[str, Any]
    rows: Integers
    chances: Floats
    losses: Floats
    start_losses: Floats  # at the epoch's start
    coefficients: Floats  # in the gap
    digest: int  # of the order so far, or 0


def stacked(looks: Sequence[Look]) -> dict[str, Any]:
    """The fields of a WatchedRun that hold these looks."""
    width = max(len(look.rows) for look in looks)

    def stack(name: str, padding: float) -> np.ndarray:
        table = np.full((len(looks), width), padding)
        for line, look in zip(table, looks, strict=True):
            line[: len(look.rows)] = getattr(look, name)
        return table

    return {
        "probe_rows": stack("rows", _NO_ROW),
        "probe_chances": stack("chances", math.nan),
        "probe_losses": stack("losses", math.nan),
        "start_losses": stack("start_losses", math.nan),
        "coefficients": stack("coefficients", 0.0),
        "order_digests": np.array([look.digest for look in looks]),
    }


def _cell(value: float, lower: float, upper: float) -> str:
    if math.isnan(value):
        return ""
    return format(Estimate(value, lower, upper) if lower < upper else value, ".4g")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WatchedCurve(TableResult):
    """At each look: `loss`, which is F; `unused_loss`, the mean over the rows that the epoch has
    not used yet; and `bias`. The bias is NaN if the order is not a fresh uniform one, which `unmet`
    then says.

    `log` has each step's training `loss`, and its batch's `composition`: how much harder its rows
    were at the last census than the unused ones. Their own mean then, less F, is `census_gap`.
    Its `step_size` is NaN where unknown. `held_out` has the validation losses.
    """

    log: pd.DataFrame
    held_out: pd.DataFrame = field(default_factory=lambda: pd.DataFrame([], None, HELD_OUT, float))

    def __post_init__(self) -> None:
        """A file of 0.4.0 has this entry under another kind."""
        unmet = tuple(GROUPED if entry == _GROUPED_IN_0_4 else entry for entry in self.unmet)
        object.__setattr__(self, "unmet", unmet)

    @property
    def causes(self) -> tuple[str, ...]:
        """Those found, of "reuse", "grouping", "step size" and "overfitting".

        Reuse is named if the bias passes 1% of F at an epoch's last look, lies three standard
        deviations beyond chance, and the log does not contradict it. Grouping is named if the ranks
        of the rows' losses differ between batches more than a shuffle allows, with a false alarm in
        at most one run of 100. The step size is named if it is cut by more than a quarter, and both
        the log and F then fall clearly faster than before. Overfitting is named if at least four
        held-out losses climb from the lowest by far more than they scatter, while F falls.
        """
        return tuple(finding.cause for finding in self._findings() if finding.cause)

    @property
    def diagnosis(self) -> str:
        """Why the loss does what it does, in a few sentences. `print` opens with them."""
        return "\n".join(sentences(self._findings(), self.unmet))

    def _gap_growth(self) -> tuple[Floats, Floats]:
        """At each look: how far the gap has grown within its epoch, and how far chance may go."""
        bias = self.table["bias"].to_numpy()
        return bias, bias - self.table["bias_lower"].to_numpy()

    def _findings(self) -> list[Finding]:
        with np.errstate(all="ignore"):
            growth, chance = self._gap_growth()
            looks = self.table.assign(growth=growth, chance=chance)
            log = self.log.reindex(columns=LOG)  # an older release's has fewer
            return diagnose(looks, log, self.held_out, GROUPED.kind in kinds(self.unmet))

    def _short_table(self) -> tuple[pd.DataFrame, str]:
        """Of a long run, the looks on both sides of some epochs' ends. Also words that say so."""
        table = self.table
        if len(table) > _LOOKS_SHOWN:
            ends = np.union1d(np.flatnonzero(table["position"] == 0), [0, len(table) - 1])
            count = _LOOKS_SHOWN // 2
            ends = ends[np.linspace(0, len(ends) - 1, count).round().astype(int)]
            table = table.iloc[np.union1d(ends, ends[ends > 0] - 1)]
        shown = table[["epoch", "position"]].copy()
        for name in _QUANTITIES:
            if table[name].notna().any():
                shown[name] = [
                    _cell(*x) for x in table[[name, f"{name}_lower", f"{name}_upper"]].values
                ]
        words = f"{len(shown)} of {len(self.table)} looks; to_frame() has all"
        return shown, words if len(shown) < len(self.table) else ""

    def _lines(self) -> list[str]:
        shown, words = self._short_table()
        return table_lines(shown) + [words] * bool(words)

    def __repr__(self) -> str:
        paragraphs = [textwrap.fill(each, 100) for each in self.diagnosis.splitlines()]
        return "\n\n".join([*paragraphs, super().__repr__()])

    def _repr_html_(self) -> str:
        def paragraphs(texts: list[str]) -> str:
            return "".join(f"<p>{html.escape(text)}</p>" for text in texts if text)

        shown, words = self._short_table()
        above = paragraphs([*self.diagnosis.splitlines(), ": ".join(self._heading())])
        body = above + shown.to_html(index=False) + paragraphs([words, *self._caveats()])
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WatchedRun(WatchedCurve):
    """One run. Its limits are for this run's values on all rows, and not for the mean over orders.

    The other fields are for `mean_curve`. `batch_scores` has an entry for each step, and the others
    have one for each look.
    """

    probe_rows: Integers
    probe_chances: Floats
    probe_losses: Floats
    coefficients: Floats
    start_losses: Floats | None = None
    order_digests: Integers | None = None
    batch_scores: Floats = field(default_factory=lambda: np.zeros(0))

    def looks(self) -> list[Look]:
        """Each look with its probe."""
        rows, chances, starts = self.probe_rows, self.probe_chances, self.start_losses
        digests = np.zeros(len(self.table)) if self.order_digests is None else self.order_digests
        if starts is None:  # saved by 0.3.0, which kept one probe throughout
            rows, chances = (np.broadcast_to(x, self.probe_losses.shape) for x in (rows, chances))
            epochs = self.table["epoch"].to_numpy()
            starts = self.probe_losses[epochs.searchsorted(epochs)]
        records = self.table.to_dict("records")
        return [
            Look(
                row=row,
                rows=rows[index][kept],
                chances=chances[index][kept],
                losses=self.probe_losses[index][kept],
                start_losses=starts[index][kept],
                coefficients=self.coefficients[index][kept],
                digest=int(digests[index]),
            )
            for index, (row, kept) in enumerate(zip(records, rows != _NO_ROW, strict=True))
        ]

    def _gap_growth(self) -> tuple[Floats, Floats]:
        """Chance is three standard deviations of the gap, had the same changes of loss fallen on
        the rows at random."""
        growth, chance = np.zeros((2, len(self.table)))
        for index, look in enumerate(self.looks()):
            changes = look.losses - look.start_losses
            terms = look.coefficients * (changes - np.average(changes, weights=1 / look.chances))
            growth[index], chance[index] = terms.sum(), 3 * np.linalg.norm(terms)
        bias = self.table["bias"].to_numpy()
        return np.where(np.isnan(bias), growth, bias), chance
