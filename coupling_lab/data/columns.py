"""One column of a delimited file, gathered a batch of rows at a time."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from coupling_lab.data import cells as meaning
from coupling_lab.data.encoding import Column, categorical_column
from coupling_lab.data.limits import MAX_CATEGORIES
from coupling_lab.data.text import TextFile
from coupling_lab.data.wording import option, quoted

_NOT_IN_A_NUMBER = {mark: re.compile(rf"[^-+0-9eE{mark}]") for mark in ".,"}
_SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "mean", "average"}
_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}([.,'’\s])[0-9]{3}(?:\1[0-9]{3})*(?:[.,][0-9]+)?")


@dataclass
class ColumnReader:
    """Holds numbers, or codes into `labels`, with NaN for a missing cell."""

    file: TextFile
    name: str
    decimal: str
    thousands: str | None
    is_categorical: bool
    is_target: bool
    missing_is_category: bool
    is_text: bool | None = None  # unknown until a cell that isn't missing
    is_empty: bool = True
    first_missing: tuple[int, str] | None = None
    labels: dict[str, int] = field(default_factory=dict)
    _first_lines: dict[str, int] = field(default_factory=dict)
    _batches: list[np.ndarray] = field(default_factory=list)

    def add(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        self.is_empty = self.is_empty and not any(cells)
        values = None if self.is_text or self.is_categorical else self._plain_numbers(cells)
        if values is None:
            values = self._interpret(cells, lines)
        self._batches.append(values)
        missing = np.flatnonzero(np.isnan(values))
        if missing.size and self.first_missing is None:
            self.first_missing = lines[missing[0]], cells[missing[0]]

    def values(self) -> np.ndarray:
        self._batches = [np.concatenate(self._batches)]
        return self._batches[0]

    def column(self, kept: np.ndarray) -> Column:
        values = self.values()[kept]
        self._batches = []
        if not self.is_text:
            return Column(self.name, values)
        labels = [unicodedata.normalize("NFC", label) for label in self.labels]
        codes = values.astype(np.intp)
        if not self.is_categorical:
            self._refuse_doubtful_text(codes)
        return categorical_column(self.name, codes, labels)

    def _refuse_doubtful_text(self, codes: np.ndarray) -> None:
        labels = list(self.labels)
        counts = np.bincount(codes, minlength=len(labels))
        # The first batch made it text, but the rest of the file may be numbers.
        if meaning.is_mostly_numeric(labels, counts):
            word = next((text for text in labels if not meaning.looks_numeric(text)), labels[0])
            raise self._not_a_number(word, self._first_lines[word])
        last = labels[codes[-1]]
        if pair := meaning.respelled(labels):
            doubtful = pair[1]
            problem = f"both {quoted(pair[0])} and {quoted(pair[1])}. Spell them alike"
        elif last.casefold().rstrip(":") in _SUMMARY_WORDS and counts[codes[-1]] == 1:
            doubtful = last
            problem = f"{quoted(last)} in its last row only, as a summary would. Remove the row"
        else:
            return
        raise self.file.error(
            self._first_lines[doubtful],
            f"column {quoted(self.name)} has {problem}, or take the values as they are with "
            f"{option('categorical', [self.name])}.",
        )

    def _plain_numbers(self, cells: Sequence[str]) -> np.ndarray | None:
        """The fast path, for a batch with nothing but finite numbers."""
        if self.thousands is None and not _NOT_IN_A_NUMBER[self.decimal].search("".join(cells)):
            texts = cells if self.decimal == "." else [cell.replace(",", ".") for cell in cells]
            with suppress(ValueError):
                numbers = np.array(texts, dtype=np.float64)
                if np.isfinite(numbers).all():
                    self.is_text = False
                    return numbers
        return None

    def _interpret(self, cells: Sequence[str], lines: Sequence[int]) -> np.ndarray:
        counts = Counter(cells)
        first_lines = dict(zip(reversed(cells), reversed(lines), strict=True))
        filled = [text for text in counts if text not in meaning.MISSING_NUMBER]
        if self.is_text is None and self.is_categorical:
            self.is_text = True
        if self.is_text is None and not meaning.MISSING.issuperset(counts):
            tally = np.array([counts[text] for text in filled])
            self.is_text = not meaning.is_mostly_numeric(filled, tally)

        if self.is_text:
            value_of = self._codes(list(counts), first_lines)
        else:
            texts = meaning.without_grouping(filled, self.thousands) if self.thousands else filled
            numbers = meaning.parse_numbers(texts, self.decimal)
            if not np.isfinite(numbers).all():
                stray = filled[np.argmin(np.isfinite(numbers))]
                raise self._not_a_number(stray, first_lines[stray])
            value_of = dict(zip(filled, numbers.tolist(), strict=True))
        return np.array([value_of.get(cell, np.nan) for cell in cells], dtype=np.float64)

    def _codes(self, texts: list[str], first_lines: dict[str, int]) -> dict[str, int]:
        for text in texts:
            if text in self.labels or (text in meaning.MISSING and not self.missing_is_category):
                continue
            if len(self.labels) == MAX_CATEGORIES:
                raise self.file.error(
                    first_lines[text],
                    f"text column {quoted(self.name)} passes the limit of {MAX_CATEGORIES:,} "
                    f"different values. Leave it out with {option('drop', [self.name])}.",
                )
            self.labels[text] = len(self.labels)
            self._first_lines[text] = first_lines[text]
        return self.labels

    def _not_a_number(self, text: str, line: int) -> ValueError:
        remedies = ["Correct the cell"]
        other_mark = "," if self.decimal == "." else "."
        if grouped := _GROUPED.fullmatch(text):
            mark = " " if grouped[1].isspace() else grouped[1]
            remedies.append(f"name the thousands mark with {option('thousands', mark)}")
        if other_mark in text and meaning.NUMBER[other_mark].fullmatch(text):
            remedies.append(f"change the decimal mark with {option('decimal', other_mark)}")
        remedies.append(f"read the column as categories with {option('categorical', [self.name])}")
        if self.is_target:
            remedies.append(f"or choose another {option('target', 'COLUMN')}")
        else:
            remedies.append(f"or leave it out with {option('drop', [self.name])}")
        return self.file.error(
            line,
            f"column {quoted(self.name)} looks numeric, but {quoted(text)} is not a plain, finite "
            f"number. {', '.join(remedies)}.",
        )
