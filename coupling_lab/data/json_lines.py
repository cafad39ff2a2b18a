"""JSON lines: an object on each line, whose keys name the columns.

`pandas.read_json` names no line in its errors, keeps the last of a repeated key, and builds a cell
for every row and key before a limit could be checked. So pandas gets the lines already parsed.
"""

import json
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab.data.frames import frame_table
from coupling_lab.data.limits import check_size
from coupling_lab.data.options import ReadOptions
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import option, quoted

_FORM = (
    'JSON lines have one object on each line, such as {"age": 31, "label": "yes"}. pandas writes '
    'them with to_json(path, orient="records", lines=True).'
)


def read_json_lines(file: Source, options: ReadOptions) -> Table:
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    rows, lines = [], []
    keys: dict[str, Any] = {}
    filled = sum(not text.isspace() for text in file.lines())
    for line, text in enumerate(file.lines(), 1):
        if not text.strip():
            continue
        try:
            row = decoder.decode(text)
        except json.JSONDecodeError as error:
            problem = f"{quoted(text.strip())} is not JSON ({error.msg}: character {error.pos + 1})"
            raise file.error(line, f"{problem}. {_FORM}") from None
        except (ValueError, RecursionError) as error:
            raise file.error(line, f"{error}.") from None
        if not isinstance(row, dict):
            raise file.error(line, f"{quoted(text.strip())} is not an object. {_FORM}")
        rows.append(row)
        lines.append(line)
        keys.update(row)
        check_size(file.name, columns=len(keys), values=filled * len(keys))
    if len(rows) == 1:
        raise ValueError(f"{file.name} is a single JSON object. {_FORM}")
    # The fullest row gives the order, so that a key missing from the first doesn't become the last.
    with file.reading("JSON lines"):
        frame = pd.DataFrame(rows, columns=list(max(rows, key=len) | keys))
    last_keys = {next(reversed(row)) for row in rows if len(row) == len(keys) > 0}
    if options.target is None and len(last_keys) > 1:
        raise ValueError(
            f"{file.name} has its keys in different orders, so there is no last column to take as "
            f"the target. Name it with {option('target', 'COLUMN')}."
        )
    return frame_table(file, frame, np.array(lines), options, "JSON lines")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(row := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} is repeated")
    return row
