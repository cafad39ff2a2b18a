"""Read a data file into features and labels."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from coupling_lab.data.dialect import find_dialect
from coupling_lab.data.layout import find_layout
from coupling_lab.data.libsvm import IF_A_TABLE, is_libsvm, read_libsvm
from coupling_lab.data.limits import check_size
from coupling_lab.data.matrices import holds_arrays, read_arrays
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Matrix, Table
from coupling_lab.data.wording import named
from coupling_lab.progress import tracked

_FOR_CELLS = ("weights", "drop", "categorical", "decimal", "thousands")
_FOR_CSV = ("header", "separator")
_FOR_LIBSVM = ("n_features", "zero_based")


def read_data(path: str | os.PathLike[str], **options: Any) -> tuple[Matrix, np.ndarray]:
    """The features and labels of a LIBSVM, CSV, TSV, ARFF, .npz or .mat file, unscaled.

    `target=` is a column's name or index; the default is the last column. `read_table` describes
    the other options, and also returns the feature names and the choices made.
    """
    if options.get("weights") is not None:
        raise ValueError("read_data returns no weights. Call read_table, and take its `weights`.")
    table = read_table(path, **options)
    return table.X, table.y


@tracked("read_table")
def read_table(path: str | os.PathLike[str], **keywords: Any) -> Table:
    """Read a LIBSVM, CSV, TSV, ARFF, .npz or .mat file, plain or as .gz, .bz2 or .xz.

    Columns are given by name, or by index from 0. A file that is faulty or ambiguous raises
    `ValueError`, naming the line and the option that resolves it.

    target: the column or array to predict; the default is the last column kept.
    weights: the column that holds each row's weight. It becomes `Table.weights`, not a feature.
    missing: "refuse" missing cells (the default), "drop" their rows, or keep them as a "category"
        of a text feature.
    drop: columns to leave out.
    categorical: columns to one-hot encode although they look like numbers, dates or names.
    header: whether the first row names the columns; found from the file unless given.
    separator: one character, or "tab"; found from the file unless given. It rules out LIBSVM.
    decimal: "." or ","; found from the file unless given.
    thousands: ",", ".", "'" or " ", if the numbers have a mark between groups of three digits.
    encoding: the encoding of the text; the default is "utf-8".
    n_features, zero_based: a LIBSVM file's width, and whether its indices start at 0. Give both
        to read two files into the same columns.
    """

    def refuse(inapplicable: tuple[str, ...], kind: str, advice: str = "") -> None:
        for key in inapplicable:
            if np.size(value := getattr(options, key)) and value is not None:
                problem = f"{file.name} is {kind}, to which {named(key)} doesn't apply."
                raise ValueError(problem + advice)

    options = ReadOptions(**keywords)
    file = Source(Path(path).expanduser(), options.encoding)
    if holds_arrays(file):
        refuse(_FOR_CELLS + _FOR_CSV + _FOR_LIBSVM, "a file of arrays")
        return read_arrays(file, options.target)
    check_size(file.name, lines=max(file.content.count(b"\n"), file.content.count(b"\r")))
    lines = (line.strip(" \t\n,;") for line in file.lines())
    if not (start := next((line for line in lines if line and line[0] not in "#%"), "")):
        raise ValueError(f"{file.name} is empty: it has no rows of data.")
    # Only the readers of tables wait for pandas to load.
    if start.lower().startswith("@relation"):
        from coupling_lab.data.arff import read_arff

        marks = ("thousands",) if options.decimal == "." else ("thousands", "decimal")
        refuse(marks + _FOR_CSV + _FOR_LIBSVM, "an ARFF file")
        return read_arff(file, options)
    if options.separator is None and is_libsvm(file):
        refuse(("target", *_FOR_CELLS, *_FOR_CSV), "a LIBSVM file", IF_A_TABLE)
        return read_libsvm(file, options.n_features, options.zero_based)
    from coupling_lab.data.delimited import read_delimited

    refuse(_FOR_LIBSVM, "a delimited file")
    layout = find_layout(file, find_dialect(file, options.separator), options.header)
    return read_delimited(file, layout, options)
