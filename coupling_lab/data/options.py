"""The data options and their command-line flags. Nothing heavy loads until a file is read."""

import argparse
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coupling_lab.data.preparation import Prepared

TWO_CLASS_LOSSES = ("logistic", "hinge")
LOSSES = (*TWO_CLASS_LOSSES, "least_squares", "huber", "absolute")
SCALES = ("standard", "none")
MISSING_RULES = ("refuse", "drop", "category")

PREPARE_KEYWORDS = ("loss", "scale", "positive")
READ_KEYWORDS = (
    "target",
    "missing",
    "drop",
    "categorical",
    "header",
    "separator",
    "decimal",
    "thousands",
    "encoding",
)


def check_choice(keyword: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        choices = ", ".join(repr(choice) for choice in allowed if choice is not None)
        raise ValueError(f"{keyword} (--{keyword}) must be one of {choices}, not {value!r}.")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each keyword of `read_table` and `prepare`. One that isn't given is None."""
    add = parser.add_argument_group("data").add_argument
    add("--target", metavar="COLUMN", help="name, or index from 0 (default: the last column)")
    add("--loss", choices=LOSSES, help="default: logistic for two classes, else least_squares")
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


def load_from_arguments(path: str | os.PathLike[str], args: argparse.Namespace) -> "Prepared":
    """Read and prepare a file as the flags of `add_data_arguments` ask."""
    from coupling_lab.data.preparation import prepare
    from coupling_lab.data.reading import read_table

    given = {keyword: value for keyword, value in vars(args).items() if value is not None}
    table = read_table(path, **{key: given[key] for key in READ_KEYWORDS if key in given})
    return prepare(table, **{key: given[key] for key in PREPARE_KEYWORDS if key in given})
