"""Numeric and text columns, joined into one matrix with the text one-hot encoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from coupling_lab.data.limits import check_size

Matrix: TypeAlias = np.ndarray | sparse.csr_array

# Past this many indicator columns, a matrix that is mostly zeros is stored sparse.
MAX_DENSE_INDICATORS = 100


@dataclass(frozen=True)
class Column:
    """Numbers or, if there are `categories`, each row's index into them."""

    name: str
    values: np.ndarray
    categories: tuple[str, ...] | None = None

    @property
    def feature_names(self) -> list[str]:
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]


def categorical_column(name: str, codes: np.ndarray, labels: Sequence[str]) -> Column:
    """Keep the labels in use, sorted, so that the features don't depend on the order of rows."""
    used = np.flatnonzero(np.bincount(codes, minlength=len(labels))).tolist()
    categories = tuple(sorted({labels[code] for code in used}))
    position = {category: index for index, category in enumerate(categories)}
    recode = np.array([position.get(label, -1) for label in labels])
    return Column(name, recode[codes], categories)


def encode(columns: Sequence[Column], source: str) -> Matrix:
    """One feature for each numeric column and one for each category, in the columns' order."""
    rows = len(columns[0].values)
    widths = [1 if column.categories is None else len(column.categories) for column in columns]
    starts = np.cumsum([0, *widths])
    features = int(starts[-1])
    indicators = features - sum(column.categories is None for column in columns)
    is_wide = indicators > MAX_DENSE_INDICATORS and features > 2 * len(columns)
    stored = rows * (len(columns) if is_wide else features)
    check_size(source, rows=rows, features=features, values=stored)

    values = np.ones((rows, len(columns)))
    indices = np.empty((rows, len(columns)), dtype=np.int32)
    for place, column in enumerate(columns):
        if column.categories is None:
            values[:, place], indices[:, place] = column.values, starts[place]
        else:
            indices[:, place] = starts[place] + column.values
    if not indicators:
        return values
    row_starts = np.arange(0, values.size + 1, len(columns), dtype=np.int32)
    X = sparse.csr_array((values.ravel(), indices.ravel(), row_starts), shape=(rows, features))
    X.eliminate_zeros()
    return X if is_wide else X.toarray()
