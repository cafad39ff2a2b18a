"""From a table to the features, targets and loss of a problem.

The *standard* scaling brings any file to rows of length at most 1.
"""

import argparse
import os
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

import coupling_lab
from coupling_lab.data import options
from coupling_lab.data.arrays import as_classes, as_targets
from coupling_lab.data.cells import parse_numbers, too_many_values
from coupling_lab.data.reading import read_table
from coupling_lab.data.table import Matrix, Table
from coupling_lab.data.wording import counted, listing, named, option, quoted

# A standardised row this short is the mean row plus rounding error, and has no direction.
_NEGLIGIBLE_LENGTH = 1e-9


@dataclass(frozen=True, eq=False)
class Prepared:
    """Data ready for the loss named: `y` is ±1, or labels for softmax, or real for a regression.

    `choices` states, a sentence for each topic, everything decided since the file was opened.
    `choices["dropped rows"]` explains `rows_dropped`, if that isn't zero.
    `sample_weight` is None if the table has no weights.
    """

    X: Matrix = field(repr=False)
    y: np.ndarray = field(repr=False)
    loss: str
    choices: dict[str, str]
    source: str
    lines: np.ndarray = field(repr=False)
    rows_dropped: int = 0
    sample_weight: np.ndarray | None = field(default=None, repr=False)

    def problem(
        self, l2: float = 0.0, radius: float | None = None, *, intercept: bool = False
    ) -> "coupling_lab.Problem":
        """The linear model with this loss on these data, such as `logistic(X, y, l2=l2)`."""
        options = {"radius": radius, "sample_weight": self.sample_weight, "intercept": intercept}
        return getattr(coupling_lab, self.loss)(self.X, self.y, l2=l2, **options)

    def balanced(self) -> "Prepared":
        """With the rows reweighted so that every class has the same total weight.

        The total over all rows stays, as with scikit-learn's class_weight="balanced".
        """
        if self.loss in options.REGRESSION_LOSSES:
            raise ValueError(
                f"{self.source}: {named('balanced')} needs classes, but the loss is {self.loss}. "
                f"If the target's values are classes, use {option('loss', 'softmax')}."
            )
        codes, classes = as_classes(self.y, len(self.y))
        weights = np.ones(len(codes)) if self.sample_weight is None else self.sample_weight
        totals = np.bincount(codes, weights)
        if not totals.all():
            raise ValueError(
                f"{self.source}: every row of class {quoted(classes[totals.argmin()])} has weight "
                "0, so the classes can't be balanced."
            )
        factors = totals.mean() / totals
        shown = (f"{by:.4g} in class {quoted(c)}" for by, c in zip(factors, classes, strict=True))
        story = f"So that the classes count equally, weights were multiplied by {listing(shown)}."
        choices = {**self.choices, "balance": story}
        return replace(self, sample_weight=weights * factors[codes], choices=choices)


def prepare(
    table: Table,
    *,
    loss: str | None = None,
    scale: str | None = None,
    positive: str | float | None = None,
) -> Prepared:
    """Choose the loss, map the labels and scale the data.

    table: what `read_table` returns.
    loss: by default "logistic" for two classes, "softmax" for more than two words, and
        "least_squares" for more than two numbers. Also "hinge", "huber" or "absolute".
    scale: "standard" (the default), for rows of length at most 1 and weights of mean 1, or
        "none".
    positive: the label that becomes +1, against all the others.
    """
    if not isinstance(table, Table):
        raise TypeError(
            f"table must come from read_table, not be a {type(table).__name__}. Call read_table "
            "in place of read_data, or pass X and y straight to a problem such as logistic."
        )
    options.check_choice("loss", loss, (None, *options.LOSSES))
    options.check_choice("scale", scale, (None, *options.SCALES))
    _, classes = as_classes(table.y, len(table.y))
    is_text = isinstance(classes[0], str)
    is_two_class = len(classes) == 2 or positive is not None
    if loss is not None:
        reason = "as asked"
    elif is_two_class:
        loss, reason = "logistic", "as there are two classes"
    elif is_text:
        loss, reason = "softmax", f"as there are {len(classes):,} classes"
    else:
        loss, reason = "least_squares", f"as the target is numeric, with {len(classes):,} values"
    is_regression = loss in options.REGRESSION_LOSSES

    if loss == "softmax" and positive is None:
        if not is_text and (excess := too_many_values(len(classes), len(table.y))):
            raise ValueError(f"{table.source}: for softmax, {quoted(table.target_name)} {excess}.")
        y, labels = table.y, f"The classes, in order, are {listing(map(quoted, classes))}."
    elif is_regression and not is_text and positive is None:
        y, labels = as_targets(table.y, len(table.y)), "The target's values are used as numbers."
    elif is_two_class:
        y, labels = _one_against_rest(table, classes, classes[1] if positive is None else positive)
    else:
        raise ValueError(
            f"{table.source}: the target {quoted(table.target_name)} has {len(classes):,} classes "
            f"({listing(map(quoted, classes))}), too many for the {loss} loss. Set one against the "
            f"rest with {option('positive', 'LABEL')}, or use {option('loss', 'softmax')}."
        )

    choices = {**table.choices, "loss": f"The loss is {loss}, {reason}.", "labels": labels}
    X, weights = table.X, table.weights
    if weights is not None and not weights.any():
        raise ValueError(f"{table.source}: every row's weight is 0, so there is nothing to fit.")
    if scale == "none":
        choices["scaling"] = "Nothing was scaled or centred."
    else:
        X, choices["scaling"] = _scale_features(X, row_by_row=not is_regression)
        if is_regression:
            y, choices["target scaling"] = _scale_target(y)
        if weights is not None:
            weights, choices["weight scaling"] = _scale_weights(weights)
    return Prepared(X, y, loss, choices, table.source, table.lines, table.rows_dropped, weights)


def load_from_arguments(path: str | os.PathLike[str], args: argparse.Namespace) -> Prepared:
    """Read and prepare a file as the flags of `options.add_data_arguments` ask."""
    given = {keyword: value for keyword, value in vars(args).items() if value is not None}
    table = read_table(path, **{key: given[key] for key in options.READ_KEYWORDS if key in given})
    return prepare(table, **{key: given[key] for key in options.PREPARE_KEYWORDS if key in given})


def _one_against_rest(table: Table, classes: list, positive: str | float) -> tuple[np.ndarray, str]:
    label = positive
    # The command line passes a numeric label as text.
    if isinstance(classes[0], str):
        label = str(positive).strip()
    elif isinstance(positive, str):
        label = float(parse_numbers([positive.strip()])[0])
    if label not in classes:
        raise ValueError(
            f"{table.source}: positive (--positive) is {positive!r}, but the target "
            f"{quoted(table.target_name)} only has {listing(map(quoted, classes))}."
        )
    label = classes[classes.index(label)]
    y = np.where(table.y == label, 1.0, -1.0)
    others = listing(quoted(other) for other in classes if other != label)
    return y, (
        f"The label {quoted(label)} became +1 ({counted(int((y > 0).sum()), 'row')}); "
        f"{others} became −1 ({counted(int((y < 0).sum()), 'row')})."
    )


def _scale_features(X: Matrix, *, row_by_row: bool) -> tuple[Matrix, str]:
    """A scaled copy of `X`, and the sentences that say how it was scaled.

    Giving each row its own factor keeps the side of a hyperplane that it lies on, so it suits two
    classes. It would bend a linear relation, so regression takes one factor for all rows.
    """
    scaled: Matrix
    if isinstance(X, np.ndarray):
        scaled = _standardised(X)
        lengths = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
        lengths[lengths < _NEGLIGIBLE_LENGTH] = 0.0
        story = "Each column was centred and divided by its standard deviation."
        if constant := int((~scaled.any(axis=0)).sum()):
            story += f" This left {counted(constant, 'constant column')} at zero."
    else:
        scaled = _within_one(X)
        lengths = np.sqrt(scaled.power(2).sum(axis=1))
        story = (
            "Each column was divided by its largest absolute value, and not centred, so that "
            "the data stay sparse."
        )
    if not lengths.any():
        raise ValueError("Every feature is constant, so there is nothing to fit.")

    if row_by_row:
        divisors = np.where(lengths > 0, lengths, np.inf)
        story += " Then each row was scaled to length 1"
        empty = int((lengths == 0).sum())
        story += f", apart from {counted(empty, 'row')} of zeros." if empty else "."
    else:
        divisors = np.full_like(lengths, lengths.max())
        story += f" Then all rows were divided by {lengths.max():.6g}, so the longest has length 1."
    if isinstance(scaled, np.ndarray):
        scaled /= divisors[:, None]
    else:
        scaled.data /= np.repeat(divisors, np.diff(scaled.indptr))
    return scaled, story


def _scale_target(y: np.ndarray) -> tuple[np.ndarray, str]:
    size = np.abs(y).max()
    mean, deviation = (y / size).mean() * size, (y / size).std() * size
    return _standardised(y[:, None])[:, 0], (
        f"The target's mean, {mean:.6g}, was subtracted. "
        f"It was then divided by its standard deviation, {deviation:.6g}."
    )


def _scale_weights(weights: np.ndarray) -> tuple[np.ndarray, str]:
    """So that their unit, such as persons or thousands of them, changes no step size and no l2."""
    mean = (weights / weights.max()).mean() * weights.max()
    return weights / mean, f"The weights were divided by their mean, {mean:.6g}."


def _standardised(X: np.ndarray) -> np.ndarray:
    from sklearn.preprocessing import StandardScaler  # which takes a second to load

    # Dividing by a power of two is exact, and keeps the squares from overflowing or vanishing.
    columns = np.ldexp(X, -np.frexp(np.abs(X).max(axis=0))[1])
    # Subtracting a row first makes a constant column exactly zero, which its mean may not.
    return StandardScaler(copy=False).fit_transform(columns - columns[0])


def _within_one(X: sparse.csr_array) -> sparse.csr_array:
    # scikit-learn's MaxAbsScaler leaves a column below 2e-15 unscaled.
    largest = np.zeros(X.shape[1])
    np.maximum.at(largest, X.indices, np.abs(X.data))
    scaled = X.copy()
    scaled.data /= np.where(largest > 0, largest, 1.0)[X.indices]
    return scaled
