"""Which columns of a delimited file are the target, the features and the categories."""

import re
import unicodedata
from dataclasses import dataclass

from coupling_lab.data.cells import looks_numeric
from coupling_lab.data.layout import Layout
from coupling_lab.data.table import ReadOptions
from coupling_lab.data.wording import listing, option, quoted


@dataclass(frozen=True)
class Selection:
    """Columns by their place in the file, counted from 0."""

    names: list[str]
    target: int
    features: list[int]
    categorical: set[int]
    dropped: set[int]
    has_row_labels: bool


def select_columns(source: str, layout: Layout, options: ReadOptions) -> Selection:
    names = [name or f"column {place}" for place, name in enumerate(layout.names)]
    dropped = {_place(source, names, "drop", column) for column in options.drop}
    categorical = {_place(source, names, "categorical", column) for column in options.categorical}
    target = None if options.target is None else _place(source, names, "target", options.target)
    if target in dropped:
        raise ValueError(
            f"{source}: the target can't also be in {option('drop', [names[target]])}."
        )
    has_row_labels = 0 not in {target, *dropped, *categorical} and _has_row_labels(layout)
    places = [place for place in range(has_row_labels, len(names)) if place not in dropped]
    if len(places) < 2:
        raise no_features(source)
    target = places[-1] if target is None else target
    features = [place for place in places if place != target]
    return Selection(names, target, features, categorical, dropped, has_row_labels)


def no_features(source: str) -> ValueError:
    return ValueError(f"{source} has no column left to use as a feature.")


def _place(source: str, names: list[str], keyword: str, column: str | int) -> int:
    if isinstance(column, str):
        name = unicodedata.normalize("NFC", column.strip())
        places = [place for place, candidate in enumerate(names) if candidate == name]
        if len(places) == 1:
            return places[0]
        if places:
            raise ValueError(
                f"{source}: {keyword} names {quoted(name)}, which columns {listing(places)} "
                "share. Give the column's index, counted from 0."
            )
        # The command line passes an index as text.
        column = int(name) if re.fullmatch(r"-?[0-9]{1,9}", name) else name
    if not isinstance(column, str) and -len(names) <= column < len(names):
        return int(column) % len(names)
    raise ValueError(
        f"{source} has no column {column!r} for {keyword} (--{keyword}). Its columns, counted "
        f"from 0, are {listing(map(quoted, names), 30)}."
    )


def _has_row_labels(layout: Layout) -> bool:
    """pandas and R write each row's number or name in a first column without a name."""
    if layout.names[0] not in ("", "Unnamed: 0") or not any(layout.names[1:]):
        return False
    cells = [record.cells[0] for record in layout.rows]
    return len(set(cells)) == len(cells) and all(
        cell.isdigit() or not looks_numeric(cell) for cell in cells
    )
