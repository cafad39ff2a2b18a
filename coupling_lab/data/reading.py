"""Read a data file into features and labels."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from coupling_lab.data.dialect import find_dialect
from coupling_lab.data.layout import find_layout
from coupling_lab.data.libsvm import IF_A_TABLE, is_libsvm, read_libsvm
from coupling_lab.data.limits import MAX_FILE_BYTES, check_size
from coupling_lab.data.matrices import holds_arrays, read_arrays
from coupling_lab.data.options import READ_KEYWORDS, ReadOptions
from coupling_lab.data.source import Source, read_source
from coupling_lab.data.table import Matrix, Table
from coupling_lab.data.wording import named
from coupling_lab.progress import tracked

_FOR_COLUMNS = ("target", "weights", "drop", "categorical")
_FOR_CELLS = (*_FOR_COLUMNS, "decimal", "thousands")
# The options that each kind of file takes, besides `missing` and `encoding`.
_OPTIONS = {
    "a file of arrays": ("target",),
    "a LIBSVM file": ("n_features", "zero_based"),
    "an ARFF file": _FOR_COLUMNS,
    "a Parquet file": _FOR_CELLS,
    "a JSON file": _FOR_CELLS,
    "a workbook": (*_FOR_CELLS, "header", "sheet"),
    "a delimited file": (*_FOR_CELLS, "header", "separator"),
}
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_JSON_START = re.compile(r"""\[?\s*\{\s*(?:["'].*:|\}|$)|\[(?:\[|\]?$)""")
_JSON_NAME = re.compile(r"\.(?:jsonl?|ndjson)(?:\.gz|\.bz2|\.xz)?$", re.IGNORECASE)


def read_data(path: str | os.PathLike[str], **options: Any) -> tuple[Matrix, np.ndarray]:
    """The features and labels of a data file, unscaled.

    `target=` is a column's name or index; the default is the last column. `read_table` lists the
    formats and the other options, and also returns the feature names and the choices made.
    """
    if options.get("weights") is not None:
        raise ValueError("read_data returns no weights. Call read_table, and take its `weights`.")
    table = read_table(path, **options)
    return table.X, table.y


@tracked("read_table")
def read_table(path: str | os.PathLike[str], **keywords: Any) -> Table:
    """Read a LIBSVM, CSV, TSV, Excel, .ods, Parquet, JSON, ARFF, .npz or .mat file.

    It may be compressed as .zip, .gz, .bz2 or .xz. Workbooks and Parquet need optional packages.
    A folder is read as the parts of one Parquet file.

    Columns are given by name, or by index from 0. A file that is faulty or ambiguous raises
    `ValueError`, naming the line and the option that resolves it.

    target: the column or array to predict; the default is the last column kept.
    weights: the column that holds each row's weight. It becomes `Table.weights`, not a feature.
    missing: "refuse" missing cells (the default), "drop" their rows, or keep them as a "category"
        of a text feature.
    drop: columns to leave out.
    categorical: columns to one-hot encode although they look like numbers, dates or names.
    sheet: a workbook's sheet, by name or index; needed if several hold cells.
    header: whether the first row names the columns; found from the file unless given.
    separator: one character, or "tab"; found from the file unless given. It rules out LIBSVM.
    decimal: "." or ","; found from the file unless given.
    thousands: ",", ".", "'" or " ", if the numbers have a mark between groups of three digits.
    encoding: the encoding of the text; the default is "utf-8".
    n_features, zero_based: a LIBSVM file's width, and whether its indices start at 0. Give both
        to read two files into the same columns.
    """

    def check_options(kind: str, advice: str = "", *, also: tuple[str, ...] = ()) -> None:
        for key in READ_KEYWORDS:
            is_given = np.size(value := getattr(options, key)) and value is not None
            if is_given and key not in (*_OPTIONS[kind], *also, "missing", "encoding"):
                problem = f"{file.name} is {kind}, to which {named(key)} doesn't apply."
                raise ValueError(problem + advice)

    options = ReadOptions(**keywords)
    if (path := Path(path).expanduser()).is_dir():
        from coupling_lab.data.parquet import folder_parts, read_parquet

        file, parts = Source(path.resolve().name, b""), folder_parts(path)
        check_options("a Parquet file")
        return read_parquet(file, parts, options)
    file = read_source(path, options.encoding)
    if file.is_zip and not holds_arrays(file) and not _is_workbook(file):
        file = file.unzipped()
    if holds_arrays(file):
        check_options("a file of arrays")
        return read_arrays(file, options.target)
    # Only the readers of tables wait for pandas to load.
    if _is_workbook(file):
        from coupling_lab.data.workbook import read_workbook

        check_options("a workbook")
        return read_workbook(file, options)
    if file.is_parquet:
        from coupling_lab.data.parquet import read_parquet

        check_options("a Parquet file")
        return read_parquet(file, [file], options)
    check_size(file.name, lines=max(file.content.count(b"\n"), file.content.count(b"\r")))
    lines = (line.strip(" \t\n,;") for line in file.lines(MAX_FILE_BYTES))
    if not (start := next((line for line in lines if line and line[0] not in "#%"), "")):
        raise ValueError(f"{file.name} is empty: it has no rows of data.")
    if start.lower().startswith("@relation"):
        from coupling_lab.data.arff import read_arff

        check_options("an ARFF file", also=("decimal",) if options.decimal == "." else ())
        return read_arff(file, options)
    if options.separator is None and (_JSON_START.match(start) or _JSON_NAME.search(file.name)):
        from coupling_lab.data.json_lines import read_json_array, read_json_lines

        check_options("a JSON file")
        return (read_json_array if start[0] == "[" else read_json_lines)(file, options)
    if options.separator is None and is_libsvm(file):
        check_options("a LIBSVM file", IF_A_TABLE)
        return read_libsvm(file, options.n_features, options.zero_based)
    from coupling_lab.data.delimited import read_delimited

    check_options("a delimited file")
    layout = find_layout(file, find_dialect(file, options.separator), options.header)
    return read_delimited(file, layout, options)


def _is_workbook(file: Source) -> bool:
    parts = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}  # of .xlsx, .xlsb and .ods
    return file.content.startswith(_XLS_SIGNATURE) or not parts.isdisjoint(file.members())
