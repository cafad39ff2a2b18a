"""The table of errors that `convergence` returns, and the exponents fitted to it."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks
from coupling_lab.errors import ResolutionError
from coupling_lab.exponents import fit_exponent
from coupling_lab.orderings.user import as_ordering
from coupling_lab.results import Estimate, Result, table_lines
from coupling_lab.simulation.setup import OrderingLike
from coupling_lab.theory.premises import caveat_lines


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Convergence(Result):
    """E F(output) − F*, or E‖∇F(output)‖², in one row for each ordering, n and K.

    Each row has runs of its own. Only the convex rule has a known constant, so only it gets a bound
    and a verdict. For the others, compare `exponent()` with reshuffling's `guaranteed_exponent`.
    """

    table: pd.DataFrame
    guaranteed_exponent: float
    unmet: tuple[str, ...]
    assumed: tuple[str, ...]

    @property
    def quantity(self) -> str:
        """The name of the table's measured column."""
        return self.settings.get("quantity", "suboptimality")

    def exponent(
        self,
        ordering: OrderingLike = "reshuffle",
        *,
        against: str = "epochs",
        log_power: float = 0.0,
    ) -> Estimate:
        """The fitted exponent in "epochs" or "n", after dividing by log(nK)^log_power.

        The other of the two is held at its largest value.
        """
        other = "n" if checks.one_of("against", against, ("epochs", "n")) == "epochs" else "epochs"
        ordering = ordering if isinstance(ordering, str) else repr(as_ordering(ordering))
        ordering = checks.one_of("ordering", ordering, self.settings["orderings"])
        rows = self.table[self.table["ordering"] == ordering]
        rows = rows[rows[other] == rows[other].max()]
        if not (rows[self.quantity] > 0).all():
            raise ResolutionError("no exponent can be fitted: the error is zero to within rounding")
        logs = np.log(rows["steps"]) ** log_power
        columns = (rows[name] / logs for name in (self.quantity, "lower", "upper"))
        value, lower, upper = columns
        return fit_exponent(rows[against], value, lower, upper, self.settings["confidence"])

    def exponents(self, log_power: float = 0.0) -> pd.DataFrame:
        """Every exponent that the table allows."""
        resolved = self.table.groupby("ordering", sort=False)[self.quantity].min() > 0
        varied = [name for name in ("epochs", "n") if self.table[name].nunique() > 1]
        rows = []
        for ordering, against in product(resolved.index[resolved], varied):
            fit = self.exponent(ordering, against=against, log_power=log_power)
            rows.append((ordering, against, fit.value, fit.lower, fit.upper))
        return pd.DataFrame(rows, columns=["ordering", "against", "exponent", "lower", "upper"])

    def _columns(self) -> dict[str, Any]:
        return dict(self.table.items())

    def _lines(self) -> list[str]:
        exponents = self.exponents()
        shown = self.table.drop(columns=["steps", "kappa_squared", "unmet"])
        shown = shown.dropna(axis="columns", how="all")
        return [
            *table_lines(shown),
            *(table_lines(exponents) if len(exponents) else []),
            *caveat_lines(self.unmet, self.assumed),
        ]
