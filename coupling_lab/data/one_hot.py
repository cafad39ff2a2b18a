"""Numeric and categorical columns, joined into one matrix with the categories one-hot encoded."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from coupling_lab.data.cells import is_mostly_numeric, parse_numbers, too_many_values
from coupling_lab.data.limits import check_size
from coupling_lab.data.table import Matrix

Column: TypeAlias = np.ndarray | pd.Categorical

# Past this many indicator columns, a matrix that is mostly zeros is stored sparse.
_MAX_DENSE_INDICATORS = 100


def one_hot(columns: Sequence[Column], source: str) -> Matrix:
    """One feature for each numeric column and one for each category, in the columns' order."""
    rows = len(columns[0])
    widths = [len(column.categories) for column in columns if isinstance(column, pd.Categorical)]
    features = len(columns) - len(widths) + sum(widths)
    is_wide = sum(widths) > _MAX_DENSE_INDICATORS and features > 2 * len(columns)
    stored = rows * (len(columns) if is_wide else features)
    check_size(source, rows=rows, features=features, values=stored)
    if not widths:
        return np.column_stack(columns)
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(sparse_output=is_wide)
    blocks = []
    for kind, run in groupby(columns, type):
        block = np.column_stack([getattr(column, "codes", column) for column in run])
        blocks.append(encoder.fit_transform(block) if kind is pd.Categorical else block)
    if is_wide:
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.hstack(blocks)


def frame_column(name: object, series: pd.Series) -> Column:
    """A data frame's column as numbers or as categories, which sort as they are spelled."""
    where = f"X, column {name!r}"
    if (missing := np.flatnonzero(series.isna() | series.isin([np.inf, -np.inf]))).size:
        raise ValueError(f"{where}: row {missing[0]} is missing or infinite. Fill or drop it.")
    is_declared = isinstance(series.dtype, pd.CategoricalDtype)
    if series.dtype.kind in "biuf":
        return series.to_numpy(dtype=np.float64)
    if not is_declared and not pd.api.types.is_string_dtype(series.dtype):
        raise TypeError(f"{where} holds {series.dtype}, which is neither real numbers nor text.")
    codes, distinct = pd.factorize(series)
    texts = [str(value).strip() for value in distinct]
    advice = 'one-hot encode it with .astype("category")'
    if not is_declared:
        numbers = parse_numbers(texts)[codes]
        if np.isfinite(numbers).all():
            return numbers
        if "" in texts:
            row = np.argmax(codes == texts.index(""))
            raise ValueError(f"{where}: row {row} is blank. Fill or drop such cells.")
        if is_mostly_numeric(texts, np.bincount(codes)):
            row = np.argmin(np.isfinite(numbers))
            raise ValueError(
                f"{where} looks numeric, but row {row} holds {texts[codes[row]]!r}. "
                f"Correct it, or {advice}."
            )
    if excess := too_many_values(len(texts), len(codes), is_declared=is_declared):
        raise ValueError(f"{where} {excess}. Drop it{'' if is_declared else f', or {advice}'}.")
    return pd.Categorical(texts)[codes]
