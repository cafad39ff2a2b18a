"""ARFF files, whose attributes declare each column's kind, so that nothing is guessed.

liac-arff reads the values. `scipy.io.arff` refuses string attributes, accented values and quotes
that first appear below the first row, and ignores a row's surplus cells.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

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
from coupling_lab.data.wording import listing, option, quoted

# liac-arff would cut 1.5 to 1 in an `integer`, refuse a `date`, a range or a tab, and take hours to
# refuse a long list with an unquoted space. So it gets each attribute in the plainest form.
_VALUE = r"""\s*+(?:'(?>(?:\\.|[^'\\])*)'|"(?>(?:\\.|[^"\\])*)"|[^\s,{}]++)\s*+"""
_ATTRIBUTE = re.compile(
    rf"""@attribute\s+(?P<name>'.+?'|".+?"|[^\s{{]++)\s*
        (?P<kind>numeric|real|integer|string|date|\{{{_VALUE}(?>(?:,{_VALUE})*)\}})""",
    re.IGNORECASE | re.VERBOSE,
)
_SPARSE_INDEX = re.compile(rf"[{{,]\s*+([0-9]++)\s{_VALUE}")
_INSTANCE_WEIGHT = re.compile(r"[,\s]\{\s*+[-+.0-9eE]++\s*+\}$")
# KEEL's files list the features after @inputs, and the target after @outputs.
_ROLE = re.compile(r"@(input|output)s?\s+(.+)", re.IGNORECASE)
_NUMERIC = ("numeric", "real", "integer")
_PLAIN_KINDS = {"integer": "numeric", "date": "string"}
_FAULTS: dict[type, str] = {
    arff.BadNumericalValue: "has a word in an attribute that is declared numeric",
    arff.BadNominalValue: "has a value that its attribute doesn't declare",
    arff.BadDataFormat: "doesn't have one value for each attribute",
    arff.BadAttributeType: "is not numeric, nominal, string or date. Quote any word with a space",
}
_OTHER_FAULT = "can't be read as ARFF. Put commas between values, and quote any with a space"


class _Fault(ValueError):
    """What is wrong with a line that liac-arff would skip or misread."""


def read_arff(file: Source, options: ReadOptions) -> Table:
    names, kinds, roles, cells, lines = _load(file)
    selection = _select(file, names, roles, options)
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


def _select(
    file: Source, names: list[str], roles: dict[str, list[str]], options: ReadOptions
) -> Selection:
    """The columns in use. Where KEEL's `roles` are given, they set the defaults."""
    outputs = roles.get("output", [])
    if options.target is None and len(outputs) > 1:
        raise ValueError(
            f"{file.name}: @outputs names {listing(map(quoted, outputs))}, but there can be only "
            f"one target. Choose it with {option('target', 'COLUMN')}."
        )
    if options.target is None and outputs:
        selection = Selection(file.name, names, replace(options, target=outputs[0]))
        selection.why_target = "as @outputs says"
    else:
        selection = Selection(file.name, names, options)
    inputs = set(roles.get("input", names))
    if len(outputs) == 1:  # If another target is chosen, it is a feature, as a last column is.
        inputs.update(outputs)
    for place in selection.features():
        if names[place] not in inputs:
            selection.left_out[place] = "not in @inputs"
    return selection


def _check_row(text: str) -> None:
    """liac-arff keeps the last of a repeated index, and knows nothing of weights."""
    if _INSTANCE_WEIGHT.search(text):
        raise _Fault(
            "ends in an instance weight, which isn't read. Make the weights an attribute, and "
            f"name it with {option('weights', 'COLUMN')}"
        )
    indices = list(map(int, _SPARSE_INDEX.findall(text))) if text.startswith("{") else []
    if len(set(indices)) < len(indices):
        ((index, _),) = Counter(indices).most_common(1)
        raise _Fault(f"repeats the index {index}")


def _label(cell: str | float | None, gap: str | None) -> str | None:
    if cell is None:
        return gap
    return cell if isinstance(cell, str) else quoted(cell)


def _load(
    file: Source,
) -> tuple[list[str], list[str], dict[str, list[str]], np.ndarray, np.ndarray]:
    """The attributes' names, kinds and roles, the cells (None if missing), and each row's line."""
    texts = [text.strip() for text in file.lines()]
    width = sum(text[:10].lower() == "@attribute" for text in texts)
    check_size(file.name, values=width * sum(text[:1] not in ("", "%", "@") for text in texts))
    names: list[str] = []
    kinds: list[str] = []
    roles: dict[str, list[str]] = {}
    line = 0

    def plain_lines() -> Iterator[str]:
        nonlocal line
        is_past_header = False
        for line, text in enumerate(texts, 1):
            if not text or text.startswith("%"):
                continue
            if is_past_header:
                _check_row(text)
                yield text
            elif text[:9].lower() == "@relation":
                yield "@relation data"
            elif text[:10].lower() == "@attribute":
                if not (attribute := _ATTRIBUTE.match(text)):
                    raise arff.BadAttributeType
                names.append(attribute["name"].strip("'\""))
                kinds.append(attribute["kind"].lower())
                yield f"@attribute line{line} {_PLAIN_KINDS.get(kinds[-1], attribute['kind'])}"
            elif role := _ROLE.match(text):
                listed = [name.strip().strip("'\"") for name in role[2].split(",")]
                if not set(listed) <= set(names):
                    raise _Fault("names an attribute that isn't declared above it")
                roles.setdefault(role[1].lower(), []).extend(listed)
            elif text[:5].lower() == "@data":
                if text[5:].strip()[:1] not in ("", "%"):  # which liac-arff would drop
                    raise _Fault("has more than @data. Start the rows on the next line")
                is_past_header = True
                yield text
            elif not text.startswith("#"):
                raise _Fault("is above @data, but is neither a declaration nor a comment (%)")

    rows, lines = [], []
    try:
        for row in arff.load(plain_lines(), return_type=arff.DENSE_GEN)["data"]:
            rows.append(row)
            lines.append(line)
    except (arff.ArffException, ValueError, csv.Error) as error:
        fault = error if isinstance(error, _Fault) else _FAULTS.get(type(error), _OTHER_FAULT)
        raise file.error(line, f"{quoted(texts[line - 1])} {fault}.") from None
    if not rows:
        raise ValueError(f"{file.name} has a header but no rows of data.")
    return names, kinds, roles, np.array(rows, dtype=object), np.array(lines)
