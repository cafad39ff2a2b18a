"""NumPy's .npz and MATLAB's .mat files: a matrix of features and a vector of labels."""

import io
import math
import re
from typing import Any

import numpy as np
from scipy.io import matlab

from coupling_lab.data.arrays import as_classes, as_features, as_targets
from coupling_lab.data.limits import MAX_FILE_BYTES, check_size
from coupling_lab.data.source import Source
from coupling_lab.data.table import Table
from coupling_lab.data.wording import listing, option


def holds_arrays(file: Source) -> bool:
    return bool(re.match(rb"(?s)MATLAB \d\.\d MAT-file|PK\x03\x04.{,200}\.npy", file.content))


def read_arrays(file: Source, target: str | int | None) -> Table:
    try:
        arrays = _load(file)
    except NotImplementedError:
        raise ValueError(f"{file.name} is in MATLAB's 7.3 format. Save it with -v7.") from None
    except Exception as error:  # A damaged file raises errors of many kinds.
        raise ValueError(f"{file.name} can't be read as plain arrays: {error}") from None
    y_name = _find(arrays, "y", dimensions=1) if target is None else str(target)
    X_name = _find(arrays, "x", dimensions=2)
    if X_name is None or y_name is None or y_name == X_name or np.ndim(arrays.get(y_name, 0)) != 1:
        found = listing(f"{name} {np.shape(array)}" for name, array in arrays.items())
        raise ValueError(
            f"{file.name} holds {found or 'nothing'}, but a matrix X and a vector y are needed. "
            f"Name them so, or name the vector with {option('target', 'NAME')}."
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
    shapes = [shape for _, shape, kind in matlab.whosmat(stream) if kind != "sparse"]
    check_size("it", values=max(map(math.prod, shapes), default=0))
    arrays = matlab.loadmat(stream, squeeze_me=True)
    return {name: array for name, array in arrays.items() if not name.startswith("__")}


def _find(arrays: dict[str, Any], usual: str, dimensions: int) -> str | None:
    """The array with the usual name in either case, or else the only one of its dimensions."""
    names = [name for name in arrays if name.lower() == usual]
    names = names or [name for name in arrays if np.ndim(arrays[name]) == dimensions]
    return names[0] if len(names) == 1 else None
