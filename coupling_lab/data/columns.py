"""A file's column as numbers or categories, and the reasons to doubt that it is categories."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from coupling_lab.data import cells as meaning
from coupling_lab.data.cells import GROUPED, MISSING, MISSING_NUMBER, NUMBER
from coupling_lab.data.layout import Layout
from coupling_lab.data.one_hot import Column
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.selection import Selection
from coupling_lab.data.source import Source
from coupling_lab.data.wording import option, quoted

_SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "mean", "average"}


class Notation(NamedTuple):
    decimal: str
    thousands: str | None

    def numbers(self, texts: list[str]) -> np.ndarray:
        if self.thousands:
            mark = r"\s" if self.thousands == " " else re.escape(self.thousands)
            grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+(?:(?!{mark})[.,]\d*)?")
            texts = [re.sub(mark, "", text) if grouped.fullmatch(text) else text for text in texts]
        return meaning.parse_numbers(texts, self.decimal)


def find_notation(
    file: Source, layout: Layout, selection: Selection, options: ReadOptions
) -> Notation:
    if decimal := options.decimal or {".": ",", ",": "."}.get(options.thousands or ""):
        return Notation(decimal, options.thousands)
    places = sorted({*selection.features(), selection.target} - selection.categorical)
    votes = {".": 0, ",": 0}
    doubtful = None
    for line, cell in ((row.line, row.cells[place]) for row in layout.rows for place in places):
        mark = "," if "," in cell else "."
        if mark not in cell or not NUMBER[mark].fullmatch(cell):
            continue
        # 1,234 and 1.234 can each be a fraction or a whole number with a thousands mark.
        if not GROUPED.fullmatch(cell):
            votes[mark] += 1
        elif doubtful is None and (mark == "," or layout.dialect.separator == ";"):
            doubtful = file.error(
                line,
                f"in {quoted(cell)}, {mark!r} could be a decimal mark or a thousands mark. "
                f"Choose {option('decimal', mark)} or {option('thousands', mark)}.",
            )
    if doubtful and not any(votes.values()):
        raise doubtful
    return Notation(max(votes, key=votes.__getitem__), options.thousands)


def as_column(
    cells: pd.Series, notation: Notation, *, is_declared: bool, keeps_missing: bool
) -> Column:
    """Finite numbers if the cells allow it, and otherwise sorted categories. NaN is missing."""
    if cells.dtype.kind in "iuf" and np.isfinite(numbers := cells.to_numpy(np.float64)).all():
        return numbers
    if cells.dtype.kind == "f":
        cells = cells.astype(str).str.replace(".", notation.decimal)
    codes, distinct = pd.factorize(cells)
    texts = [unicodedata.normalize("NFC", str(cell).strip()) for cell in distinct.tolist()]
    if not is_declared:
        numbers = notation.numbers(texts)
        strays = {texts[index] for index in np.flatnonzero(~np.isfinite(numbers))}
        if strays <= (MISSING_NUMBER if np.isfinite(numbers).any() else MISSING):
            return numbers[codes]
    labels = [text if keeps_missing or text not in MISSING else None for text in texts]
    return pd.Categorical(labels)[codes]


def doubt(column: pd.Categorical, notation: Notation, last_row: int) -> tuple[int, str] | None:
    """The row that shows why a text column may not be categories, and the reason.

    `{cell}` in the reason stands for the row's cell.
    """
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
