"""A finding gives its figures, and what would change it. Together they are the diagnosis."""

from collections.abc import Sequence
from typing import NamedTuple

from coupling_lab.unmet import Unmet

MATTERS = 0.01  # as a share of the loss; less is not worth a cause
EXPLAINS = 1 / 3  # the share of a move that a cause must reach, since looks blur a quick one
F_NAMED = "F, the mean loss of all rows,"


class Finding(NamedTuple):
    words: str
    cause: str = ""
    stands_out: bool = False  # though it has none of the named causes


def change(amount: float) -> str:
    return f"{'rose' if amount > 0 else 'fell'} by {abs(amount):.2g}" if amount else "did not move"


def from_to(before: float, after: float) -> str:
    """With enough digits to show the difference."""
    digits = 4 if abs(before - after) < 0.1 * abs(before) else 3
    return f"from {before:.{digits}g} to {after:.{digits}g}"


def sentences(findings: Sequence[Finding], unmet: Sequence[Unmet]) -> list[str]:
    """The order's faults, what limits the diagnosis, each thing that stands out, and the rest."""
    faults = [
        f"The order. {entry.reason[0].upper()}{entry.reason[1:]}."
        for entry in unmet
        if entry.kind in ("order", "rows")
    ]
    warned = [f"Take care with the {x}." for x in unmet if x.kind in ("watch", "losses")]
    found = [each.words for each in findings if each.cause or each.stands_out]
    rest = [each.words for each in findings if each.words and each.words not in found]
    if not found:
        rest.insert(0, "Nothing else stands out." if faults or warned else "Nothing stands out.")
    return faults + warned + found + [" ".join(rest)] * bool(rest)
