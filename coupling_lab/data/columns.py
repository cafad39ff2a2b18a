"""From the columns of a file to a table: the target, the features and the rows kept.

A column's *place* is its index in the file, counted from 0. A *gap* is a missing cell.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from numbers import Integral

import numpy as np
import pandas as pd

from coupling_lab.data.cells import parse_numbers
from coupling_lab.data.limits import MAX_CATEGORIES
from coupling_lab.data.one_hot import Column, one_hot
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import counted, line_numbers, listing, named, option, quoted

# A row that shows a fault, and the reason, in which `{cell}` stands for that row's cell.
Doubt = tuple[int, str]


class Selection:
    """The places of the target, weights, features and categories. `left_out` gives reasons."""

    def __init__(
        self, source: str, names: list[str], options: ReadOptions, row_labels: Iterable[int] = ()
    ) -> None:
        self.source = source
        self.names = [name or f"column {place}" for place, name in enumerate(names)]
        self.dropped = self._places("drop", options.drop)
        self.categorical = self._places("categorical", options.categorical)
        self.left_out = dict.fromkeys(sorted(self.dropped), "as asked")
        target = None if options.target is None else self._place("target", options.target)
        if target in self.dropped:
            raise ValueError(f"{source}: the target can't also be in {named('drop')}.")
        self.weights = None if options.weights is None else self._place("weights", options.weights)
        if self.weights is not None and self.weights in {target, *self.dropped, *self.categorical}:
            raise ValueError(
                f"{source}: the column of {named('weights')} can't also be the target, or in "
                f"{named('drop')} or {named('categorical')}."
            )
        asked_for = {target, self.weights, *self.dropped, *self.categorical}
        self.left_out |= {place: "row labels" for place in row_labels if place not in asked_for}
        kept = set(range(len(self.names))).difference(self.left_out, [self.weights])
        self.target = max(kept, default=0) if target is None else target
        self.why_target = "as asked"
        if target is None:
            self.why_target = f"the last column; {option('target', 'COLUMN')} picks another"

    def features(self) -> list[int]:
        places = set(range(len(self.names))).difference(self.left_out, [self.target, self.weights])
        if not places:
            raise ValueError(f"{self.source} has no column left to use as a feature.")
        return sorted(places)

    def used(self) -> list[int]:
        weights = [] if self.weights is None else [self.weights]
        return sorted([*self.features(), self.target, *weights])

    def is_feature(self, place: int) -> bool:
        return place not in (self.target, self.weights) and place not in self.left_out

    def suggest(self, keyword: str, places: Iterable[int]) -> str:
        """The option in full, with the columns already given, so that it can be pasted."""
        given = self.dropped if keyword == "drop" else self.categorical
        uses = Counter(self.names)
        names = {place: self.names[place] for place in sorted(given.union(places))}
        return option(keyword, [name if uses[name] == 1 else str(p) for p, name in names.items()])

    def past_category_limit(self, place: int) -> str:
        return (
            f"text column {quoted(self.names[place])} passes the limit of {MAX_CATEGORIES:,} "
            f"different values. Leave it out with {self.suggest('drop', [place])}."
        )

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


class Columns:
    """`values` holds the columns in use by their place, and `lines` the line of each row.

    `spelling(row, place)` gives a cell as the file spells it.
    """

    def __init__(
        self,
        file: Source,
        selection: Selection,
        values: dict[int, Column],
        lines: np.ndarray,
        spelling: Callable[[int, int], str],
    ) -> None:
        self.file, self.selection, self.values = file, selection, values
        self.lines, self.spelling = lines, spelling
        self.gaps = {place: gaps for place in values if (gaps := pd.isna(values[place])).any()}
        self.kept = ~np.any([np.zeros(len(lines), dtype=bool), *self.gaps.values()], axis=0)

    def table(self, options: ReadOptions, choices: dict[str, str]) -> Table:
        names, kept = self.selection.names, self.kept
        if self.gaps and not (options.missing == "drop" and kept.any()):
            raise self._missing_cells()
        columns, feature_names, encoded = [], [], []
        for place in self.selection.features():
            name, column = names[place], self.values[place]
            column = column[kept] if self.gaps else column
            if isinstance(column, pd.Categorical):
                column = column.remove_unused_categories()
                feature_names += [f"{name}={category}" for category in column.categories]
                encoded.append(f"{quoted(name)} ({listing(map(quoted, column.categories), 5)})")
            else:
                feature_names.append(name)
            columns.append(column)
        return Table(
            X=one_hot(columns, self.file.name),
            y=np.asarray(self.values[self.selection.target][kept]),
            feature_names=tuple(feature_names),
            target_name=names[self.selection.target],
            source=self.file.name,
            lines=self.lines[kept],
            choices=choices | self._choices(encoded),
            rows_dropped=int((~kept).sum()),
            weights=self._weights(),
        )

    def refuse_doubtful(self, doubt: Callable[[int], Doubt | None]) -> None:
        """Ask `doubt(place)` about each text column that wasn't said to be categories."""
        selection = self.selection
        doubts = {
            place: found
            for place, column in self.values.items()
            if isinstance(column, pd.Categorical) and place not in selection.categorical
            if place != selection.weights and (found := doubt(place))
        }
        if not doubts:
            return
        place, (row, reason) = next(iter(doubts.items()))
        keep = f"take the values as categories with {selection.suggest('categorical', doubts)}"
        leave = f"leave it out with {selection.suggest('drop', doubts.keys() - {selection.target})}"
        if place == selection.target:
            leave = f"choose another {option('target', 'COLUMN')}"
        raise self._error(row, place, f"{reason}. Correct the file, {keep}, or {leave}.")

    def _weights(self) -> np.ndarray | None:
        if (place := self.selection.weights) is None:
            return None
        column = self.values[place]
        if isinstance(column, pd.Categorical):
            is_word = ~np.isfinite(parse_numbers([t.replace(",", ".") for t in column.categories]))
            row = int(np.argmax(is_word[column.codes] & column.notna()))
            raise self._error(row, place, "holds the weights, so it needs numbers, not {cell}.")
        if (is_negative := (column < 0) & self.kept).any():
            row = int(np.argmax(is_negative))
            raise self._error(row, place, "holds the weights, but {cell} is negative.")
        return column[self.kept]

    def _missing_cells(self) -> ValueError:
        selection, gaps = self.selection, self.gaps
        if empty := [place for place in gaps if gaps[place].all()]:
            return ValueError(
                f"{self.file.name}: every cell of column {quoted(selection.names[empty[0]])} is "
                f"missing. Leave it out with {selection.suggest('drop', empty)}."
            )
        remedies = ["Fill them in"]
        if self.kept.any():
            remedies.append(f"drop those rows with {option('missing', 'drop')}")
        if all(map(selection.is_feature, gaps)):
            remedies.append(f"leave out columns with {selection.suggest('drop', gaps)}")
            if all(isinstance(self.values[place], pd.Categorical) for place in gaps):
                remedies.append(f"keep them as categories with {option('missing', 'category')}")
        row = int(np.argmin(self.kept))
        return self._error(
            row,
            next(place for place in gaps if gaps[place][row]),
            f"has a missing cell ({{cell}}). The file has {self._gaps_sentence()}. "
            f"{', or '.join(remedies)}.",
        )

    def _gaps_sentence(self) -> str:
        columns = listing((quoted(self.selection.names[place]) for place in self.gaps), 3)
        rows = f"{(~self.kept).sum():,} of {counted(len(self.kept), 'row')}"
        return f"{rows} with missing cells in {columns}"

    def _error(self, row: int, place: int, problem: str) -> ValueError:
        name = quoted(self.selection.names[place])
        problem = problem.replace("{cell}", quoted(self.spelling(row, place)), 1)
        return self.file.error(self.lines[row], f"column {name} {problem}")

    def _choices(self, encoded: list[str]) -> dict[str, str]:
        selection = self.selection
        target = quoted(selection.names[selection.target])
        choices = {
            "target": f"The target is {target}, {selection.why_target}.",
            "encoded columns": f"One-hot encoded: {'; '.join(encoded) or 'none'}.",
            "dropped rows": "No row was dropped.",
        }
        if selection.weights is not None:
            choices["weights"] = f"{quoted(selection.names[selection.weights])} holds the weights."
        if self.gaps:
            lines = line_numbers(self.lines[~self.kept].tolist(), self.file.unit)
            choices["dropped rows"] = f"Dropped {self._gaps_sentence()}: {lines}."
        if left_out := selection.left_out.items():
            reasons = (f"{quoted(selection.names[place])} ({why})" for place, why in left_out)
            choices["dropped columns"] = f"Left out: {', '.join(reasons)}."
        return choices
