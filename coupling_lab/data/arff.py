"""ARFF files, whose attributes declare each column's kind, so that nothing is guessed.

liac-arff reads the values. `scipy.io.arff` refuses string attributes, accented values and quotes
that first appear below the first row, and ignores a row's surplus cells.
"""

import csv
import re
from collections.abc import Iterator

import arff
import numpy as np
import pandas as pd

from coupling_lab.data.cells import too_many_values
from coupling_lab.data.columns import Columns, Doubt, Selection
from coupling_lab.data.limits import check_size
from coupling_lab.data.one_hot import Column
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import quoted

# liac-arff would cut 1.5 to 1 in an `integer`, refuse a `date`, a range or a tab, and take hours to
# refuse a long list with an unquoted space. So it gets each attribute in the plainest form.
_VALUE = r"""\s*+(?:'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|[^\s,{}]++)\s*+"""
_ATTRIBUTE = re.compile(
    rf"""@attribute\s+(?P<name>'.+?'|".+?"|[^\s{{]++)\s*
        (?P<kind>numeric|real|integer|string|date|\{{{_VALUE}(?:,{_VALUE})*+\}})""",
    re.IGNORECASE | re.VERBOSE,
)
_NUMERIC = ("numeric", "real", "integer")
_PLAIN_KINDS = {"integer": "numeric", "date": "string"}
_FAULTS: dict[type, str] = {
    arff.BadNumericalValue: "has a word in an attribute that is declared numeric",
    arff.BadNominalValue: "has a value that its attribute doesn't declare",
    arff.BadDataFormat: "doesn't have one value for each attribute",
    arff.BadAttributeType: "is not numeric, nominal, string or date. Quote any word with a space",
}
_OTHER_FAULT = "can't be read as ARFF. Put commas between values, and quote any with a space"


def read_arff(file: Source, options: ReadOptions) -> Table:
    names, kinds, cells, lines = _load(file)
    selection = Selection(file.name, names, options)
    is_filled = np.not_equal(cells, np.array(None))
    values: dict[int, Column] = {}
    for place in selection.used():
        column, name = cells[:, place], quoted(names[place])
        if kinds[place] in _NUMERIC and place not in selection.categorical:
            values[place] = column.astype(np.float64)
            if (faulty := ~np.isfinite(values[place]) & is_filled[:, place]).any():
                raise file.error(lines[faulty][0], f"{name} is not finite. Write ? if missing.")
            continue
        gap = "?" if options.missing == "category" and selection.is_feature(place) else None
        values[place] = labels = pd.Categorical([_label(cell, gap) for cell in column])
        if excess := too_many_values(len(labels.categories), len(labels), is_declared=True):
            advice = f"Leave it out with {selection.suggest('drop', [place])}."
            raise ValueError(f"{file.name}: text column {name} {excess}. {advice}")

    def doubt(place: int) -> Doubt | None:
        filled, row = cells[is_filled[:, place], place], int(np.argmax(is_filled[:, place]))
        if kinds[place] == "date":
            return row, "holds dates, such as {cell}"
        if kinds[place] == "string" and (excess := too_many_values(len(set(filled)), len(filled))):
            return row, f"{excess}, such as {{cell}}"
        return None

    columns = Columns(file, selection, values, lines, lambda row, place: cells[row, place] or "?")
    columns.refuse_doubtful(doubt)
    choices = {"format": "The file was read as ARFF.", "header": "Its attributes name the columns."}
    return columns.table(options, choices)


def _label(cell: str | float | None, gap: str | None) -> str | None:
    if cell is None:
        return gap
    return cell if isinstance(cell, str) else quoted(cell)


def _load(file: Source) -> tuple[list[str], list[str], np.ndarray, np.ndarray]:
    """The attributes' names and kinds, the cells (None where missing), and each row's line."""
    texts = [text.strip() for text in file.lines()]
    width = sum(text[:10].lower() == "@attribute" for text in texts)
    check_size(file.name, values=width * sum(text[:1] not in ("", "%", "@") for text in texts))
    names: list[str] = []
    kinds: list[str] = []
    line = 0

    def plain_lines() -> Iterator[str]:
        nonlocal line
        for line, text in enumerate(texts, 1):
            if text[:9].lower() == "@relation":
                yield "@relation data"
            elif text[:10].lower() == "@attribute":
                if not (attribute := _ATTRIBUTE.match(text)):
                    raise arff.BadAttributeType
                names.append(attribute["name"].strip("'\""))
                kinds.append(attribute["kind"].lower())
                yield f"@attribute line{line} {_PLAIN_KINDS.get(kinds[-1], attribute['kind'])}"
            else:
                yield text

    rows, lines = [], []
    try:
        for row in arff.load(plain_lines(), return_type=arff.DENSE_GEN)["data"]:
            rows.append(row)
            lines.append(line)
    except (arff.ArffException, ValueError, csv.Error) as error:
        fault = _FAULTS.get(type(error), _OTHER_FAULT)
        raise file.error(line, f"{quoted(texts[line - 1])} {fault}.") from None
    if not rows:
        raise ValueError(f"{file.name} has a header but no rows of data.")
    return names, kinds, np.array(rows, dtype=object), np.array(lines)
