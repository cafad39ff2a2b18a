"""The data options and their command-line flags. Importing this loads nothing heavy."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Integral

from coupling_lab.data.wording import named

REGRESSION_LOSSES = ("least_squares", "huber", "absolute")
LOSSES = ("logistic", "hinge", "softmax", *REGRESSION_LOSSES)
SCALES = ("standard", "none")
MISSING_RULES = ("refuse", "drop", "category")
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}


@dataclass(kw_only=True)
class ReadOptions:
    """The keywords of `read_table`, checked."""

    target: str | int | None = None
    weights: str | int | None = None
    missing: str = "refuse"
    drop: str | int | Iterable[str | int] | None = None
    categorical: str | int | Iterable[str | int] | None = None
    sheet: str | int | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    n_features: int | None = None
    zero_based: bool | None = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, MISSING_RULES)
        check_choice("header", self.header, (None, True, False))
        check_choice("zero_based", self.zero_based, (None, True, False))
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("thousands", self.thousands, (None, ",", ".", " ", "'", "’"))
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError(f"{named('decimal')} and {named('thousands')} must differ.")
        width = self.n_features
        if width is not None and not (isinstance(width, Integral) and width > 0):
            raise ValueError(f"{named('n_features')} must be a positive integer, not {width!r}.")
        if self.separator is not None:
            mark = self.separator = {**SEPARATORS, "\\t": "\t"}.get(self.separator, self.separator)
            if not isinstance(mark, str) or len(mark) != 1 or mark in "\"'\r\n":
                raise ValueError(f"{named('separator')} must be one character, and no quote.")

    @property
    def decimal_mark(self) -> str | None:
        """The one given, or else the one that the thousands mark leaves."""
        return self.decimal or {".": ",", ",": "."}.get(self.thousands or "")


READ_KEYWORDS = tuple(field.name for field in fields(ReadOptions))
PREPARE_KEYWORDS = ("loss", "scale", "positive")


def check_choice(keyword: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        choices = ", ".join(repr(choice) for choice in allowed if choice is not None)
        raise ValueError(f"{named(keyword)} must be one of {choices}, not {value!r}.")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each keyword of `read_table` and `prepare`. One that isn't given is None."""
    add = parser.add_argument_group("data").add_argument
    add("--target", metavar="COLUMN", help="name, or index from 0 (default: the last column)")
    add("--weights", metavar="COLUMN", help="the column that holds each row's weight")
    add("--loss", choices=LOSSES, help="default: logistic, softmax or least_squares, by the target")
    add("--scale", choices=SCALES, help="default: standard, for rows of length at most 1")
    add("--positive", metavar="LABEL", help="the class to set against the rest")
    add(
        "--missing",
        choices=MISSING_RULES,
        help="refuse missing cells (default), drop their rows, or keep them as a text category",
    )
    add("--drop", action="append", metavar="COLUMN", help="leave out a column; may be repeated")
    add(
        "--categorical",
        action="append",
        metavar="COLUMN",
        help="one-hot encode a column that looks numeric; may be repeated",
    )
    add("--sheet", metavar="NAME", help="Excel: name, or index from 0 (default: the only one used)")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns (default: found from the file)",
    )
    add(
        "--separator", metavar="CHARACTER", help="such as ';' or tab (default: found from the file)"
    )
    add("--decimal", metavar="MARK", help="'.' or ',' (default: found from the file)")
    add("--thousands", metavar="MARK", help="the mark between groups of digits (default: none)")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--n-features", type=int, metavar="N", help="LIBSVM: the width (default: what is used)")
    add(
        "--zero-based",
        action=argparse.BooleanOptionalAction,
        help="LIBSVM: whether indices start at 0 (default: only if index 0 occurs)",
    )
