"""NumPy's .npz and MATLAB's .mat files: a matrix of features and a vector of labels."""

import io
import math
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import matlab

from coupling_lab.data.arrays import as_classes, as_features, as_targets
from coupling_lab.data.limits import MAX_FILE_BYTES, check_size
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import listing, option

_OBJECTS = " MATLAB strings, tables and dates can't be read: save labels with cellstr."


def holds_arrays(file: Source) -> bool:
    # MATLAB's format 4 has no signature, but starts with a small binary number.
    if ".mat" in file.name.lower() and b"\0\0" in file.content[:4]:
        return True
    return bool(re.match(rb"(?s)MATLAB \d\.\d MAT-file|PK\x03\x04.{,200}\.npy", file.content))


def read_arrays(file: Source, target: str | int | None) -> Table:
    try:
        arrays = _load(file)
    except NotImplementedError:
        raise ValueError(f"{file.name} is in MATLAB's 7.3 format. Save it with -v7.") from None
    except Exception as error:  # A damaged file raises errors of many kinds.
        raise ValueError(f"{file.name} can't be read as plain arrays: {error}") from None
    readable = {name: a for name, a in arrays.items() if not isinstance(a, matlab.MatlabOpaque)}
    has_objects = len(readable) < len(arrays)
    vectors = [name for name, array in readable.items() if np.ndim(array) == 1]
    if target is not None:
        y_name: str | None = str(target)
    else:  # The target may be among the objects, so another vector is then no safe guess.
        y_name = _only(_named(readable, ["y"]) or ([] if has_objects else vectors))
    X_name = _features_for(y_name, readable) if y_name in vectors else None
    if X_name is None or y_name is None or X_name == y_name:
        found = listing(f"{name} {np.shape(array)}" for name, array in readable.items())
        raise ValueError(
            f"{file.name} holds {found or 'nothing'}, but a matrix X and a vector y are needed. "
            "Name them so, or alike (X_test, y_test), and choose among vectors with "
            f"{option('target', 'NAME')}." + (_OBJECTS if has_objects else "")
        )
    X, y = arrays[X_name], arrays[y_name]
    try:
        X = as_features(X[:, None] if np.ndim(X) == 1 else X)
        if y.dtype.kind in "USO" and not isinstance(y[0], float | int):
            codes, classes = as_classes(np.char.strip(y.astype(str)), X.shape[0])
            y = np.array(classes, dtype=object)[codes]
        else:
            y = as_targets(y, X.shape[0])
    except (ValueError, TypeError) as error:
        raise ValueError(f"{file.name}: {error}") from None
    choices = {"format": f"The features are the array {X_name!r}, and the target is {y_name!r}."}
    names = tuple(map(str, range(X.shape[1])))
    return Table(X, y, names, y_name, file.name, np.arange(1, len(y) + 1), choices)


def _load(file: Source) -> dict[str, Any]:
    stream = io.BytesIO(file.content)
    if file.content.startswith(b"PK"):
        with np.load(stream, allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"they pass the limit of {MAX_FILE_BYTES // 2**20} MiB.")
            return {name: np.squeeze(archive[name]) for name in archive}
    with suppress(TypeError):  # whosmat fails on a MATLAB string, table or date; loadmat doesn't
        shapes = [shape for _, shape, kind in matlab.whosmat(stream) if kind != "sparse"]
        check_size("it", values=max(map(math.prod, shapes), default=0))
    arrays = matlab.loadmat(stream, squeeze_me=True)
    return {
        name: array.toarray().ravel() if sparse.issparse(array) and 1 in array.shape else array
        for name, array in arrays.items()
        if not name.startswith("__")
    }


def _features_for(y_name: str, arrays: dict[str, Any]) -> str | None:
    """The array named like the target, as Xval is like yval, or else the only one that can be."""
    lower = y_name.lower()
    alike = [f"{lower[:at]}x{lower[at + 1 :]}" for at, letter in enumerate(lower) if letter == "y"]
    if partners := _named(arrays, alike):
        return _only(partners)
    matrices = [name for name, array in arrays.items() if np.ndim(array) == 2]
    if usual := _named(arrays, ["x"]):
        rivals = [name for name in matrices if arrays[name].shape[0] == len(arrays[y_name])]
        return _only({*usual, *rivals})
    return _only(matrices)


def _named(arrays: dict[str, Any], names: list[str]) -> list[str]:
    return [name for name in arrays if name.lower() in names]


def _only(names: Collection[str]) -> str | None:
    return next(iter(names)) if len(names) == 1 else None
