"""Excel and .ods workbooks. Like a CSV file, a sheet declares no header and no column's kind.

So its cells are spelled as CSV, a line for each row, and read by the same rules.
"""

import csv
import io
import re
import warnings
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd

from coupling_lab.data.cells import cell_text
from coupling_lab.data.columns import Selection
from coupling_lab.data.delimited import read_delimited
from coupling_lab.data.dialect import Dialect
from coupling_lab.data.layout import Layout, find_layout
from coupling_lab.data.limits import check_bytes, check_size
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import listing, named, option, quoted

_KIND = "a workbook"
# A sheet counts as empty if this many of its first rows are.
_FIRST_ROWS = 100
_NO_RESULT = re.compile(rb"</f>(?:<v>0?</v>|<v ?/>|</c>)")
_ERROR_AS_ZERO = re.compile(rb'office:value="0"[^<>]*>\s*<text:p>(#[A-Z/0]+[!?]?|Err:\d+)<')


def read_workbook(file: Source, options: ReadOptions) -> Table:
    sheet, grid = _read_sheet(file, options.sheet)
    name = f"{file.name}, sheet {quoted(sheet)}"
    text = Source(name, _as_csv(name, grid, options.decimal_mark or "."), unit="row")
    layout = find_layout(text, Dialect("\t"), options.header)
    _check_one_table(layout, Selection(name, layout.names, options))
    choices = {**layout.choices, "format": f"The sheet {quoted(sheet)} of the workbook was read."}
    del choices["separator"]
    return replace(
        read_delimited(text, replace(layout, choices=choices), options), source=file.name
    )


def _read_sheet(file: Source, asked: str | int | None) -> tuple[str, pd.DataFrame]:
    members = file.members()
    if "xl/workbook.bin" in members:
        raise ValueError(f"{file.name} is in the .xlsb format. Save it as .xlsx or CSV.")
    check_bytes(file.name, sum(members.values()))
    is_xlsx = "xl/workbook.xml" in members
    if file.is_zip and not is_xlsx:
        _check_errors(file)
    # calamine reads .xlsx too, but can't give a sheet's size before it has allocated the cells.
    engine = "openpyxl" if is_xlsx else "calamine"
    file.require("openpyxl" if is_xlsx else "python_calamine", "excel")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it leaves out
        with file.reading(_KIND):
            book = pd.ExcelFile(io.BytesIO(file.content), engine=engine)
        with book:
            # Older pandas erases a sheet's extent as it reads. An .xls sheet is never huge.
            worksheets = book.book.worksheets if is_xlsx else []
            extents = {each.title: (each.max_row, each.max_column) for each in worksheets}
            sheet = _only_sheet(file, book) if asked is None else _asked_sheet(file, book, asked)
            if is_xlsx:
                _check_extent(file, sheet, *extents[sheet])
                _check_formulas(file, book, sheet)
            with file.reading(_KIND):
                grid = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
    return sheet, grid


def _only_sheet(file: Source, book: pd.ExcelFile) -> str:
    used = names = book.sheet_names
    if len(names) > 1:
        with file.reading(_KIND):
            starts = pd.read_excel(book, None, header=None, na_filter=False, nrows=_FIRST_ROWS)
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


def _check_extent(file: Source, sheet: str, rows: int | None, columns: int | None) -> None:
    """pandas fills the whole rectangle, which one stray cell can make huge."""
    if rows and columns:  # Not every program states them.
        extent = f"{rows:,} rows and {columns:,} columns"
        name = f"{file.name}, sheet {quoted(sheet)}, with the empty cells in its {extent},"
        check_size(name, values=rows * columns)


def _check_formulas(file: Source, book: pd.ExcelFile, sheet: str) -> None:
    """A program that writes formulas leaves 0 or nothing as each result, for Excel to fill in."""
    with file.reading(_KIND), zipfile.ZipFile(io.BytesIO(file.content)) as archive:
        if b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml"):
            return
        # openpyxl shows either the formulas or the results, so the two are compared in the XML.
        found = _NO_RESULT.search(archive.read(book.book[sheet]._worksheet_path))
    if found:
        raise ValueError(
            f"{file.name}: the sheet {quoted(sheet)} has formulas that were never calculated. "
            "Open the workbook in a spreadsheet program, and save it."
        )


def _check_errors(file: Source) -> None:
    """An .ods file may give a failed formula the value 0, and only its text shows the error."""
    with file.reading(_KIND), zipfile.ZipFile(io.BytesIO(file.content)) as archive:
        found = _ERROR_AS_ZERO.search(archive.read("content.xml"))
    if found:
        raise ValueError(
            f"{file.name} has the error {found[1].decode()} in a cell that it saves as 0. Correct "
            "the formula, or save the sheet as CSV."
        )


def _check_one_table(layout: Layout, selection: Selection) -> None:
    """An empty column may be there for looks, or may part the table from a second one."""
    used = selection.used()
    filled = [p for p in used if layout.names[p] or any(row.cells[p] for row in layout.rows)]
    if filled and (empty := [p for p in used if filled[0] < p < filled[-1] and p not in filled]):
        first_only = selection.suggest("drop", (place for place in used if place >= empty[0]))
        raise ValueError(
            f"{selection.source} has an empty column, so it may hold tables side by side. Read "
            f"them as one with {selection.suggest('drop', empty)}, or the first with {first_only}."
        )


def _as_csv(name: str, grid: pd.DataFrame, decimal: str) -> bytes:
    cells = np.where(grid.isna(), "#N/A", grid)  # pandas gives NaN for an error such as #DIV/0!
    is_filled = cells != ""
    if not (is_used := is_filled.any(axis=0)).any():
        raise ValueError(f"{name} is empty: it has no rows of data.")
    if is_used.sum() == 1:
        raise ValueError(
            f"{name} has a single column, but a target and a feature are needed. If each cell "
            "holds a whole row, split them with Excel's Text to Columns."
        )
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t")
    for row, has_cells in zip(cells[:, is_used.argmax() :], is_filled.any(axis=1), strict=True):
        texts = (" ".join(cell_text(cell, decimal).splitlines()) for cell in row)
        writer.writerow(texts if has_cells else ())
        check_bytes(name, text.tell())  # A text that repeats is stored only once in the workbook.
    return text.getvalue().encode()
