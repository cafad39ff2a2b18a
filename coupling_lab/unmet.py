"""The entries of a result's `unmet`, and their form in a table's cell."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import pandas as pd

OTHER_OBJECTIVE = "objective"  # the kind under which an error has a floor, and so no exponent
_BETWEEN_ENTRIES = "; "


class Unmet(str):
    """A sentence that says what fails. Code should test its `kind`, since the words may change.

    >>> entry = Unmet("step size", "3 is above 2/L = 2")
    >>> entry, entry.kind
    ('step size: 3 is above 2/L = 2', 'step size')
    """

    kind: str
    reason: str

    def __new__(cls, kind: str, reason: str) -> Self:
        # A user's own text in the reason must not split a table's cell.
        reason = reason.replace(_BETWEEN_ENTRIES, ", ")
        entry = super().__new__(cls, f"{kind}: {reason}")
        entry.kind, entry.reason = kind, reason
        return entry

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return Unmet, (self.kind, self.reason)


def restored(texts: Iterable[str]) -> tuple[Unmet, ...]:
    """Files and tables hold an entry as its text, "kind: reason"."""
    parts = (text.partition(": ") for text in texts)
    return tuple(Unmet(kind, reason) for kind, _, reason in parts)


def as_cell(entries: Iterable[str]) -> str:
    return _BETWEEN_ENTRIES.join(entries)


def of_cell(cell: str) -> tuple[Unmet, ...]:
    return restored(filter(None, cell.split(_BETWEEN_ENTRIES)))


def kinds(entries: Iterable[Unmet]) -> tuple[str, ...]:
    """Each once, in the order of the entries."""
    return tuple(dict.fromkeys(entry.kind for entry in entries))


def kinds_in(table: "pd.DataFrame") -> tuple[str, ...]:
    cells = table["unmet"].dropna() if "unmet" in table else []
    return kinds(entry for cell in cells for entry in of_cell(cell))
