"""CSV, TSV and other delimited files."""

from collections.abc import Iterator
from itertools import dropwhile, islice

import numpy as np
from scipy import sparse

from coupling_lab.data.columns import ColumnReader
from coupling_lab.data.dialect import SEPARATORS, Dialect, Record, find_decimal, find_dialect
from coupling_lab.data.encoding import Column, encode
from coupling_lab.data.layout import Layout, find_layout, fits, ragged
from coupling_lab.data.limits import check_size
from coupling_lab.data.selection import Selection, no_features, select_columns
from coupling_lab.data.table import ReadOptions, Table
from coupling_lab.data.text import TextFile
from coupling_lab.data.wording import counted, line_numbers, listing, option, quoted

_BATCH_CELLS = 200_000


def read_delimited(file: TextFile, options: ReadOptions) -> Table:
    dialect = find_dialect(file, options.separator)
    layout = find_layout(file, dialect.sample(file), options.header)
    selection = select_columns(file.name, layout, options)
    used = [*selection.features, selection.target]
    rows = [
        Record(line, [cells[place] for place in used if place not in selection.categorical])
        for line, cells in layout.rows
        if fits(cells, len(layout.names))
    ]
    decimal = find_decimal(file, rows, dialect.separator, options)
    readers = {
        place: ColumnReader(
            file,
            selection.names[place],
            decimal,
            options.thousands,
            is_categorical=place in selection.categorical,
            is_target=place == selection.target,
            missing_is_category=options.missing == "category" and place != selection.target,
        )
        for place in used
    }
    lines = _fill(readers, _batches(file, dialect, layout))

    blank = [p for p in selection.features if readers[p].is_empty and not layout.names[p]]
    for place in blank:
        del readers[place]
    if len(readers) < 2:
        raise no_features(file.name)
    incomplete = [reader for reader in readers.values() if reader.first_missing]
    kept = _complete_rows(file, incomplete, len(lines), options.missing)
    *features, target = (reader.column(kept) for reader in readers.values())
    X = encode(features, file.name)
    y = target.values
    if target.categories is not None:
        y = np.array(target.categories, dtype=object)[y]

    storage = "sparse, as one-hot encoding makes it wide" if sparse.issparse(X) else "dense"
    choices = {
        "format": f"The file was read as delimited text and stored {storage}.",
        **_notation_choices(dialect, decimal, options.thousands),
        **_layout_choices(layout),
        **_column_choices(selection, blank, features, is_named=options.target is not None),
        "dropped rows": _dropped_rows(lines, kept, incomplete),
    }
    names = tuple(name for column in features for name in column.feature_names)
    return Table(X, y, names, target.name, file.name, lines[kept], choices)


def _batches(file: TextFile, dialect: Dialect, layout: Layout) -> Iterator[list[Record]]:
    width, start = len(layout.names), layout.rows[0].line
    records = dropwhile(lambda record: record.line < start, dialect.records(file))
    rows = 0
    while batch := list(islice(records, max(20, _BATCH_CELLS // width))):
        for record in batch:
            if not fits(record.cells, width):
                raise ragged(file, record, width, layout.header_line or start)
        rows += len(batch)
        check_size(file.name, values=rows * width)
        yield batch


def _fill(readers: dict[int, ColumnReader], batches: Iterator[list[Record]]) -> np.ndarray:
    """Hand each reader its cells, and return the line number of each row."""
    line_blocks = []
    for batch in batches:
        lines = [record.line for record in batch]
        columns = list(zip(*(record.cells for record in batch), strict=False))
        for place, reader in readers.items():
            reader.add(columns[place], lines)
        line_blocks.append(np.array(lines))
    return np.concatenate(line_blocks)


def _complete_rows(
    file: TextFile, incomplete: list[ColumnReader], rows: int, missing: str
) -> np.ndarray:
    kept = np.ones(rows, dtype=bool)
    for reader in incomplete:
        absent = np.isnan(reader.values())
        if absent.all():
            raise ValueError(
                f"{file.name}: every cell of column {quoted(reader.name)} is missing. "
                f"Leave it out with {option('drop', [reader.name])}."
            )
        kept &= ~absent
    if not incomplete or (missing == "drop" and kept.any()):
        return kept

    first = min(incomplete, key=lambda reader: reader.first_missing or (0, ""))
    line, cell = first.first_missing or (0, "")
    remedies = [f"drop those rows with {option('missing', 'drop')}"] if kept.any() else []
    if not any(reader.is_target for reader in incomplete):
        names = [reader.name for reader in incomplete[:8]]
        remedies.append(f"leave out columns with {option('drop', names)}")
        if all(reader.is_text for reader in incomplete):
            remedies.append(f"keep such cells as categories with {option('missing', 'category')}")
    raise file.error(
        line,
        f"column {quoted(first.name)} has a missing cell ({quoted(cell) if cell else 'empty'}). "
        f"Cells are missing in {rows - kept.sum():,} of {counted(rows, 'row')}, in "
        f"{listing(quoted(reader.name) for reader in incomplete)}. "
        f"{', or '.join(['Fill them in', *remedies])}.",
    )


def _notation_choices(dialect: Dialect, decimal: str, thousands: str | None) -> dict[str, str]:
    separator = SEPARATORS.get(dialect.separator, f"character {dialect.separator!r}")
    quotes = "double" if dialect.quote == '"' else "single"
    grouping = f", and the thousands mark is {thousands!r}" if thousands else ""
    return {
        "separator": f"The separator is the {separator}; cells may be in {quotes} quotes.",
        "decimal mark": f"The decimal mark is the {'point' if decimal == '.' else 'comma'}"
        f"{grouping}.",
    }


def _layout_choices(layout: Layout) -> dict[str, str]:
    choices = {"header": "There is no header; columns are numbered from 0."}
    if layout.header_line is not None:
        choices["header"] = f"Line {layout.header_line} names the columns."
    if layout.title_lines:
        choices["title"] = (
            f"The title above the table ({line_numbers(layout.title_lines)}) was skipped."
        )
    return choices


def _column_choices(
    selection: Selection, blank: list[int], features: list[Column], *, is_named: bool
) -> dict[str, str]:
    names = selection.names
    why = "as asked" if is_named else f"the last column; {option('target', 'COLUMN')} picks another"
    choices = {"target": f"The target is {quoted(names[selection.target])}, {why}."}
    encoded = [
        f"{quoted(column.name)} ({listing(map(quoted, column.categories), 5)})"
        for column in features
        if column.categories is not None
    ]
    choices["encoded columns"] = (
        f"One-hot encoded, with a feature for each value: {'; '.join(encoded)}."
        if encoded
        else "Every feature is numeric; none was one-hot encoded."
    )
    left_out = [f"{quoted(names[place])} (as asked)" for place in sorted(selection.dropped)]
    left_out += [f"{quoted(names[place])} (empty and unnamed)" for place in blank]
    if selection.has_row_labels:
        left_out.append("the unnamed first column (row labels)")
    if left_out:
        choices["dropped columns"] = f"Left out: {', '.join(left_out)}."
    return choices


def _dropped_rows(lines: np.ndarray, kept: np.ndarray, incomplete: list[ColumnReader]) -> str:
    if kept.all():
        return "No row was dropped."
    return (
        f"Dropped {(~kept).sum():,} of {counted(len(lines), 'row')} for missing cells in "
        f"{listing(quoted(reader.name) for reader in incomplete)}: "
        f"{line_numbers(lines[~kept].tolist())}."
    )
