"""LIBSVM (svmlight) files: a label, then index:value pairs.

scikit-learn's reader isn't used: it gives no line numbers, accepts `nan`, and refuses unsorted
indices and words as labels.
"""

import re
import sys
from array import array
from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import sparse

from coupling_lab.data.cells import MISSING, looks_numeric, parse_numbers, too_many_values
from coupling_lab.data.limits import MAX_FEATURES, check_size
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import named, option, quoted

IF_A_TABLE = f" If the file is a table, give its {option('separator', 'CHARACTER')}."
_NOT_A_PAIR = (
    "is not a LIBSVM pair index:value, with a whole index and a finite number written with a "
    f"decimal point.{IF_A_TABLE}"
)
_PAST_LIMIT = f"is past the limit of {MAX_FEATURES:,} features. Renumber them consecutively."
# No group is possessive: before Python 3.11.5, such a group keeps the part that failed to match.
_PAIRS = re.compile(r"(?:\d++:[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?\s++)*", re.ASCII)
_QUERY = re.compile(r"^qid:[0-9]+\s*")
_EIGHT_DIGITS = re.compile(r":(?<=[0-9]{8}:)")  # Starting at the colon makes the search quick.
_HUGE_PAIR = re.compile(r"(?<!\S)0*+[0-9]{8,}:\S*")
# Loose enough that a faulty LIBSVM file gets its own error rather than being read as a table.
_ROW = re.compile(
    r"(?:(?>(?:\w++,\s++)*)[^\s;|]++\s++)?(?:qid|-?[0-9]++):(?:\s[-.0-9].*|\S*+(?:\s++[^\s:]++:.*)?)"
)
_TIMESTAMP = re.compile(r"[0-9][-/.][0-9]{1,2}[-/.][0-9]{1,4}\s[0-9]{1,2}:|^[0-9:.]+[,;]\S*$")


def is_libsvm(file: Source) -> bool:
    contents = (line.partition("#")[0].strip() for line in file.lines())
    # A lone label, on a row without features, says nothing about the format.
    telling = list(islice((text for text in contents if re.search(r"[\s,;|:]", text)), 20))
    rows = [text for text in telling if _ROW.fullmatch(text) and not _TIMESTAMP.search(text[:200])]
    return bool(rows) and 2 * len(rows) >= len(telling)


def read_libsvm(file: Source, n_features: int | None, zero_based: bool | None) -> Table:
    def refuse(faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            row = int(np.searchsorted(starts, faulty.argmax(), side="right")) - 1
            line, _, pairs = next(islice(_rows(file), row, None))
            pair = pairs.split()[faulty.argmax() - starts[row]]
            raise file.error(line, f"{quoted(pair)} {problem}")

    # A quick pass, so that a huge index at the end of a long file doesn't cost a full parse.
    for line, text in enumerate(file.lines(), 1):
        if _EIGHT_DIGITS.search(text) and (huge := _HUGE_PAIR.search(text.partition("#")[0])):
            raise file.error(line, f"{quoted(huge[0])} {_PAST_LIMIT}")
    lines, labels, starts, numbers = _parse(file)
    if not numbers.size:
        raise ValueError(f"{file.name} has labels but no features.")
    indices, values = numbers[::2], numbers[1::2]
    refuse(np.isinf(values), _NOT_A_PAIR)
    refuse(indices > MAX_FEATURES, _PAST_LIMIT)
    base = int(indices.all() if zero_based is None else not zero_based)
    width = int(n_features or indices.max() + 1 - base)
    check_size(file.name, features=width, values=len(values))
    span = f"start at {base} and end at {base + width - 1}"
    refuse(
        (indices < base) | (indices >= base + width),
        f"doesn't fit indices that {span}. Change {named('n_features')} or {named('zero_based')}.",
    )
    indices -= base
    X = sparse.csr_array((values.copy(), indices.astype(np.int32), starts), (len(lines), width))
    X.sort_indices()
    if (repeats := np.setdiff1d(np.flatnonzero(X.indices[1:] == X.indices[:-1]) + 1, starts)).size:
        line = lines[np.searchsorted(starts, repeats[0]) - 1]
        raise file.error(line, f"feature index {X.indices[repeats[0]] + base} occurs twice.")
    X.eliminate_zeros()
    why = f"Index 0 {'never occurs' if base else 'occurs'}" if zero_based is None else "As asked"
    choices = {
        "format": "The file was read as LIBSVM and kept sparse.",
        "index base": f"{why}: feature indices {span}.",
        "target": "The target is the label that starts each line.",
    }
    names = tuple(map(str, range(base, base + width)))
    return Table(X, _labels(file, labels, lines), names, "label", file.name, lines, choices)


def _rows(file: Source) -> Iterator[tuple[int, str, str]]:
    """Each row's line, label and pairs. A space follows every pair."""
    for line, text in enumerate(file.lines(), 1):
        if not (parts := text.partition("#")[0].split(maxsplit=1)):
            continue
        label, pairs = parts[0], parts[1] + " " if len(parts) == 2 else ""
        if "," in label:
            raise file.error(
                line,
                f"the label {quoted(label)} has a comma. A multi-label file can't be read, so keep "
                f"one label in each row; write a fraction with a decimal point.{IF_A_TABLE}",
            )
        pairs = pairs.replace("−", "-").replace("\xa0", " ")
        yield line, label, _QUERY.sub("", pairs) if pairs[:1] == "q" else pairs


def _parse(file: Source) -> tuple[np.ndarray, list[str], np.ndarray, np.ndarray]:
    """Each row's line, label and first pair, and the indices and values in turn."""
    lines, labels, starts, numbers = array("q"), [], array("i", [0]), array("d")
    for line, label, pairs in _rows(file):
        if not _PAIRS.fullmatch(pairs):
            faulty = _PAIRS.sub("", pairs, count=1).partition(" ")[0].strip()
            raise file.error(line, f"{quoted(faulty)} {_NOT_A_PAIR}")
        numbers.frombytes(np.fromstring(pairs.replace(":", " "), sep=" ").tobytes())
        lines.append(line)
        labels.append(sys.intern(label))
        starts.append(len(numbers) // 2)
    return np.asarray(lines), labels, np.asarray(starts), np.asarray(numbers)


def _labels(file: Source, labels: list[str], lines: np.ndarray) -> np.ndarray:
    numbers = parse_numbers(labels)
    finite = np.isfinite(numbers)
    if finite.all():
        return numbers
    has_numbers = finite.any()
    for row in np.flatnonzero(~finite):
        label = labels[row]
        if ":" in label:
            problem = f"the row starts with {quoted(label)}, not with a label.{IF_A_TABLE}"
            raise file.error(lines[row], problem)
        if has_numbers or label in MISSING or looks_numeric(label):
            raise file.error(
                lines[row],
                f"the label {quoted(label)} is not one finite number. Labels must be all numbers "
                "or all words, and a comment must start with #.",
            )
    if excess := too_many_values(len(set(labels)), len(labels)):
        raise ValueError(f"{file.name}: the label {excess}.")
    return np.array(labels, dtype=object)
