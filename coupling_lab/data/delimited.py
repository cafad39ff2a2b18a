"""The features and target of a CSV, TSV or ARFF file, once its layout is known."""

import numpy as np
import pandas as pd

from coupling_lab.data.columns import as_column, doubt, find_notation
from coupling_lab.data.layout import Layout
from coupling_lab.data.one_hot import one_hot
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.rows import read_rows
from coupling_lab.data.selection import Selection
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import counted, line_numbers, listing, option, quoted


class DelimitedFile:
    """`columns` holds those in use by their place, and `gaps` marks their missing cells."""

    def __init__(self, file: Source, layout: Layout, options: ReadOptions) -> None:
        self.file, self.layout, self.options = file, layout, options
        self.selection = selection = Selection(file.name, layout, options)
        self.notation = find_notation(file, layout, selection, options)
        frame, self.lines = read_rows(file, layout, selection, self.notation)
        self.columns = {}
        for place, cells in frame.items():
            is_feature = place != selection.target
            if is_feature and not layout.names[place] and not any(map(str, cells.to_numpy())):
                selection.left_out[place] = "empty and unnamed"
                continue
            self.columns[place] = as_column(
                cells,
                self.notation,
                is_declared=place in selection.categorical,
                keeps_missing=is_feature and options.missing == "category",
            )
        self.gaps = {p: gaps for p in self.columns if (gaps := pd.isna(self.columns[p])).any()}
        self.kept = ~np.any([np.zeros(len(frame), dtype=bool), *self.gaps.values()], axis=0)

    def table(self) -> Table:
        names, kept = self.selection.names, self.kept
        self._refuse_doubtful_text()
        if self.gaps and not (self.options.missing == "drop" and kept.any()):
            raise self._missing_cells()
        columns, feature_names, encoded = [], [], []
        for place in self.selection.features():
            name, column = names[place], self.columns[place]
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
            y=np.asarray(self.columns[self.selection.target][kept]),
            feature_names=tuple(feature_names),
            target_name=names[self.selection.target],
            source=self.file.name,
            lines=self.lines[kept],
            choices=self._choices(encoded),
            rows_dropped=int((~kept).sum()),
        )

    def _refuse_doubtful_text(self) -> None:
        selection, last_row = self.selection, int(np.flatnonzero(self.kept).max(initial=0))
        doubts = {
            place: found
            for place, column in self.columns.items()
            if isinstance(column, pd.Categorical) and place not in selection.categorical
            if (found := doubt(column, self.notation, last_row))
        }
        if not doubts:
            return
        place, (row, reason) = next(iter(doubts.items()))
        keep = f"take the values as categories with {selection.suggest('categorical', doubts)}"
        leave = f"leave it out with {selection.suggest('drop', doubts.keys() - {selection.target})}"
        if place == selection.target:
            leave = f"choose another {option('target', 'COLUMN')}"
        raise self._error(row, place, f"{reason}. Correct the file, {keep}, or {leave}.")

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
        if selection.target not in gaps:
            remedies.append(f"leave out columns with {selection.suggest('drop', gaps)}")
            if all(isinstance(self.columns[place], pd.Categorical) for place in gaps):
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
        """`{cell}` in `problem` becomes the cell as the file spells it."""
        line = self.lines[row]
        record = next(each for each in self.layout.dialect.records(self.file) if each.line == line)
        problem = problem.replace("{cell}", quoted(record.cells[place]), 1)
        return self.file.error(line, f"column {quoted(self.selection.names[place])} {problem}")

    def _choices(self, encoded: list[str]) -> dict[str, str]:
        selection, (decimal, thousands) = self.selection, self.notation
        mark = "point" if decimal == "." else "comma"
        grouping = f", and the thousands mark is {thousands!r}" if thousands else ""
        why = "as asked"
        if self.options.target is None:
            why = f"the last column; {option('target', 'COLUMN')} picks another"
        choices = {
            **self.layout.choices,
            "decimal mark": f"The decimal mark is the {mark}{grouping}.",
            "target": f"The target is {quoted(selection.names[selection.target])}, {why}.",
            "encoded columns": f"One-hot encoded: {'; '.join(encoded) or 'none'}.",
            "dropped rows": "No row was dropped.",
        }
        if self.gaps:
            lines = line_numbers(self.lines[~self.kept].tolist())
            choices["dropped rows"] = f"Dropped {self._gaps_sentence()}: {lines}."
        if left_out := selection.left_out.items():
            reasons = (f"{quoted(selection.names[place])} ({why})" for place, why in left_out)
            choices["dropped columns"] = f"Left out: {', '.join(reasons)}."
        return choices
