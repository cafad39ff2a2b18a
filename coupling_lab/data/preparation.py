"""From a table to the features, targets and loss of a problem."""

import argparse
import os
from dataclasses import dataclass, field

import numpy as np

import coupling_lab
from coupling_lab.data import options
from coupling_lab.data.arrays import as_classes, as_targets
from coupling_lab.data.cells import parse_numbers, too_many_values
from coupling_lab.data.reading import read_table
from coupling_lab.data.scaling import scale_features, scale_target
from coupling_lab.data.table import Matrix, Table
from coupling_lab.data.wording import counted, listing, option, quoted


@dataclass(frozen=True, eq=False)
class Prepared:
    """Data ready for the loss named: `y` is ±1, or labels for softmax, or real for a regression.

    `choices` states, a sentence for each topic, everything decided since the file was opened.
    `choices["dropped rows"]` explains `rows_dropped`, if that isn't zero.
    """

    X: Matrix = field(repr=False)
    y: np.ndarray = field(repr=False)
    loss: str
    choices: dict[str, str]
    source: str
    lines: np.ndarray = field(repr=False)
    rows_dropped: int = 0

    def problem(self, l2: float = 0.0, radius: float | None = None) -> "coupling_lab.Problem":
        """The linear model with this loss on these data, such as `logistic(X, y, l2=l2)`."""
        return getattr(coupling_lab, self.loss)(self.X, self.y, l2=l2, radius=radius)


def prepare(
    table: Table,
    *,
    loss: str | None = None,
    scale: str | None = None,
    positive: str | float | None = None,
) -> Prepared:
    """Choose the loss, map the labels and scale the data.

    loss: by default "logistic" for two classes, "softmax" for more than two words, and
        "least_squares" for more than two numbers.
    scale: "standard" (the default), for rows of length at most 1, or "none".
    positive: the label that becomes +1, against all the others.
    """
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
    X = table.X
    if scale == "none":
        choices["scaling"] = "Nothing was scaled or centred."
    else:
        X, choices["scaling"] = scale_features(X, row_by_row=not is_regression)
        if is_regression:
            y, choices["target scaling"] = scale_target(y)
    return Prepared(X, y, loss, choices, table.source, table.lines, table.rows_dropped)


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
