"""The declarations of an ARFF file, below which it is a table with commas.

`scipy.io.arff` isn't used: it refuses quotes that first appear below the first row, accented
values and string attributes, and ignores a row's surplus cells.
"""

import csv
import re
from collections.abc import Iterable

from coupling_lab.data.dialect import Dialect, best_dialect
from coupling_lab.data.layout import Layout, data_rows
from coupling_lab.data.source import Source

_ATTRIBUTE = re.compile(
    r"""@attribute\s+(?:'(.+?)'|"(.+?)"|([^\s{]+))\s*
        (?:\{(?P<values>.*)\}|numeric|real|integer|string|date)""",
    re.IGNORECASE | re.VERBOSE,
)


def arff_layout(file: Source) -> Layout:
    names: list[str] = []
    declared = {}
    lines = map(str.strip, file.lines())
    for number, line in enumerate(lines, 1):
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.match(line):
            if values := attribute["values"]:
                (cells,) = csv.reader(
                    [values], quotechar=_quote([values]), escapechar="\\", skipinitialspace=True
                )
                declared[len(names)] = {"?", *map(str.strip, cells)}
            names.append(attribute[1] or attribute[2] or attribute[3])
        elif line and not line.lower().startswith(("%", "@relation")):
            raise file.error(number, "this is no numeric, nominal, string or date @attribute.")
    quote = _quote(line for line in lines if not line.startswith("%"))
    dialects = [Dialect(mark, quote, escape="\\", comment_marks=("%", "@")) for mark in ",\t "]
    dialect = best_dialect(file, dialects)
    sample = dialect.sample(file)
    if sample and sample[0].text.lstrip().startswith("{"):
        raise file.error(sample[0].line, "sparse ARFF rows aren't read. Save the file as LIBSVM.")
    choices = {"format": "The file was read as ARFF.", "header": "Its attributes name the columns."}
    return Layout(dialect, names, data_rows(file, sample, len(names)), choices, declared)


def _quote(lines: Iterable[str]) -> str:
    return '"' if any('"' in line and re.search(r'(?:^|,)\s*"', line) for line in lines) else "'"
