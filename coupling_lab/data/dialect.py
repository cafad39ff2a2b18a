"""How a delimited file splits into rows and cells.

A *dialect* is a separator and a quote. A *record* is one row as split, with the line it starts on.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, tee
from typing import NamedTuple

from coupling_lab.data.cells import GROUPED, is_number
from coupling_lab.data.limits import MAX_COLUMNS
from coupling_lab.data.options import SEPARATORS
from coupling_lab.data.source import Source

_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 50_000


class Record(NamedTuple):
    line: int
    cells: list[str]
    text: str


class _UnsplittableRow(ValueError):
    pass


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    merges_tabs: bool = False

    def records(self, file: Source, *, strict: bool = True) -> Iterator[Record]:
        """The rows that aren't blank, with the spaces around each cell removed."""
        lines, texts = tee(self._lines(file))
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            skipinitialspace=True,
            strict=strict,
        )
        line = 1
        try:
            for cells in reader:
                if len(cells) > MAX_COLUMNS:
                    raise file.error(
                        line, f"{len(cells):,} columns are past the limit of {MAX_COLUMNS:,}."
                    )
                if strict and reader.line_num > line and self._swallows_rows(cells):
                    raise csv.Error("a quoted cell runs over whole rows")
                text = "".join(islice(texts, reader.line_num + 1 - line))
                if text.split(maxsplit=1) != [text.removesuffix("\n")]:  # Most rows have no space.
                    cells = list(map(str.strip, cells))
                if any(cells):
                    yield Record(line, cells, text)
                line = reader.line_num + 1
        except csv.Error as error:
            raise _UnsplittableRow(
                f"{file.name}, line {line}: the row can't be split into cells ({error}). "
                f"Look for a stray or unclosed quote ({self.quote})."
            ) from None

    def sample(self, file: Source) -> list[Record]:
        """The first rows. A faulty one ends the sample, and is reported by the full pass."""
        records: list[Record] = []
        with suppress(_UnsplittableRow):
            for record in islice(self.records(file, strict=False), _SAMPLE_ROWS):
                records.append(record)
                if len(records) >= max(10, _SAMPLE_CELLS / len(record.cells)):
                    break
        return records

    def _lines(self, file: Source) -> Iterable[str]:
        lines = file.lines()
        if self.separator == " " or self.merges_tabs:
            lines = (re.sub("\t+", self.separator, line.strip()) + "\n" for line in lines)
        return lines

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Two stray quotes in one column join their rows into one of just the right length."""
        return any(
            cell.count(self.separator) == cell.count("\n") * (len(cells) - 1) > 0
            for cell in cells
            if "\n" in cell
        )


def find_dialect(file: Source, separator: str | None) -> Dialect:
    start = "".join(line[:1000] for line in islice(file.lines(), 50))[:5000]
    dialects = [Dialect(mark, _quote(start, mark)) for mark in separator or SEPARATORS.values()]
    dialect = _best_dialect(file, dialects)
    if dialect.separator != "\t":
        return dialect
    # Tabs may be mixed with spaces, as in UCI's auto-mpg.
    tabbed = {row.line: row.cells for row in dialect.sample(file) if any(row.cells[1:])}
    rows = list(tabbed.values())
    spaced = replace(dialect, separator=" ", quote=_quote(start, " "))
    words = [row.cells for row in spaced.sample(file) if row.line in tabbed]
    is_crowded = all(any(map(_holds_several_numbers, cells)) for cells in rows[len(rows) // 2 :])
    if separator is None and is_crowded and _equally_long(words):
        return spaced
    # Doubled tabs are empty cells, unless the rows line up only without those.
    filled = [list(filter(None, cells)) for cells in rows]
    return replace(dialect, merges_tabs=_equally_long(filled) and not _equally_long(rows))


def _best_dialect(file: Source, dialects: list[Dialect]) -> Dialect:
    """The one that puts most text in numbers. `csv.Sniffer` splits at decimal commas."""
    scores: dict[Dialect, tuple[float, float]] = {}
    for dialect in dialects:
        if dialect.separator == " " and scores:
            break  # Spaces occur within cells, so they are the last resort.
        sample = dialect.sample(file)
        # The later rows are past any title.
        rows = [record.cells for record in sample[len(sample) // 2 :]]
        if rows and 2 * sum(len(cells) > 1 for cells in rows) >= len(rows):
            cells = [cell for row in rows for cell in row if cell]
            regular = max(Counter(map(len, rows)).values())
            in_numbers = len("".join(filter(is_number, cells))) / len("".join(cells))
            scores[dialect] = (in_numbers, regular / len(rows))
    return max(scores, key=scores.__getitem__, default=dialects[0])


def _quote(start: str, separator: str) -> str:
    with suppress(csv.Error):
        if "'" in start and csv.Sniffer().sniff(start, separator).quotechar == "'":
            return "'"
    return '"'


def _holds_several_numbers(cell: str) -> bool:
    return sum(map(is_number, cell.split())) > 1 and not GROUPED.fullmatch(cell)


def _equally_long(rows: list[list[str]]) -> bool:
    return len(set(map(len, rows))) == 1
