"""What the text of a cell means: a number, a word, or nothing."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "NULL", "null", "?"}
)

# These can be real categories, so they mean "missing" only among numbers.
MISSING_NUMBER = MISSING | {"-", "--", "–", "—", ".", "na", "None", "#DIV/0!", "#VALUE!", "#NUM!"}

_PLAIN = (
    r"[-+−]?(?:(?:[0-9]++{mark}?[0-9]*+|{mark}[0-9]++)(?:[eE][-+−]?[0-9]++)?|(?i:inf|infinity))"
)
NUMBER = {mark: re.compile(_PLAIN.format(mark=re.escape(mark))) for mark in ".,"}

# Amounts, percentages, measurements, dates and times. One-hot encoding would destroy their meaning.
_DRESSED_NUMBER = re.compile(
    r"""(?![0-9]+(?:st|nd|rd|th)$)
        (?:[A-Z]{3}\ |[A-Z]{1,2}\$)? [^\w]{0,4} \d[\d\s.,'’_]{0,40} (?:[eEdD][-+]?\d+)? \D{0,12}
      | \d{1,4}[-/.\ ](?:\d{1,2}|[A-Za-z]{3,9})[-/.\ ]\d{1,4} (?:[T\ ].*)?
      | [A-Za-z]{3,9}\.?\ \d{1,2},?\ \d{4}.*
      | \d{1,2}:\d\d.*""",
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


def without_grouping(texts: Sequence[str], thousands: str) -> list[str]:
    """Remove the thousands mark from the texts that have it between groups of three digits."""
    mark = r"\s" if thousands == " " else re.escape(thousands)
    grouped = re.compile(rf"[-+−]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+(?:(?!{mark})[.,][0-9]*)?")
    return [re.sub(mark, "", text) if grouped.fullmatch(text) else text for text in texts]


def is_number(text: str) -> bool:
    """Whether the text is a plain number, with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in NUMBER.values())


def looks_numeric(text: str) -> bool:
    return is_number(text) or bool(_DRESSED_NUMBER.fullmatch(text))


def is_mostly_numeric(texts: Sequence[str], counts: np.ndarray) -> bool:
    """Whether numbers make up half of a column's cells, or half of its distinct values."""
    if len(texts) <= 2 and not any(map(is_number, texts)):
        return False  # Two values such as "<=50K" and ">50K" lose nothing as categories.
    numeric = np.array([looks_numeric(text) for text in texts], dtype=bool)
    return bool(numeric.any() and max(numeric.mean(), counts[numeric].sum() / counts.sum()) >= 0.5)


def respelled(labels: Sequence[str]) -> tuple[str, str] | None:
    """Two labels that differ only in case, spacing or a final full stop, if there are any."""
    seen: dict[str, str] = {}
    for label in labels:
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        other = seen.setdefault(key, label)
        if unicodedata.normalize("NFC", other) != unicodedata.normalize("NFC", label):
            return other, label
    return None
