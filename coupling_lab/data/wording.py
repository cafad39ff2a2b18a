"""Pieces of the sentences in error messages and in the record of choices."""

import json
import shlex
from collections.abc import Iterable, Sequence


def named(keyword: str) -> str:
    return f"{keyword} (--{keyword.replace('_', '-')})"


def option(keyword: str, value: str | bool | list[str]) -> str:
    """Both spellings of an option: `missing="drop" (--missing drop)`. Capitals mark a blank."""
    if isinstance(value, bool):
        return f"{keyword}={value} (--{'' if value else 'no-'}{keyword})"
    if value in ("LABEL", "COLUMN", "NAME", "CHARACTER"):
        return f"{keyword}={value} (--{keyword} {value})"
    words = value if isinstance(value, list) else [value]
    flags = " ".join(
        f"--{keyword}{'=' if word.startswith('-') else ' '}{shlex.quote(word)}" for word in words
    )
    return f"{keyword}={json.dumps(value, ensure_ascii=False)} ({flags})"


def quoted(value: object) -> str:
    """A label or a cell as a reader would write it: 2 rather than 2.0, and never a whole page."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    text = str(value)
    return repr(text if len(text) <= 60 else text[:60] + "…")


def listing(items: Iterable[object], limit: int = 8) -> str:
    everything = list(items)
    shown = ", ".join(map(str, everything[:limit]))
    return shown if len(everything) <= limit else f"{shown} and {len(everything) - limit:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def line_numbers(lines: Sequence[int], unit: str) -> str:
    return f"{unit}{'' if len(lines) == 1 else 's'} {listing(lines)}"
