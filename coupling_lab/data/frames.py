"""The columns of a data frame, as numbers or categories."""

import numpy as np
import pandas as pd
from pandas.api import types

from coupling_lab.data.cells import is_mostly_numeric, parse_numbers
from coupling_lab.data.encoding import Column, categorical_column
from coupling_lab.data.limits import MAX_CATEGORIES


def frame_columns(frame: pd.DataFrame) -> list[Column]:
    return [_column(str(name), series) for name, series in frame.items()]


def _column(name: str, series: pd.Series) -> Column:
    where = f"X, column {name!r}"
    missing = np.flatnonzero(series.isna())
    if missing.size:
        raise ValueError(
            f"{where}: row {missing[0]} is missing (NaN). Fill or drop the missing cells first."
        )
    is_category = isinstance(series.dtype, pd.CategoricalDtype)
    if series.dtype.kind in "biuf" and not is_category:
        numbers = series.to_numpy(dtype=np.float64)
    elif is_category or types.is_string_dtype(series.dtype):
        codes, distinct = pd.factorize(series)
        texts = [str(value).strip() for value in distinct]
        if "" in texts and not is_category:
            row = int(np.argmax(codes == texts.index("")))
            raise ValueError(f"{where}: row {row} is blank. Fill or drop the missing cells first.")
        numbers = parse_numbers(texts)[codes]
        if is_category or np.isnan(numbers).any():
            if len(texts) > MAX_CATEGORIES:
                raise ValueError(
                    f"{where}: {len(texts):,} different values are too many to one-hot encode; "
                    f"the limit is {MAX_CATEGORIES:,}. Drop the column or convert it to numbers."
                )
            if not is_category and is_mostly_numeric(texts, np.bincount(codes)):
                row = int(np.argmax(np.isnan(numbers)))
                raise ValueError(
                    f"{where} looks numeric, but row {row} holds {texts[codes[row]]!r}. Correct "
                    'it, or one-hot encode the column by giving it .astype("category").'
                )
            return categorical_column(name, codes, texts)
    else:
        raise TypeError(f"{where} holds {series.dtype}, which is neither real numbers nor text.")
    if not np.isfinite(numbers).all():
        row = int(np.argmin(np.isfinite(numbers)))
        raise ValueError(f"{where}: row {row} is {numbers[row]}; every value must be finite.")
    return Column(name, numbers)
