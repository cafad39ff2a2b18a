"""Where the table is in a delimited file: its width, title lines, header and first row."""

import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from coupling_lab.data.cells import MISSING_NUMBER, is_number, looks_numeric, parse_numbers
from coupling_lab.data.dialect import Record, single_column
from coupling_lab.data.text import TextFile
from coupling_lab.data.wording import counted, option


@dataclass(frozen=True)
class Layout:
    names: list[str]  # empty strings where the file names no column
    title_lines: list[int]
    header_line: int | None
    rows: list[Record]  # the first rows of data


def find_layout(file: TextFile, sample: list[Record], header: bool | None) -> Layout:
    width = _width(file, sample)
    fitting = [record for record in sample if fits(record.cells, width)]
    later = fitting[len(fitting) // 2 :]
    numeric = [place for place in range(width) if _holds_numbers(later, place)]

    first = _fullest_leading_row(fitting, numeric)
    below = [record for record in fitting if record.line > first.line]
    if header is None:
        header = _is_header(file, first, below, numeric, width)
    if not header:
        first = fitting[0]
    titles = [record for record in sample if record.line < first.line]
    for record in titles:
        if not _is_title(record.cells, header):
            raise ragged(file, record, width, first.line)
    rows = [record for record in sample if record.line >= first.line + header]
    if not rows:
        raise ValueError(f"{file.name} has a header but no rows of data.")
    names = [""] * width
    if header:
        names = [unicodedata.normalize("NFC", cell) for cell in first.cells[:width]]
        names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes a header
    return Layout(names, [record.line for record in titles], first.line if header else None, rows)


def fits(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not any(cells[width:])


def ragged(file: TextFile, record: Record, width: int, first_line: int) -> ValueError:
    return file.error(
        record.line,
        f"the row has {counted(len(record.cells), 'cell')}, but the table (from line {first_line}) "
        f"has {width} columns. Correct or remove the row, and quote any cell that holds the "
        "separator.",
    )


def _width(file: TextFile, sample: list[Record]) -> int:
    """The commonest length of a row, less the empty cells that a trailing separator makes."""
    lengths = Counter(len(record.cells) for record in sample if len(record.cells) > 1)
    width = lengths.most_common(1)[0][0] if lengths else 1
    while width > 1 and not any(any(record.cells[width - 1 : width]) for record in sample):
        width -= 1
    if width == 1:
        raise single_column(file)
    if not any(fits(record.cells, width) for record in sample):
        width = max(lengths)
    return width


def _holds_numbers(rows: list[Record], place: int) -> bool:
    cells = [row.cells[place] for row in rows if row.cells[place] not in MISSING_NUMBER]
    return bool(cells) and 2 * sum(map(looks_numeric, cells)) >= len(cells)


def _fullest_leading_row(fitting: list[Record], numeric: list[int]) -> Record:
    """The only row that can be the header. A spreadsheet pads a title to the table's width."""
    leading = []
    for record in fitting[:20]:
        leading.append(record)
        filled = sum(map(bool, record.cells))
        numbers = sum(looks_numeric(record.cells[place]) for place in numeric)
        if 2 * numbers > len(numeric) and filled > 2:
            break
    # A header may leave the column of row labels unnamed.
    best = max(leading, key=lambda record: sum(map(bool, record.cells[1:])))
    for record in leading[: leading.index(best)]:
        filled = sum(map(bool, record.cells))
        if record.cells[0][:1] != "#" and filled > max(1, sum(map(bool, best.cells)) / 2):
            is_caption = filled == 2 and record.cells[0].endswith(":")
            if not is_caption:
                return record
    return best


def _is_header(
    file: TextFile, first: Record, below: list[Record], numeric: list[int], width: int
) -> bool:
    above_numbers = [first.cells[p] for p in numeric if first.cells[p] not in MISSING_NUMBER]
    numbers = sum(map(looks_numeric, above_numbers))
    words = len(above_numbers) - numbers
    # In a text column of few categories, a cell of data recurs further down and a name doesn't.
    recurring = novel = 0
    for place in set(range(width)).difference(numeric):
        if cell := first.cells[place]:
            values = {record.cells[place] for record in below}
            recurring += cell in values
            novel += cell not in values and (not numeric or 4 * len(values) <= len(below))

    if words > numbers and (words > 1 or words + novel > recurring):
        return True
    if not numeric and not recurring:
        return True
    counts_up = _counts_up(first.cells) and not (below and _counts_up(below[0].cells))
    if not words and novel <= recurring and not counts_up:
        return False
    raise file.error(
        first.line,
        "the row could be column names or data. "
        f"Choose {option('header', True)} or {option('header', False)}.",
    )


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells read 0, 1, 2, … or 2019, 2020, 2021, …, as numbered columns do."""
    numbers = parse_numbers([cell for cell in cells if cell])
    return len(numbers) >= 3 and bool((np.diff(numbers) == 1).all())


def _is_title(cells: list[str], header_follows: bool) -> bool:
    """Without a header below it, a short row may well be a damaged first row or header."""
    filled = [cell for cell in cells if cell]
    if filled[0].startswith("#"):
        return True
    if header_follows:
        return len(filled) == 1 or 2 * sum(map(is_number, filled)) <= len(filled)
    return len(filled) == 1 and not looks_numeric(filled[0])
