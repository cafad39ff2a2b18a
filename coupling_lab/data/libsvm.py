"""LIBSVM (svmlight) files: a label, then index:value pairs.

scikit-learn parses the numbers. It reports no line numbers, accepts `nan` and refuses unsorted
indices, so each line is checked here first and handed over in batches.
"""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from coupling_lab.data.cells import MISSING, looks_numeric, parse_numbers
from coupling_lab.data.limits import MAX_CATEGORIES, MAX_FEATURES, check_size
from coupling_lab.data.table import Table
from coupling_lab.data.text import TextFile
from coupling_lab.data.wording import option, quoted

_BATCH_CHARACTERS = 2**21
_VALUE = r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+"
_PAIR = re.compile(rf"([0-9]++):{_VALUE}")
_PAIRS = re.compile(rf"(?:0*[0-9]{{1,8}}:{_VALUE}[ \t]++)*+")
_QUERY = re.compile(r"^qid:[0-9]+\s*")
# Loose enough that a faulty LIBSVM file gets its own error rather than being read as a table.
_ROW = re.compile(r"(?:[^\s;|]++\s++)?(?:qid|-?[0-9]++):(?:\s.*|\S*+(?:\s++[^\s:]++:.*)?)")
_TIMESTAMP = re.compile(r"[0-9][-/.][0-9]{1,2}[-/.][0-9]{1,4}\s[0-9]{1,2}:|^[0-9:.]+[,;]\S*$")
_IF_A_TABLE = f"If the file is a table, give its {option('separator', 'CHARACTER')}."
_DIGITS_AS_ZERO = str.maketrans("123456789", "0" * 9)


class _Row(NamedTuple):
    line: int
    label: str
    pairs: str


def is_libsvm(file: TextFile) -> bool:
    contents = (line.partition("#")[0].strip() for line in file.lines())
    # A lone label, on a row without features, says nothing about the format.
    telling = list(islice((text for text in contents if re.search(r"[\s,;|:]", text)), 20))
    rows = [text for text in telling if _ROW.fullmatch(text) and not _TIMESTAMP.search(text[:200])]
    return bool(rows) and 2 * len(rows) >= len(telling)


def read_libsvm(file: TextFile) -> Table:
    _refuse_huge_indices(file)
    blocks, line_blocks, label_blocks = [], [], []
    for rows in _batches(file):
        blocks.append(_features(file, rows))
        line_blocks.append(np.array([row.line for row in rows]))
        label_blocks.append(_labels(file, rows))
    lines = np.concatenate(line_blocks)
    for labels, block_lines in zip(label_blocks, line_blocks, strict=True):
        if labels.dtype != label_blocks[0].dtype:
            raise file.error(block_lines[0], "the labels change between numbers and words.")

    X = sparse.vstack(blocks, format="csr")
    if not X.nnz:
        raise ValueError(f"{file.name} has labels but no features.")
    base = min(int(X.indices.min()), 1)
    features = int(X.indices.max()) + 1 - base
    check_size(file.name, features=features, values=X.nnz)
    X = sparse.csr_array((X.data, X.indices - base, X.indptr), shape=(len(lines), features))
    X.eliminate_zeros()
    choices = {
        "format": "The file was read as LIBSVM and kept sparse.",
        "index base": (
            f"Feature indices start at {base}, as index 0 {'never occurs' if base else 'occurs'}. "
            f"The largest is {features - 1 + base}."
        ),
        "target": "The target is the label that starts each line.",
    }
    names = tuple(map(str, range(base, features + base)))
    return Table(X, np.concatenate(label_blocks), names, "label", file.name, lines, choices)


def _rows(lines: Iterable[str], first: int = 1) -> Iterator[_Row]:
    for number, line in enumerate(lines, first):
        if parts := line.partition("#")[0].split(maxsplit=1):
            pairs = parts[1] if len(parts) == 2 else ""
            yield _Row(number, parts[0], _QUERY.sub("", pairs) if pairs[:1] == "q" else pairs)


def _batches(file: TextFile) -> Iterator[list[_Row]]:
    rows, size = [], 0
    for row in _rows(file.lines()):
        rows.append(row)
        size += len(row.pairs) + 32
        if size > _BATCH_CHARACTERS:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _refuse_huge_indices(file: TextFile) -> None:
    """A quick pass, so that one such index at the end of a long file doesn't cost a full parse."""
    too_long = "0" * (len(str(MAX_FEATURES)) + 1) + ":"
    lines, first = file.lines(), 1
    while block := list(islice(lines, 1000)):
        if too_long in "".join(block).translate(_DIGITS_AS_ZERO):
            for row in _rows(block, first):
                if too_long in row.pairs.translate(_DIGITS_AS_ZERO):
                    _sorted_pairs(file, row)
        first += len(block)


def _features(file: TextFile, rows: list[_Row]) -> sparse.csr_array:
    if all(_PAIRS.fullmatch(row.pairs.rstrip() + " ") or not row.pairs for row in rows):
        try:
            return _parse([row.pairs for row in rows])
        except ValueError:
            pass  # The careful path below either sorts the indices or names the faulty line.
    return _parse([_sorted_pairs(file, row) for row in rows])


def _parse(rows: list[str]) -> sparse.csr_array:
    from sklearn.datasets import load_svmlight_file

    text = "".join(f"0 {pairs.rstrip()}\n" for pairs in rows).encode()
    X, _ = load_svmlight_file(io.BytesIO(text), zero_based=True, n_features=MAX_FEATURES + 1)
    if not np.isfinite(X.data).all():
        raise ValueError("A value overflows.")
    indices, row_starts = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sparse.csr_array((X.data, indices, row_starts), shape=X.shape)


def _sorted_pairs(file: TextFile, row: _Row) -> str:
    pairs = []
    for pair in row.pairs.replace("−", "-").split():
        index, _, value = pair.partition(":")
        if not _PAIR.fullmatch(pair) or not np.isfinite(float(value)):
            raise file.error(
                row.line,
                f"{quoted(pair)} is not a LIBSVM pair index:value, with a whole index and a finite "
                f"number written with a decimal point. {_IF_A_TABLE}",
            )
        if float(index) > MAX_FEATURES:
            raise file.error(
                row.line,
                f"feature index {index[:40]} is past the limit of {MAX_FEATURES:,} features. "
                "Renumber the features consecutively.",
            )
        pairs.append((int(index), pair))
    pairs.sort()
    for (first, _), (second, _) in pairwise(pairs):
        if first == second:
            raise file.error(row.line, f"feature index {first} occurs twice.")
    return " ".join(pair for _, pair in pairs)


def _labels(file: TextFile, rows: list[_Row]) -> np.ndarray:
    texts = [row.label for row in rows]
    numbers = parse_numbers(texts)
    finite = np.isfinite(numbers)
    if finite.all():
        return numbers
    for row, is_number in zip(rows, finite, strict=True):
        if is_number:
            continue
        if ":" in row.label:
            raise file.error(
                row.line,
                f"the LIBSVM row starts with {quoted(row.label)}, not with a label. {_IF_A_TABLE}",
            )
        if finite.any() or row.label in MISSING or "," in row.label or looks_numeric(row.label):
            raise file.error(
                row.line,
                f"the label {quoted(row.label)} is not one finite number. Labels must be all "
                "numbers or all words, and a comment must start with #.",
            )
    if len(set(texts)) > MAX_CATEGORIES:
        raise ValueError(f"{file.name} has more than the limit of {MAX_CATEGORIES:,} word labels.")
    return np.array(texts, dtype=object)
