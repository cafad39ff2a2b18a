"""Which columns of a table are the target, the features and the categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from numbers import Integral

from coupling_lab.data.cells import looks_numeric
from coupling_lab.data.layout import Layout
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.wording import listing, named, option, quoted


class Selection:
    """Columns by their place in the file, counted from 0. `left_out` gives each one's reason."""

    def __init__(self, source: str, layout: Layout, options: ReadOptions) -> None:
        self.source = source
        self.names = [name or f"column {place}" for place, name in enumerate(layout.names)]
        self.dropped = self._places("drop", options.drop)
        self.categorical = self._places("categorical", options.categorical).union(layout.declared)
        self.left_out = dict.fromkeys(sorted(self.dropped), "as asked")
        target = None if options.target is None else self._place("target", options.target)
        if target in self.dropped:
            raise ValueError(f"{source}: the target can't also be in {named('drop')}.")
        if 0 not in {target, *self.dropped, *self.categorical} and _has_row_labels(layout):
            self.left_out[0] = "row labels"
        kept = [place for place in range(len(self.names)) if place not in self.left_out]
        self.target = max(kept, default=0) if target is None else target

    def features(self) -> list[int]:
        places = set(range(len(self.names))).difference(self.left_out, [self.target])
        if not places:
            raise ValueError(f"{self.source} has no column left to use as a feature.")
        return sorted(places)

    def suggest(self, keyword: str, places: Iterable[int]) -> str:
        """The option in full, with the columns already given, so that it can be pasted."""
        given = self.dropped if keyword == "drop" else self.categorical
        uses = Counter(self.names)
        names = {place: self.names[place] for place in sorted(given.union(places))}
        return option(keyword, [name if uses[name] == 1 else str(p) for p, name in names.items()])

    def _places(self, keyword: str, columns: object) -> set[int]:
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            columns = [columns]
        return {self._place(keyword, column) for column in columns if column is not None}

    def _place(self, keyword: str, column: object) -> int:
        if isinstance(column, str):
            name = unicodedata.normalize("NFC", column.strip())
            places = [place for place, candidate in enumerate(self.names) if candidate == name]
            if len(places) == 1:
                return places[0]
            if places:
                raise ValueError(
                    f"{self.source}: {keyword} names {quoted(name)}, which columns "
                    f"{listing(places)} share. Give the column's index, counted from 0."
                )
            # The command line passes an index as text.
            column = int(name) if re.fullmatch(r"-?[0-9]{1,9}", name) else name
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise TypeError(f"{keyword} takes a column's name or index, not {column!r}.")
        if not isinstance(column, str) and -len(self.names) <= int(column) < len(self.names):
            return int(column) % len(self.names)
        raise ValueError(
            f"{self.source} has no column {column!r} for {named(keyword)}. Its columns, counted "
            f"from 0, are {listing(map(quoted, self.names), 30)}."
        )


def _has_row_labels(layout: Layout) -> bool:
    """pandas and R write each row's number or name in a first column without a name."""
    if layout.names[0] not in ("", "Unnamed: 0") or not any(layout.names[1:]):
        return False
    cells = [record.cells[0] for record in layout.rows]
    return len(set(cells)) == len(cells) and all(
        cell.isdigit() or not looks_numeric(cell) for cell in cells
    )
