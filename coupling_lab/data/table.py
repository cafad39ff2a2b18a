"""What a reader is asked for, and what it returns."""

from dataclasses import dataclass, field

import numpy as np

from coupling_lab.data.encoding import Matrix


@dataclass(frozen=True)
class ReadOptions:
    """The keyword options of `read_table`, checked."""

    target: str | int | None
    missing: str
    drop: tuple[str | int, ...]
    categorical: tuple[str | int, ...]
    header: bool | None
    separator: str | None
    decimal: str | None
    thousands: str | None


@dataclass(frozen=True, eq=False)
class Table:
    """A file's features and labels, unscaled.

    `y` holds the labels as the file has them, floats or strings. `lines` holds the number of the
    line, counted from 1, on which each row starts. `choices` states, a sentence for each topic,
    everything that the reader decided.
    """

    X: Matrix = field(repr=False)
    y: np.ndarray = field(repr=False)
    feature_names: tuple[str, ...] = field(repr=False)
    target_name: str
    source: str
    lines: np.ndarray = field(repr=False)
    choices: dict[str, str]
