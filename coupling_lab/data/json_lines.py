"""JSON: an object for each row, whose keys name the columns. They are lines, or one array.

`pandas.read_json` names no line in its errors, keeps the last of a repeated key, and builds a cell
for every row and key before a limit could be checked. So pandas gets the rows already parsed.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab.data.frames import frame_table
from coupling_lab.data.limits import MAX_FILE_BYTES, check_size
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import option, quoted

_FORM = (
    'Each row must be an object, such as {"age": 31, "label": "yes"}, either one to a line or all '
    'in one array. pandas writes them with to_json(path, orient="records", lines=True).'
)


def read_json_array(file: Source, options: ReadOptions) -> Table:
    text = "".join(file.lines(MAX_FILE_BYTES))  # The whole array is often one line.
    try:
        rows = json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg}: character {error.colno})"
        raise file.error(error.lineno, f"{problem}. {_FORM}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file.name}: {error}.") from None
    numbered = enumerate(rows, 1)
    return _table(replace(file, unit="row"), numbered, len(rows), options, "a JSON array")


def read_json_lines(file: Source, options: ReadOptions) -> Table:
    filled = sum(not text.isspace() for text in file.lines())
    return _table(file, _parsed_lines(file), filled, options, "JSON lines")


def _parsed_lines(file: Source) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    for line, text in enumerate(file.lines(), 1):
        if not text.strip():
            continue
        try:
            yield line, decoder.decode(text)
        except json.JSONDecodeError as error:
            problem = f"{quoted(text.strip())} is not JSON ({error.msg}: character {error.pos + 1})"
            raise file.error(line, f"{problem}. {_FORM}") from None
        except (ValueError, RecursionError) as error:
            raise file.error(line, f"{error}.") from None


def _table(
    file: Source, numbered: Iterable[tuple[int, Any]], count: int, options: ReadOptions, kind: str
) -> Table:
    rows, lines = [], []
    keys: dict[str, Any] = {}
    for line, row in numbered:
        if not isinstance(row, dict):
            raise file.error(line, f"{quoted(json.dumps(row))} is not an object. {_FORM}")
        rows.append(row)
        lines.append(line)
        keys.update(row)
        check_size(file.name, rows=count, columns=len(keys), values=count * len(keys))
    if len(rows) == 1:
        raise ValueError(f"{file.name} is a single JSON object. {_FORM}")
    # The fullest row gives the order, so that a key missing from the first doesn't become the last.
    with file.reading(kind):
        frame = pd.DataFrame(rows, columns=list(max(rows, key=len, default={}) | keys))
    last_keys = {next(reversed(row)) for row in rows if len(row) == len(keys) > 0}
    if options.target is None and len(last_keys) > 1:
        raise ValueError(
            f"{file.name} has its keys in different orders, so there is no last column to take as "
            f"the target. Name it with {option('target', 'COLUMN')}."
        )
    return frame_table(file, frame, np.array(lines), options, kind)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(row := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} is repeated")
    return row
