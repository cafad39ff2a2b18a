"""Whether each column of a table holds numbers or categories, judged from its cells.

The *notation* is the file's decimal and thousands marks. A *doubt* is a reason to think that a text
column is not categories.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from coupling_lab.data import cells as meaning
from coupling_lab.data.cells import GROUPED, MISSING, MISSING_NUMBER, NUMBER
from coupling_lab.data.columns import Columns, Doubt, Selection
from coupling_lab.data.one_hot import Column
from coupling_lab.data.source import Source
from coupling_lab.data.wording import option, quoted

_SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "mean", "average"}
_SUM_TOLERANCE = 0.01  # a spreadsheet saves rounded cells, but has summed the exact ones
_FEWEST_SUMMED = 3  # the sum of two small numbers is often the next by chance


class Notation(NamedTuple):
    decimal: str
    thousands: str | None

    def numbers(self, texts: list[str]) -> np.ndarray:
        if self.thousands:
            mark = r"\s" if self.thousands == " " else re.escape(self.thousands)
            grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+(?:(?!{mark})[.,]\d*)?")
            texts = [re.sub(mark, "", text) if grouped.fullmatch(text) else text for text in texts]
        return meaning.parse_numbers(texts, self.decimal)


def judged_columns(
    file: Source,
    selection: Selection,
    cells: pd.DataFrame | dict[int, pd.Series],
    lines: np.ndarray,
    spelling: Callable[[int, int], str],
    notation: Notation,
    missing: str,
) -> Columns:
    """`cells[place]` is a column of numbers or of texts. A doubtful one is refused."""
    values = {
        place: _as_column(
            cells[place],
            notation,
            is_declared=place in selection.categorical,
            keeps_missing=missing == "category" and selection.is_feature(place),
        )
        for place in selection.used()
    }
    columns = Columns(file, selection, values, lines, spelling)
    last_row = int(np.flatnonzero(columns.kept).max(initial=0))
    columns.refuse_doubtful(lambda place: _doubt(values[place], notation, last_row))
    numbers = [each[: last_row + 1] for each in values.values() if isinstance(each, np.ndarray)]
    if last_row >= _FEWEST_SUMMED and _ends_with_sums(numbers):
        raise file.error(
            lines[last_row],
            "the last row holds the sums of the rows above it. Remove it, or if it is a row of "
            "data, move it further up.",
        )
    return columns


def _ends_with_sums(columns: list[np.ndarray]) -> bool:
    """A row of data can match by chance, as zeros do. So either all columns must match, two of
    them with a new value, or half of them with a value far beyond the others."""
    sums = [c for c in columns if abs(c[-1] - np.nansum(c[:-1])) <= _SUM_TOLERANCE * abs(c[-1])]
    new = sum(bool(c[-1]) and c[-1] not in c[:-1] for c in sums)
    far = sum(abs(c[-1]) > _FEWEST_SUMMED * np.nanmax(np.abs(c[:-1]), initial=0) for c in sums)
    return (len(sums) == len(columns) and new >= 2) or 2 * far >= len(columns) > 0


def _as_column(
    cells: pd.Series, notation: Notation, *, is_declared: bool, keeps_missing: bool
) -> Column:
    """Finite numbers if the cells allow it, and otherwise sorted categories. NaN is missing."""
    if cells.dtype.kind in "iuf" and not np.isinf(numbers := cells.to_numpy(np.float64)).any():
        return numbers
    if cells.dtype.kind == "f":
        cells = cells.map(str).str.replace(".", notation.decimal)
    codes, distinct = pd.factorize(cells)
    texts = [unicodedata.normalize("NFC", str(cell).strip()) for cell in distinct.tolist()]
    if not is_declared:
        numbers = notation.numbers(texts)
        strays = {texts[index] for index in np.flatnonzero(~np.isfinite(numbers))}
        if strays <= (MISSING_NUMBER if np.isfinite(numbers).any() else MISSING):
            return numbers[codes]
    labels = [text if keeps_missing or text not in MISSING else None for text in texts]
    return pd.Categorical(labels)[codes]


def _doubt(column: pd.Categorical, notation: Notation, last_row: int) -> Doubt | None:
    """The row that shows why a text column may not be categories, and the reason."""
    counts = column.value_counts()
    filled = counts[~counts.index.isin(MISSING_NUMBER)]
    texts = filled.index.tolist()
    if meaning.is_mostly_numeric(texts, filled.to_numpy()):
        strays = filled.index[~np.isfinite(notation.numbers(texts))]
        row = int(np.argmax(column.isin(strays)))
        hints = _notation_hints(column[row], notation.decimal)
        return row, f"looks numeric, but {{cell}} is not a plain, finite number{hints}"
    if excess := meaning.too_many_values(len(counts), counts.sum()):
        return int(np.argmax(column.notna())), f"{excess}, such as {{cell}}"
    spellings: dict[str, str] = {}
    for label in column.dropna().unique():
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        if (other := spellings.setdefault(key, label)) != label:
            return int(np.argmax(column == label)), f"has both {quoted(other)} and {{cell}}"
    last = column[last_row]
    if str(last).casefold().rstrip(":") in _SUMMARY_WORDS and counts[last] == 1:
        return last_row, "has {cell} in its last row only, as a summary would"
    return None


def _notation_hints(text: str, decimal: str) -> str:
    hints = []
    if grouped := GROUPED.fullmatch(text):
        hints.append(option("thousands", " " if grouped[1].isspace() else grouped[1]))
    other_mark = "," if decimal == "." else "."
    if other_mark in text and NUMBER[other_mark].fullmatch(text):
        hints.append(option("decimal", other_mark))
    return f" without {' or '.join(hints)}" if hints else ""
