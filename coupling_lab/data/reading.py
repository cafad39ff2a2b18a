"""Read a LIBSVM or delimited file into features and labels."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from coupling_lab.data.delimited import read_delimited
from coupling_lab.data.dialect import SEPARATORS
from coupling_lab.data.encoding import Matrix
from coupling_lab.data.libsvm import is_libsvm, read_libsvm
from coupling_lab.data.options import MISSING_RULES, check_choice
from coupling_lab.data.table import ReadOptions, Table
from coupling_lab.data.text import TextFile
from coupling_lab.data.wording import option, quoted

Columns = str | int | Iterable[str | int]

_SEPARATOR_NAMES = {name: mark for mark, name in SEPARATORS.items()} | {"\\t": "\t"}


def read_data(
    path: str | os.PathLike[str], *, target: str | int | None = None, **options: Any
) -> tuple[Matrix, np.ndarray]:
    """The features and labels of a LIBSVM, CSV or TSV file, unscaled.

    `target` is a column's name or index; the default is the last column. `read_table` describes
    the other options, and also returns the feature names and the choices made.
    """
    table = read_table(path, target=target, **options)
    return table.X, table.y


def read_table(
    path: str | os.PathLike[str],
    *,
    target: str | int | None = None,
    missing: str = "refuse",
    drop: Columns = (),
    categorical: Columns = (),
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
) -> Table:
    """Read a LIBSVM, CSV or TSV file, plain or compressed as .gz, .bz2 or .xz.

    Columns are given by name, or by index from 0. A file that is faulty or ambiguous raises
    `ValueError`, naming the line and the option that resolves it.

    target: the column to predict; the default is the last.
    missing: "refuse" missing cells, "drop" their rows, or keep them as a "category" of text.
    drop: columns to leave out.
    categorical: columns to one-hot encode although they look numeric.
    header, separator, decimal: found from the file unless given.
    thousands: the mark between groups of three digits, if the numbers have one.
    encoding: the encoding of the text.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of a file, not {type(path).__name__}.")
    check_choice("missing", missing, MISSING_RULES)
    check_choice("header", header, (None, True, False))
    check_choice("decimal", decimal, (None, ".", ","))
    check_choice("thousands", thousands, (None, ",", ".", " ", "'", "’"))
    if decimal is not None and decimal == thousands:
        raise ValueError("decimal (--decimal) and thousands (--thousands) must differ.")
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise ValueError(f"encoding (--encoding) {encoding!r} is not a text encoding.") from None
    options = ReadOptions(
        target=None if target is None else _column("target", target),
        missing=missing,
        drop=_columns("drop", drop),
        categorical=_columns("categorical", categorical),
        header=header,
        separator=_separator(separator),
        decimal=decimal,
        thousands=thousands,
    )
    table = _read(TextFile(Path(path).expanduser(), encoding), options)
    require_two_values(table)
    return table


def require_two_values(table: Table) -> None:
    if (table.y == table.y[0]).all():
        advice = (
            f" Choose another {option('target', 'COLUMN')}." if "header" in table.choices else ""
        )
        raise ValueError(
            f"{table.source}: the target {quoted(table.target_name)} has a single class, "
            f"{quoted(table.y[0])}, on every row from line {table.lines[0]} to line "
            f"{table.lines[-1]}; at least two values are needed.{advice}"
        )


def _read(file: TextFile, options: ReadOptions) -> Table:
    if not any(line.strip(" \t\n,;") for line in file.lines() if not line.startswith("#")):
        raise ValueError(f"{file.name} is empty: it has no rows of data.")
    if options.separator is not None or not is_libsvm(file):
        return read_delimited(file, options)
    for keyword in ("target", "drop", "categorical", "header", "decimal", "thousands"):
        if getattr(options, keyword) not in (None, ()):
            raise ValueError(
                f"{file.name} is a LIBSVM file, to which {keyword} (--{keyword}) doesn't apply. "
                f"If it is a table, give its {option('separator', 'CHARACTER')}."
            )
    return read_libsvm(file)


def _column(keyword: str, column: Any) -> Any:
    if isinstance(column, bool) or not isinstance(column, str | Integral):
        raise TypeError(f"{keyword} takes a column's name or index, not {column!r}.")
    return column if isinstance(column, str) else int(column)


def _columns(keyword: str, columns: Columns | None) -> tuple[str | int, ...]:
    if columns is None:
        return ()
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    given: Any = columns if several else [columns]
    return tuple(_column(keyword, column) for column in given)


def _separator(separator: str | None) -> str | None:
    if separator is None:
        return None
    mark = _SEPARATOR_NAMES.get(separator, separator)
    if not isinstance(mark, str) or len(mark) != 1 or mark in "\"'\r\n":
        raise ValueError(
            f"separator (--separator) must be one character other than a quote, or 'tab', "
            f"not {separator!r}."
        )
    return mark
