"""Where the table is in a delimited file: its width, title lines, header, first row and notes."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice

from coupling_lab.data.cells import MISSING_NUMBER, is_number, looks_numeric, parse_numbers
from coupling_lab.data.dialect import Dialect, Record
from coupling_lab.data.options import SEPARATORS
from coupling_lab.data.source import Source
from coupling_lab.data.wording import counted, line_numbers, option

# A first row this many times its columns' range away from them is unlike the rows below.
_FAR_OUTSIDE = 3


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]  # empty strings where the file names no column
    rows: list[Record]  # the first rows of data
    choices: dict[str, str]


def find_layout(file: Source, dialect: Dialect, header: bool | None) -> Layout:
    sample = dialect.sample(file)
    width = _width(file, sample)
    fitting = [record for record in sample if fits(record.cells, width)]
    fullest = max(sum(map(bool, record.cells)) for record in fitting[:20])
    first, *below = dropwhile(lambda record: _is_padded_title(record.cells, fullest), fitting)
    if header is None:
        header = _is_header(file, first, below, width)
    if not header:
        first = fitting[0]
    titles = [record for record in sample if record.line < first.line]
    for record in titles:
        if not _is_title(record.cells, header):
            raise ragged(file, record, width)
    rows = [record for record in sample if record.line >= first.line + header]

    separator = {mark: name for name, mark in SEPARATORS.items()}.get(dialect.separator)
    choices = {
        "format": "The file was read as delimited text.",
        "separator": f"The separator is the {separator or repr(dialect.separator)}.",
        "header": "There is no header; columns are numbered from 0.",
    }
    names = [""] * width
    if header:
        names = [unicodedata.normalize("NFC", cell) for cell in first.cells[:width]]
        names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes a header
        choices["header"] = f"{file.unit.capitalize()} {first.line} names the columns."
        if _is_second_header(rows, width):
            choices["header"] += f" A second header row ({file.unit} {rows[0].line}) was skipped."
            rows = rows[1:]
    if titles:
        skipped = line_numbers([record.line for record in titles], file.unit)
        choices["title"] = f"The title above the table ({skipped}) was skipped."
    return Layout(dialect, names, _data_rows(file, rows, width), choices)


def _data_rows(file: Source, rows: list[Record], width: int) -> list[Record]:
    if not rows:
        raise ValueError(f"{file.name} has a header but no rows of data.")
    # A later ragged row waits for the full pass, which can tell if a quote caused it.
    if not fits(rows[0].cells, width):
        raise ragged(file, rows[0], width)
    return [record for record in rows if fits(record.cells, width)]


def _is_second_header(rows: list[Record], width: int) -> bool:
    """Such as units: it has no number, nothing that recurs, and words above half of the numbers."""
    cells = [record.cells[:width] for record in rows if fits(record.cells, width)]
    if len(cells) < 2 or not fits(rows[0].cells, width) or any(map(looks_numeric, cells[0])):
        return False
    has_word = []
    for first, *below in zip(*cells, strict=True):
        if first not in MISSING_NUMBER and first in below:
            return False
        if 2 * sum(map(looks_numeric, below)) >= len(below):
            has_word.append(first not in MISSING_NUMBER)
    return sum(has_word) >= max(len(has_word) / 2, 2)  # One word may be a faulty cell of data.


def without_notes(records: Iterable[Record], notes: list[Record]) -> Iterator[Record]:
    """The table's rows. Lone texts that end the file, below a blank line, go to `notes` instead."""
    next_line = math.inf
    for record in records:
        first, is_apart = record.cells[0], notes or record.line > next_line
        next_line = record.line + record.text.count("\n")
        if is_apart and not any(record.cells[1:]) and not looks_numeric(first):
            notes.append(record)
            continue
        yield from notes
        notes.clear()
        yield record


def fits(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not any(cells[width:])


def ragged(file: Source, record: Record, width: int) -> ValueError:
    return file.error(
        record.line,
        f"the row has {counted(len(record.cells), 'cell')}, but the table has {width} columns. "
        "Correct the row, or remove it if it is a note. Quote any cell that holds the separator.",
    )


def _width(file: Source, sample: list[Record]) -> int:
    """The commonest length of a row, less the empty cells that a trailing separator makes."""
    lengths = Counter(len(record.cells) for record in sample if len(record.cells) > 1)
    width = lengths.most_common(1)[0][0] if lengths else 1
    while width > 1 and not any(any(record.cells[width - 1 : width]) for record in sample):
        width -= 1
    if width == 1:
        # An unclosed quote also looks like a single column, and has the better message.
        list(islice(Dialect(",").records(file), len(sample) + 1))
        raise ValueError(
            f"{file.name} has a single column, but a target and a feature are needed. If its "
            f"columns were not told apart, give their {option('separator', 'CHARACTER')}."
        )
    return width if any(fits(record.cells, width) for record in sample) else max(lengths)


def _is_padded_title(cells: list[str], fullest: int) -> bool:
    """A spreadsheet pads a title, or a caption such as "Date:" and its value, with empty cells."""
    filled = sum(map(bool, cells))
    is_caption = cells[0].startswith("#") or (filled == 2 and cells[0].endswith(":"))
    return filled < fullest and (is_caption or 2 * filled <= fullest or filled == 1)


def _is_title(cells: list[str], header_follows: bool) -> bool:
    """Without a header below it, a short row may well be a damaged first row or header."""
    filled = [cell for cell in cells if cell]
    if filled[0].startswith("#"):
        return True
    if header_follows:
        return len(filled) == 1 or 2 * sum(map(is_number, filled)) <= len(filled)
    return len(filled) == 1 and not looks_numeric(filled[0])


def _is_header(file: Source, first: Record, below: list[Record], width: int) -> bool:
    """Each column votes: a word above numbers is a name, and a cell that recurs is data."""
    votes: Counter[str] = Counter()
    numeric_columns = []
    for place, cell in enumerate(first.cells[:width]):
        column = [record.cells[place] for record in below or [first]]
        later = [text for text in column[(len(column) - 1) // 2 :] if text not in MISSING_NUMBER]
        if later and 2 * sum(map(looks_numeric, later)) >= len(later):
            if cell not in MISSING_NUMBER:
                votes["number" if looks_numeric(cell) else "name"] += 1
                numeric_columns.append((cell, column))
        elif below and cell in column:
            votes["recurring"] += bool(cell)
        elif cell:
            # In a column of few categories, a value that never recurs is likely a name.
            votes["unseen"] += 1
            votes["novel"] += 4 * len(set(column)) <= len(below)

    names, numbers, recurring, novel = (votes[k] for k in ("name", "number", "recurring", "novel"))
    if names > numbers and (names > 1 or names + novel > recurring):
        return True
    if not names + numbers:
        novel = votes["unseen"]  # Words are all that there is to go by.
        if not recurring:
            return True
    counts_up = _counts_up(first.cells) and not (below and _counts_up(below[0].cells))
    far = sum(_is_far_outside(cell, column) for cell, column in numeric_columns)
    if not names and novel <= recurring and not counts_up and 2 * far <= numbers:
        return False
    raise file.error(
        first.line,
        "the row could be column names or data. "
        f"Choose {option('header', True)} or {option('header', False)}.",
    )


def _is_far_outside(cell: str, column: list[str]) -> bool:
    first, *others = parse_numbers([text.replace(",", ".") for text in (cell, *column)]).tolist()
    finite = list(filter(math.isfinite, others))
    if len(finite) < 5:  # too few to show a range
        return False
    margin = _FAR_OUTSIDE * (max(finite) - min(finite))
    return first < min(finite) - margin or first > max(finite) + margin


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells read 0, 1, 2, … or 2019, 2020, 2021, …, as numbered columns do."""
    numbers = parse_numbers([cell for cell in cells if cell])
    return len(numbers) >= 3 and bool((numbers[1:] == numbers[:-1] + 1).all())
