"""Parquet files and folders of them, whose footers give their size before any row is read."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from coupling_lab.data.frames import frame_table
from coupling_lab.data.limits import check_bytes, check_size
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import NOT_A_USERS_FILE, Source, read_source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import listing, quoted

_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev|eval)(?:ing|id|idation)?(?![a-z])")


def folder_parts(folder: Path) -> list[Source]:
    """The Parquet files in a folder, in the order of the numbers in their names."""
    paths = [path for path in folder.iterdir() if path.is_dir() or path.name[0] != "_"]
    paths = sorted((path for path in paths if not NOT_A_USERS_FILE.search(path.name)), key=_natural)
    if inner := [path.name for path in paths if path.is_dir()]:
        raise ValueError(
            f"{folder} has folders inside ({listing(map(quoted, inner), 3)}), whose names may hold "
            "a column. Name one file, or save the whole table as one."
        )
    splits = {word for path in paths for word in _SPLIT.findall(path.name.lower())}
    if len(splits) > 1 or not paths:
        held = f"several splits ({listing(sorted(splits))})" if paths else "no file"
        raise ValueError(f"{folder} holds {held}. Name one file, or a folder of one table's parts.")
    parts, size = [], 0
    for path in paths:
        parts.append(replace(read_source(path, "utf-8"), name=str(Path(folder.name, path.name))))
        if not parts[-1].is_parquet:
            raise ValueError(
                f"{folder} is a folder, so it must hold only the parts of a Parquet file, and "
                f"{quoted(path.name)} is not one. Name the file to read."
            )
        check_bytes(str(folder), size := size + len(parts[-1].content))
    return parts


def _natural(path: Path) -> str:
    """So that part.2 comes before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(32), path.name)


def read_parquet(file: Source, parts: list[Source], options: ReadOptions) -> Table:
    """`file` is the only one of its `parts`, or else stands for their folder."""
    file.require("pyarrow", "parquet")
    import pyarrow as pa
    import pyarrow.parquet as pq

    footers, schemas = [], []
    for part in parts:
        with part.reading("Parquet"):
            footers.append(pq.read_metadata(pa.BufferReader(part.content)))
            schemas.append(footers[-1].schema.to_arrow_schema())
        if schemas[-1].names != schemas[0].names:
            raise ValueError(
                f"{part.name} has other columns than {parts[0].name}, so they are not parts of one "
                "table. Name the file to read."
            )
    schema, rows = schemas[0], sum(footer.num_rows for footer in footers)
    sizes = _checked_sizes(file, footers, rows)
    # Text that takes so few bytes a row repeats, and could fill the memory if it were spelled out.
    repeating = [
        field.name
        for field in schema
        if field.type in (pa.string(), pa.large_string()) and sizes[field.name] < 4 * rows
    ]
    with file.reading("Parquet"):
        tables = [
            pq.read_table(pa.BufferReader(part.content), read_dictionary=repeating)
            for part in parts
        ]
        frame = pa.concat_tables(tables, promote_options="permissive").to_pandas()
    named_levels = [level for level, name in enumerate(frame.index.names) if name is not None]
    if named_levels:
        frame = frame.reset_index(named_levels, allow_duplicates=True)
    # Categories that are numbers come back as plain numbers, but pandas has noted their type.
    notes = (schema.pandas_metadata or {}).get("columns", [])
    categories = {note["name"] for note in notes if note["pandas_type"] == "categorical"}
    categories |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
    declared = [place for place, name in enumerate(frame.columns) if str(name) in categories]
    return frame_table(
        replace(file, unit="row"),
        frame,
        np.arange(1, len(frame) + 1),
        options,
        "Parquet" if len(parts) == 1 else f"Parquet, in {len(parts):,} parts",
        index_levels=len(named_levels),
        declared=declared,
    )


def _checked_sizes(file: Source, footers: list[Any], rows: int) -> Counter[str]:
    """The bytes that each column takes, uncompressed. A file past a limit is refused."""
    check_size(file.name, rows=rows, columns=footers[0].num_columns)
    groups = [
        footer.row_group(group) for footer in footers for group in range(footer.num_row_groups)
    ]
    chunks = [group.column(column) for group in groups for column in range(group.num_columns)]
    check_size(file.name, values=sum(chunk.num_values for chunk in chunks))  # a list's items too
    sizes: Counter[str] = Counter()
    for chunk in chunks:
        sizes[chunk.path_in_schema] += chunk.total_uncompressed_size
    check_bytes(file.name, sizes.total())
    return sizes
