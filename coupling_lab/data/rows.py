"""The rows of a delimited file, checked and then read by pandas."""

import io
from itertools import dropwhile, islice

import numpy as np
import pandas as pd

from coupling_lab.data.cells import MISSING_NUMBER, looks_numeric
from coupling_lab.data.columns import Notation
from coupling_lab.data.layout import Layout, fits, ragged
from coupling_lab.data.limits import MAX_CATEGORIES, check_size
from coupling_lab.data.selection import Selection
from coupling_lab.data.source import Source
from coupling_lab.data.wording import quoted

# Before 3.1, pandas may round a number's last digit wrongly unless it is asked not to.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT = {"float_precision": "round_trip"} if _IS_OLD_PANDAS else {}


def read_rows(
    file: Source, layout: Layout, selection: Selection, notation: Notation
) -> tuple[pd.DataFrame, np.ndarray]:
    """The cells of the columns in use, labelled by place, and the line of each row."""
    dialect, used = layout.dialect, [*selection.features(), selection.target]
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
        escapechar=dialect.escape,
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
            if (cell := record.cells[place]) in values:
                continue
            values.add(cell)
            name = quoted(selection.names[place])
            if cell not in layout.declared.get(place, [cell]):
                raise file.error(record.line, f"{name} has the undeclared value {quoted(cell)}.")
            if len(values) > MAX_CATEGORIES:
                raise file.error(
                    record.line,
                    f"text column {name} passes the limit of {MAX_CATEGORIES:,} different values. "
                    f"Leave it out with {selection.suggest('drop', [place])}.",
                )
        rows.write(record.text.encode())
        lines.append(record.line)
    return rows.getvalue(), np.array(lines)
