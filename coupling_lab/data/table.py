"""What a reader returns."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from scipy import sparse

from coupling_lab.data.wording import counted, named, option, quoted

Matrix: TypeAlias = np.ndarray | sparse.csr_array


@dataclass(frozen=True, eq=False)
class Table:
    """A file's features and labels, unscaled.

    `y` holds the labels as the file has them, floats or strings. `lines` holds the number of the
    line, counted from 1, on which each row starts; in a file without lines, the row's number.
    `choices` states, a sentence for each topic, everything that the reader decided.
    `weights` holds each row's weight if `weights=` named a column, and is otherwise None.
    """

    X: Matrix = field(repr=False)
    y: np.ndarray = field(repr=False)
    feature_names: tuple[str, ...] = field(repr=False)
    target_name: str
    source: str
    lines: np.ndarray = field(repr=False)
    choices: dict[str, str]
    rows_dropped: int = 0
    weights: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (self.y == self.y[0]).all():
            return
        if self.rows_dropped:
            raise ValueError(
                f"{self.source}: dropping {counted(self.rows_dropped, 'row')} with missing cells "
                f"left a single class, {quoted(self.y[0])}, in {quoted(self.target_name)}. Fill "
                f"the cells in, or leave out their columns with {named('drop')}."
            )
        advice = f" Choose another {option('target', 'COLUMN')}."
        raise ValueError(
            f"{self.source}: the target {quoted(self.target_name)} has a single class, "
            f"{quoted(self.y[0])}, on every row from line {self.lines[0]} to line "
            f"{self.lines[-1]}; at least two values are needed."
            + (advice if "header" in self.choices else "")
        )
