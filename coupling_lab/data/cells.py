"""What the text of a cell means: a number, a word, or nothing."""

import datetime
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache

import numpy as np

from coupling_lab.data.limits import MAX_CATEGORIES

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "NULL", "null", "?"}
)

# These can be real categories, so they mean "missing" only among numbers.
MISSING_NUMBER = MISSING | {"-", "--", "–", "—", ".", "na", "None", "#DIV/0!", "#VALUE!", "#NUM!"}

# A short table can list this many real categories once each.
_FEW_VALUES = 10

_PLAIN = (
    r"[-+−]?(?:(?:[0-9]++{mark}?[0-9]*+|{mark}[0-9]++)(?:[eE][-+−]?[0-9]++)?|(?i:inf|infinity))"
)
NUMBER = {mark: re.compile(_PLAIN.format(mark=re.escape(mark))) for mark in ".,"}
_EITHER_NUMBER = re.compile(_PLAIN.format(mark="[.,]"))
GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}([.,'’\s])[0-9]{3}(?:\1[0-9]{3})*(?:[.,][0-9]*)?")

# One-hot encoding would destroy the meaning of these.
_QUANTITY_OR_DATE = re.compile(
    r"""(?!\d+(?:st|nd|rd|th)$)                             # not 2nd
        (?!\d+(?:[.):]\ *|\ -\ |[=_])[<>=\ ]*[^\W\d])       # not 1. Idle
        (?:[A-Z]{3}\ |[A-Z]{1,2}\$)? [^\w]{0,4}             # $5, 5%, 5 kg
        \d[\d\s.,'’_]{0,40} (?:[eEdD][-+]?\d+)? \D{0,12}
      | \d{1,4}[-/.\ ](?:\d{1,2}|[A-Za-z]{3,9})[-/.\ ]\d{1,4} (?:[T\ ].*)?
      | [A-Za-z]{3,9}\.?\ \d{1,2},?\ \d{4}.*                # May 1, 2020
      | \d{8}[T_-]\d\d.* | \d\d?[A-Za-z]{3}\d{4}.*          # 20200501T0930, 01May2020
      | \d{4}[-/](?:0\d|1[0-2]) | \d{1,2}:\d\d.*            # 2020-05, 9:30
    """,
    re.VERBOSE,
)


def parse_numbers(texts: Sequence[str], decimal: str = ".") -> np.ndarray:
    """The number that each text spells, or NaN. Stricter than `float`, which takes "1_0"."""
    spells_number = NUMBER[decimal].fullmatch
    return np.array(
        [
            float(text.replace(",", ".").replace("−", "-")) if spells_number(text) else np.nan
            for text in texts
        ]
    )


def cell_text(value: object, decimal: str) -> str:
    """A value from a file whose cells have types, spelled as in a CSV file."""
    if isinstance(value, float | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


@lru_cache(maxsize=1024)  # A table's cells repeat, and each is asked about several times.
def is_number(text: str) -> bool:
    """Whether the text is a plain number, with either decimal mark."""
    return _EITHER_NUMBER.fullmatch(text) is not None


def looks_numeric(text: str) -> bool:
    return is_number(text) or bool(_QUANTITY_OR_DATE.fullmatch(text))


def is_mostly_numeric(texts: Sequence[str], counts: np.ndarray) -> bool:
    """Whether numbers make up half of a column's cells, or half of its distinct values."""
    if len(texts) <= 2 and not any(map(is_number, texts)):
        return False  # Two values such as "<=50K" and ">50K" lose nothing as categories.
    numeric = np.array([looks_numeric(text) for text in texts], dtype=bool)
    return bool(numeric.any() and max(numeric.mean(), counts[numeric].sum() / counts.sum()) >= 0.5)


def too_many_values(values: int, rows: int, *, is_declared: bool = False) -> str | None:
    """Why a column can't be taken for categories, unless it can."""
    if values > MAX_CATEGORIES:
        return f"passes the limit of {MAX_CATEGORIES:,} different values"
    if values > max(_FEW_VALUES, rows / 2) and not is_declared:
        return f"has {values:,} different values in {rows:,} rows, too many to be categories"
    return None
