"""From a data frame that was read from a file to a table, by the rules of a CSV file's cells."""

import datetime
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from coupling_lab.data.cells import cell_text, looks_numeric
from coupling_lab.data.columns import Selection
from coupling_lab.data.kinds import Notation, judged_columns
from coupling_lab.data.limits import MAX_CATEGORIES
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import option, quoted

# What pandas calls row labels that it has read from a CSV file, or written to a Parquet file.
_ROW_LABELS = ("Unnamed: 0", "__index_level_0__")
_NESTED = (list, tuple, dict, np.ndarray, bytes)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)


def frame_table(
    file: Source,
    frame: pd.DataFrame,
    lines: np.ndarray,
    options: ReadOptions,
    kind: str,
    *,
    index_levels: int = 0,
    declared: Iterable[int] = (),
) -> Table:
    """The first `index_levels` columns label the rows. Those `declared` hold categories."""
    if frame.empty:
        raise ValueError(f"{file.name} is empty: it has no rows of data.")
    names = [unicodedata.normalize("NFC", str(name).strip()) for name in frame.columns]
    row_labels = [p for p, name in enumerate(names) if p < index_levels or name in _ROW_LABELS]
    selection = Selection(file.name, names, options, row_labels)
    selection.categorical |= set(declared) - {selection.weights}
    notation = Notation(options.decimal_mark or ".", options.thousands)
    everything = [series for _, series in frame.items()]
    _refuse_other_types(file, selection, everything, lines)
    cells = {p: _cells(everything[p], selection, p, notation.decimal) for p in selection.used()}

    def spelling(row: int, place: int) -> str:
        value = everything[place].iloc[row]
        return "null" if pd.isna(value) else cell_text(value, notation.decimal)

    columns = judged_columns(file, selection, cells, lines, spelling, notation, options.missing)
    choices = {"format": f"The file was read as {kind}.", "header": "The file names its columns."}
    return columns.table(options, choices)


def _cells(series: pd.Series, selection: Selection, place: int, decimal: str) -> pd.Series:
    """Numbers as they are, and anything else as text, which is empty where it is missing."""
    if series.dtype.kind in "iuf" and place not in selection.categorical:
        return series
    if series.dtype == object:  # pandas would count True and 1 as one value
        series = series.map(lambda value: cell_text(value, decimal), na_action="ignore")
    codes, distinct = pd.factorize(series)
    # Identifiers are refused before each of them is spelled. Numbers saved as text may be many.
    if len(distinct) > MAX_CATEGORIES and not any(map(looks_numeric, map(str, distinct[:1000]))):
        raise ValueError(f"{selection.source}: {selection.past_category_limit(place)}")
    texts = [cell_text(value, decimal) for value in distinct]
    return pd.Series(np.array([*texts, ""], dtype=object)[codes], dtype=object)


def _refuse_other_types(
    file: Source, selection: Selection, columns: list[pd.Series], lines: np.ndarray
) -> None:
    """Lists and records can't be used at all, and dates only as categories."""
    faults: dict[int, tuple[int, object]] = {}
    for place in selection.used():
        if columns[place].dtype.kind in "biuf":
            continue
        refused = _NESTED if place in selection.categorical else _NESTED + _TIMES
        values = columns[place].reset_index(drop=True).dropna()
        if values.dtype != object:
            values = values.iloc[:1]  # The rest have the same type.
        if fault := next(((r, v) for r, v in values.items() if isinstance(v, refused)), None):
            faults[place] = fault
    if not faults:
        return
    place, (row, value) = next(iter(faults.items()))
    if isinstance(value, _TIMES):
        held = "dates or times"
        remedy = f"Take them as categories with {selection.suggest('categorical', [place])}"
    else:
        held = "bytes" if isinstance(value, bytes) else "nested values"
        remedy = "Save one number or word in each cell"
    leave = f"leave it out with {selection.suggest('drop', faults)}"
    if place == selection.target:
        leave = f"choose another {option('target', 'COLUMN')}, and {leave}"
    problem = f"column {quoted(selection.names[place])} holds {held}, such as {quoted(value)}"
    raise file.error(lines[row], f"{problem}. {remedy}, or {leave}.")
