"""The cells of a CSV or TSV file, once its layout is known, as numbers or categories.

Nothing declares a column's kind, so it is judged from the cells. The *notation* is the file's
decimal and thousands marks. A *doubt* is a reason to think that a text column is not categories.
"""

import io
import re
import unicodedata
from itertools import dropwhile, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from coupling_lab.data import cells as meaning
from coupling_lab.data.cells import GROUPED, MISSING, MISSING_NUMBER, NUMBER, looks_numeric
from coupling_lab.data.columns import Columns, Doubt, Selection
from coupling_lab.data.layout import Layout, fits, ragged
from coupling_lab.data.limits import MAX_CATEGORIES, check_size
from coupling_lab.data.one_hot import Column
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import option, quoted

_SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "mean", "average"}

# Before 3.1, pandas may round a number's last digit wrongly unless it is asked not to.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT = {"float_precision": "round_trip"} if _IS_OLD_PANDAS else {}


class Notation(NamedTuple):
    decimal: str
    thousands: str | None

    def numbers(self, texts: list[str]) -> np.ndarray:
        if self.thousands:
            mark = r"\s" if self.thousands == " " else re.escape(self.thousands)
            grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+(?:(?!{mark})[.,]\d*)?")
            texts = [re.sub(mark, "", text) if grouped.fullmatch(text) else text for text in texts]
        return meaning.parse_numbers(texts, self.decimal)


def read_delimited(file: Source, layout: Layout, options: ReadOptions) -> Table:
    selection = Selection(file.name, layout.names, options, has_row_labels=_has_row_labels(layout))
    notation = _find_notation(file, layout, selection, options)
    frame, lines = _read_rows(file, layout, selection, notation)
    values: dict[int, Column] = {}
    for place, cells in frame.items():
        is_feature = selection.is_feature(place)
        if is_feature and not layout.names[place] and not any(map(str, cells.to_numpy())):
            selection.left_out[place] = "empty and unnamed"
            continue
        values[place] = _as_column(
            cells,
            notation,
            is_declared=place in selection.categorical,
            keeps_missing=is_feature and options.missing == "category",
        )

    def spelling(row: int, place: int) -> str:
        records = layout.dialect.records(file)
        return next(record for record in records if record.line == lines[row]).cells[place]

    columns = Columns(file, selection, values, lines, spelling)
    last_row = int(np.flatnonzero(columns.kept).max(initial=0))
    columns.refuse_doubtful(lambda place: _doubt(values[place], notation, last_row))
    mark = "point" if notation.decimal == "." else "comma"
    grouping = f", and the thousands mark is {notation.thousands!r}" if notation.thousands else ""
    choices = {**layout.choices, "decimal mark": f"The decimal mark is the {mark}{grouping}."}
    return columns.table(options, choices)


def _has_row_labels(layout: Layout) -> bool:
    """pandas and R write each row's number or name in a first column without a name."""
    if layout.names[0] not in ("", "Unnamed: 0") or not any(layout.names[1:]):
        return False
    cells = [record.cells[0] for record in layout.rows]
    return len(set(cells)) == len(cells) and all(
        cell.isdigit() or not looks_numeric(cell) for cell in cells
    )


def _find_notation(
    file: Source, layout: Layout, selection: Selection, options: ReadOptions
) -> Notation:
    if decimal := options.decimal or {".": ",", ",": "."}.get(options.thousands or ""):
        return Notation(decimal, options.thousands)
    places = sorted(set(selection.used()) - selection.categorical)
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


def _read_rows(
    file: Source, layout: Layout, selection: Selection, notation: Notation
) -> tuple[pd.DataFrame, np.ndarray]:
    """The cells of the columns in use, labelled by place, and the line of each row."""
    dialect, used = layout.dialect, selection.used()
    words = [p for p in used if p in selection.categorical or _holds_words(layout, p)]
    rows, lines = _checked_rows(file, layout, selection, words)
    separator = dialect.separator
    if not separator.isascii():  # which pandas' fast parser can't take
        rows, separator = rows.replace(separator.encode(), b"\x1f"), "\x1f"
    # pandas would take 1,2 for 12, and might take 1.234 among decimal commas.
    as_text = notation.thousands or (notation.decimal == "," and b"." in rows)
    frame = pd.read_csv(
        io.BytesIO(rows),
        sep=separator,
        quotechar=dialect.quote,
        skipinitialspace=True,
        skip_blank_lines=False,
        header=None,
        usecols=used,
        dtype=object if as_text else dict.fromkeys(words, object) or None,
        decimal=notation.decimal,
        na_filter=False,
        low_memory=False,
        **_EXACT,
    )
    return frame, lines


def _holds_words(layout: Layout, place: int) -> bool:
    filled = {row.cells[place] for row in layout.rows} - MISSING_NUMBER
    return bool(filled) and not any(map(looks_numeric, filled))


def _checked_rows(
    file: Source, layout: Layout, selection: Selection, words: list[int]
) -> tuple[bytes, np.ndarray]:
    """pandas alone would pad a short row, count no lines and meet a limit only at the end."""
    width, start = len(layout.names), layout.rows[0].line
    filled = sum(not line.isspace() for line in islice(file.lines(), start - 1, None))
    check_size(file.name, values=filled * width)
    seen: dict[int, set[str]] = {place: set() for place in words}
    rows, lines = io.BytesIO(), []
    for record in dropwhile(lambda record: record.line < start, layout.dialect.records(file)):
        if not fits(record.cells, width):
            raise ragged(file, record, width)
        for place, values in seen.items():
            values.add(record.cells[place])
            if len(values) > MAX_CATEGORIES:
                name = quoted(selection.names[place])
                raise file.error(
                    record.line,
                    f"text column {name} passes the limit of {MAX_CATEGORIES:,} different values. "
                    f"Leave it out with {selection.suggest('drop', [place])}.",
                )
        rows.write(record.text.encode())
        lines.append(record.line)
    return rows.getvalue(), np.array(lines)


def _as_column(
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
