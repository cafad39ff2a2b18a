"""Parquet files, whose footer gives their size before any row is read."""

import io
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab.data.frames import frame_table
from coupling_lab.data.limits import check_bytes, check_size
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table


def read_parquet(file: Source, options: ReadOptions) -> Table:
    file.require("pyarrow", "parquet")
    import pyarrow as pa
    import pyarrow.parquet as pq

    with file.reading("Parquet"):
        footer = pq.read_metadata(pa.BufferReader(file.content))
        schema = footer.schema.to_arrow_schema()
    sizes = _checked_sizes(file, footer)
    # Text that takes so few bytes a row repeats, and could fill the memory if it were spelled out.
    repeating = [
        field.name
        for field in schema
        if field.type in (pa.string(), pa.large_string())
        and sizes[field.name] < 4 * footer.num_rows
    ]
    with file.reading("Parquet"):
        frame = pd.read_parquet(
            io.BytesIO(file.content), engine="pyarrow", read_dictionary=repeating
        )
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
        "Parquet",
        index_levels=len(named_levels),
        declared=declared,
    )


def _checked_sizes(file: Source, footer: Any) -> Counter[str]:
    """The bytes that each column takes, uncompressed. A file past a limit is refused."""
    check_size(file.name, rows=footer.num_rows, columns=footer.num_columns)
    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    chunks = [group.column(column) for group in groups for column in range(footer.num_columns)]
    check_size(file.name, values=sum(chunk.num_values for chunk in chunks))  # a list's items too
    sizes: Counter[str] = Counter()
    for chunk in chunks:
        sizes[chunk.path_in_schema] += chunk.total_uncompressed_size
    check_bytes(file.name, sizes.total())
    return sizes
