"""The cells of a CSV or TSV file, once its layout is known."""

import io
import re
from itertools import dropwhile, islice

import numpy as np
import pandas as pd

from coupling_lab.data.cells import GROUPED, MISSING_NUMBER, NUMBER, looks_numeric
from coupling_lab.data.columns import Selection
from coupling_lab.data.dialect import Record
from coupling_lab.data.kinds import Notation, judged_columns
from coupling_lab.data.layout import Layout, fits, ragged, without_notes
from coupling_lab.data.limits import MAX_CATEGORIES, check_size
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import line_numbers, option, quoted

# Before 3.1, pandas may round a number's last digit wrongly unless it is asked not to.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT = {"float_precision": "round_trip"} if _IS_OLD_PANDAS else {}


def read_delimited(file: Source, layout: Layout, options: ReadOptions) -> Table:
    row_labels = [0] if _has_row_labels(layout) else []
    selection = Selection(file.name, layout.names, options, row_labels)
    notation = _find_notation(file, layout, selection, options)
    frame, lines, notes = _read_rows(file, layout, selection, notation)
    for place in selection.features():
        if not layout.names[place] and not any(map(str, frame[place].to_numpy())):
            selection.left_out[place] = "empty and unnamed"

    def spelling(row: int, place: int) -> str:
        records = layout.dialect.records(file)
        return next(record for record in records if record.line == lines[row]).cells[place]

    mark = "point" if notation.decimal == "." else "comma"
    grouping = f", and the thousands mark is {notation.thousands!r}" if notation.thousands else ""
    choices = {**layout.choices, "decimal mark": f"The decimal mark is the {mark}{grouping}."}
    if notes:
        choices["note"] = (
            f"The note below the table ({line_numbers(notes, file.unit)}) was skipped."
        )
    columns = judged_columns(file, selection, frame, lines, spelling, notation, options.missing)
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
    if options.decimal_mark:
        return Notation(options.decimal_mark, options.thousands)
    places = sorted(set(selection.used()) - selection.categorical)
    votes = {".": 0, ",": 0}
    doubtful = None
    rows = [row for row in layout.rows if re.search("[.,]", "".join(row.cells))]
    for line, cell in ((row.line, row.cells[place]) for row in rows for place in places):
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
) -> tuple[pd.DataFrame, np.ndarray, list[int]]:
    """The cells of the columns in use, labelled by place, and the lines of the rows and notes."""
    dialect, used = layout.dialect, selection.used()
    words = [p for p in used if p in selection.categorical or _holds_words(layout, p)]
    rows, lines, notes = _checked_rows(file, layout, selection, words)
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
    return frame, lines, notes


def _holds_words(layout: Layout, place: int) -> bool:
    filled = {row.cells[place] for row in layout.rows} - MISSING_NUMBER
    return bool(filled) and not any(map(looks_numeric, filled))


def _checked_rows(
    file: Source, layout: Layout, selection: Selection, words: list[int]
) -> tuple[bytes, np.ndarray, list[int]]:
    """pandas alone would pad a short row, count no lines and meet a limit only at the end."""
    width, start = len(layout.names), layout.rows[0].line
    filled = sum(not line.isspace() for line in islice(file.lines(), start - 1, None))
    check_size(file.name, values=filled * width)
    seen: dict[int, set[str]] = {place: set() for place in words}
    rows, lines = io.BytesIO(), []
    notes: list[Record] = []
    records = dropwhile(lambda record: record.line < start, layout.dialect.records(file))
    for record in without_notes(records, notes):
        if not fits(record.cells, width):
            raise ragged(file, record, width)
        for place, values in seen.items():
            values.add(record.cells[place])
            if len(values) > MAX_CATEGORIES:
                raise file.error(record.line, selection.past_category_limit(place))
        rows.write(record.text.encode())
        lines.append(record.line)
    return rows.getvalue(), np.array(lines), [note.line for note in notes]
