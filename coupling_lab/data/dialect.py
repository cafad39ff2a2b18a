"""How a delimited file is written: its separator, quotes and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from coupling_lab.data.cells import NUMBER, is_number
from coupling_lab.data.limits import MAX_COLUMNS
from coupling_lab.data.table import ReadOptions
from coupling_lab.data.text import TextFile
from coupling_lab.data.wording import option, quoted

SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 50_000
# 1,234 and 1.234 can each be a fraction or a whole number with a thousands mark.
_MAYBE_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")


class Record(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str

    def records(self, file: TextFile, *, strict: bool = True) -> Iterator[Record]:
        """The rows that aren't blank, with the spaces around each cell removed."""
        lines: Iterable[str] = file.lines()
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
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
                cells = list(map(str.strip, cells))
                if any(cells):
                    yield Record(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise _UnsplittableRow(
                f"{file.name}, line {line}: the row can't be split into cells ({error}). "
                f"Look for a stray or unclosed quote ({self.quote})."
            ) from None

    def sample(self, file: TextFile) -> list[Record]:
        """The first rows. A faulty one ends the sample, and is reported by the full pass."""
        records: list[Record] = []
        cells = 0
        with suppress(_UnsplittableRow):
            for record in islice(self.records(file, strict=False), _SAMPLE_ROWS):
                records.append(record)
                cells += len(record.cells)
                if cells > _SAMPLE_CELLS and len(records) >= 10:
                    break
        return records

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Two stray quotes in one column join their rows into one of just the right length."""
        return any(
            cell.count(self.separator) == cell.count("\n") * (len(cells) - 1) > 0
            for cell in cells
            if "\n" in cell
        )


class _UnsplittableRow(ValueError):
    pass


def find_dialect(file: TextFile, separator: str | None) -> Dialect:
    """Try each separator. The sniffer alone takes decimal commas for separators."""
    start = "".join(line[:1000] for line in islice(file.lines(), 50))[:5000]
    if separator is not None:
        return Dialect(separator, _sniff_quote(start, separator))
    scores: dict[Dialect, tuple[float, float]] = {}
    for candidate in SEPARATORS:
        if candidate == " " and scores:
            break
        dialect = Dialect(candidate, _sniff_quote(start, candidate))
        sample = dialect.sample(file)
        # The later rows are past any title.
        rows = [record.cells for record in sample[len(sample) // 2 :]]
        if rows and 2 * sum(len(cells) > 1 for cells in rows) >= len(rows):
            cells = [cell for row in rows for cell in row if cell]
            numbers = sum(map(is_number, cells))
            regular = max(Counter(map(len, rows)).values())
            scores[dialect] = (numbers / len(cells), regular / len(rows))
    if not scores:
        # An unclosed quote also looks like a single column, and has the better message.
        list(islice(Dialect(",", '"').records(file), _SAMPLE_ROWS))
        raise single_column(file)
    return max(scores, key=scores.__getitem__)


def single_column(file: TextFile) -> ValueError:
    return ValueError(
        f"{file.name} has a single column, but a target and a feature are needed. If its columns "
        f"were not told apart, give their {option('separator', 'CHARACTER')}."
    )


def _sniff_quote(start: str, separator: str) -> str:
    with suppress(csv.Error):
        if "'" in start and csv.Sniffer().sniff(start, separator).quotechar == "'":
            return "'"
    return '"'


def find_decimal(file: TextFile, rows: list[Record], separator: str, options: ReadOptions) -> str:
    if options.decimal is not None:
        return options.decimal
    if options.thousands in (".", ","):
        return "," if options.thousands == "." else "."
    votes: Counter[str] = Counter()
    doubtful = None
    for line, cells in rows:
        for cell in cells:
            mark = "," if "," in cell else "."
            if mark not in cell or not NUMBER[mark].fullmatch(cell):
                continue
            if not _MAYBE_GROUPED.fullmatch(cell):
                votes[mark] += 1
            elif doubtful is None and (mark == "," or separator == ";"):
                doubtful = line, cell, mark
    if doubtful and not votes:
        line, cell, mark = doubtful
        raise file.error(
            line,
            f"in {quoted(cell)}, {mark!r} could be a decimal mark or a thousands mark. "
            f"Choose {option('decimal', mark)} or {option('thousands', mark)}.",
        )
    return "," if votes[","] > votes["."] else "."
