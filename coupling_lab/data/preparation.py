"""From a table to the features, targets and loss of a problem."""

from dataclasses import dataclass, field

import numpy as np

from coupling_lab.data.arrays import as_signs, as_targets
from coupling_lab.data.cells import parse_numbers
from coupling_lab.data.encoding import Matrix
from coupling_lab.data.options import LOSSES, SCALES, TWO_CLASS_LOSSES, check_choice
from coupling_lab.data.reading import require_two_values
from coupling_lab.data.scaling import scale_features, scale_target
from coupling_lab.data.table import Table
from coupling_lab.data.wording import counted, listing, option, quoted


@dataclass(frozen=True, eq=False)
class Prepared:
    """Data ready for the loss named: `y` is ±1 for a two-class loss, and real otherwise.

    `choices` states, a sentence for each topic, everything decided since the file was opened.
    """

    X: Matrix = field(repr=False)
    y: np.ndarray = field(repr=False)
    loss: str
    choices: dict[str, str]
    source: str
    lines: np.ndarray = field(repr=False)


def prepare(
    table: Table,
    *,
    loss: str | None = None,
    scale: str | None = None,
    positive: str | float | None = None,
) -> Prepared:
    """Choose the loss, map the labels and scale the data.

    loss: by default "logistic" for two classes, and "least_squares" for other numeric targets.
    scale: "standard" (the default), for rows of length at most 1, or "none".
    positive: the label that becomes +1, against all the others.
    """
    check_choice("loss", loss, (None, *LOSSES))
    check_choice("scale", scale, (None, *SCALES))
    require_two_values(table)
    classes = sorted(set(table.y.tolist()))
    is_text = isinstance(classes[0], str)
    is_two_class = len(classes) == 2 or positive is not None
    if not is_two_class and (is_text or loss in TWO_CLASS_LOSSES):
        raise _too_many_classes(table, classes, loss)

    if loss is not None:
        reason = "as asked"
    elif is_two_class:
        loss, reason = "logistic", "as there are two classes"
    else:
        loss, reason = "least_squares", f"as the target is numeric, with {len(classes):,} values"
    is_regression = loss not in TWO_CLASS_LOSSES

    if positive is not None:
        y, labels = _one_against_rest(table, classes, positive)
    elif is_text or not is_regression:
        y, _ = as_signs(table.y, len(table.y))
        labels = _mapping(y, classes[1], classes[:1])
    else:
        y, labels = as_targets(table.y, len(table.y)), "The target's values are used as numbers."

    choices = {**table.choices, "loss": f"The loss is {loss}, {reason}.", "labels": labels}
    X = table.X
    if scale == "none":
        choices["scaling"] = "Nothing was scaled or centred."
    else:
        X, choices["scaling"] = scale_features(X, row_by_row=not is_regression)
        if is_regression:
            y, choices["target scaling"] = scale_target(y)
    return Prepared(X, y, loss, choices, table.source, table.lines)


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
    return y, _mapping(y, label, [other for other in classes if other != label])


def _mapping(y: np.ndarray, positive: object, negatives: list) -> str:
    return (
        f"The label {quoted(positive)} became +1 ({counted(int((y > 0).sum()), 'row')}); "
        f"{listing(map(quoted, negatives))} became −1 ({counted(int((y < 0).sum()), 'row')})."
    )


def _too_many_classes(table: Table, classes: list, loss: str | None) -> ValueError:
    remedies = [f"Set one class against the rest with {option('positive', 'LABEL')}"]
    if not isinstance(classes[0], str):
        remedies.append(f"fit the numbers with {option('loss', 'least_squares')}")
    if "header" in table.choices:
        remedies.append(f"choose another {option('target', 'COLUMN')}")
    need = f"the {loss} loss needs two" if loss in TWO_CLASS_LOSSES else "a text target needs two"
    return ValueError(
        f"{table.source}: the target {quoted(table.target_name)} has {len(classes):,} classes "
        f"({listing(map(quoted, classes))}), but {need}. {', or '.join(remedies)}."
    )
