"""Excel workbooks. Like a CSV file, a sheet declares no header and no column's kind.

So its cells are spelled as CSV, a line for each row, and read by the same rules.
"""

import csv
import io
import warnings
from dataclasses import replace

import pandas as pd

from coupling_lab.data.cells import cell_text
from coupling_lab.data.delimited import read_delimited
from coupling_lab.data.dialect import Dialect
from coupling_lab.data.layout import find_layout
from coupling_lab.data.limits import MAX_VALUES, check_bytes
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import listing, named, option, quoted

_KIND = "an Excel workbook"
# A sheet counts as empty if this many of its first rows are.
_FIRST_ROWS = 100


def read_workbook(file: Source, options: ReadOptions) -> Table:
    sheet, grid = _read_sheet(file, options.sheet)
    name = f"{file.name}, sheet {quoted(sheet)}"
    text = Source(name, _as_csv(name, grid, options.decimal_mark or "."), unit="row")
    layout = find_layout(text, Dialect("\t"), options.header)
    choices = {**layout.choices, "format": f"The sheet {quoted(sheet)} of the workbook was read."}
    del choices["separator"]
    return replace(
        read_delimited(text, replace(layout, choices=choices), options), source=file.name
    )


def _read_sheet(file: Source, asked: str | int | None) -> tuple[str, pd.DataFrame]:
    if file.is_zip and "xl/workbook.xml" not in file.members():
        raise ValueError(f"{file.name} is in the .ods or .xlsb format. Save it as .xlsx or CSV.")
    check_bytes(file.name, sum(file.members().values()))
    engine = "openpyxl" if file.is_zip else "xlrd"
    file.require(engine, "excel")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it leaves out
        with file.reading(_KIND):
            book = pd.ExcelFile(io.BytesIO(file.content), engine=engine)
        with book:
            sheet = _only_sheet(file, book) if asked is None else _asked_sheet(file, book, asked)
            if file.is_zip:  # An .xls sheet is too small to pass the limit.
                _check_extent(file, book, sheet)
            with file.reading(_KIND):
                return sheet, book.parse(sheet, header=None, dtype=object, na_filter=False)


def _only_sheet(file: Source, book: pd.ExcelFile) -> str:
    used = names = book.sheet_names
    if len(names) > 1:
        with file.reading(_KIND):
            starts = book.parse(None, header=None, na_filter=False, nrows=_FIRST_ROWS)
        used = [name for name, start in starts.items() if not start.empty]
    if len(used) > 1:
        raise ValueError(
            f"{file.name} has cells in the sheets {listing(map(quoted, used), 30)}. "
            f"Choose one with {option('sheet', 'NAME')}."
        )
    return (used or names)[0]


def _asked_sheet(file: Source, book: pd.ExcelFile, asked: str | int) -> str:
    names = book.sheet_names
    # The command line passes an index as text. A name takes precedence.
    sheets = {str(index): name for index, name in enumerate(names)} | {name: name for name in names}
    if str(asked) not in sheets:
        raise ValueError(
            f"{file.name} has no sheet {asked!r} for {named('sheet')}. Its sheets, counted from 0, "
            f"are {listing(map(quoted, names), 30)}."
        )
    return sheets[str(asked)]


def _check_extent(file: Source, book: pd.ExcelFile, sheet: str) -> None:
    """pandas fills the whole rectangle, which one stray cell can make huge."""
    rows, columns = book.book[sheet].max_row or 0, book.book[sheet].max_column or 0
    if rows * columns > MAX_VALUES:
        raise ValueError(
            f"{file.name}: the sheet {quoted(sheet)} spans {rows:,} rows and {columns:,} columns, "
            f"past the limit of {MAX_VALUES:,} cells. Copy the table alone to a new workbook."
        )


def _as_csv(name: str, grid: pd.DataFrame, decimal: str) -> bytes:
    cells = grid.fillna("#N/A").to_numpy()  # pandas gives NaN for an error such as #DIV/0!
    if not (is_used := (cells != "").any(axis=0)).any():
        raise ValueError(f"{name} is empty: it has no rows of data.")
    if is_used.sum() == 1:
        raise ValueError(
            f"{name} has a single column, but a target and a feature are needed. If each cell "
            "holds a whole row, split them with Excel's Text to Columns."
        )
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t")
    for row in cells[:, is_used.argmax() :]:
        writer.writerow(" ".join(cell_text(cell, decimal).splitlines()) for cell in row)
        check_bytes(name, text.tell())  # A text that repeats is stored only once in the workbook.
    return text.getvalue().encode()
