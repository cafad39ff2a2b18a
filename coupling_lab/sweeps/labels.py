"""A setting's one canonical form, and the label by which it enters a cell's seed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab.storage.code import is_ours
from coupling_lab.storage.fingerprint import FingerprintError, fingerprint

_STEP_FUNCTIONS = ("step_size", "rule")  # the settings that may be functions of two counts
_COUNTS = (0, 1, 2, 3, 7, 30, 200)


def canonical(value: Any) -> Any:
    """One form for all the ways to write a setting: 1 and 1.0, a list and an array."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Real) and not isinstance(value, bool):
        whole = isinstance(value, Integral) or float(value).is_integer()
        return int(value) if whole else float(value)  # type: ignore[call-overload]
    if is_dataclass(value) and is_ours(type(value)) and not hasattr(value, "to_frame"):
        options = [getattr(value, field.name) for field in fields(value)]
        return {type(value).__name__.lower(): canonical(options)}
    if not isinstance(value, list | tuple | range | np.ndarray | pd.Series):
        return value
    with suppress(ValueError, TypeError, RuntimeError):  # ragged, or no array at all
        array = np.asarray(value)
        if array.dtype.kind in "iuf" and (np.abs(array.astype(np.float64)) < 2**53).all():
            return array.astype(np.float64) + 0.0
    return [canonical(item) for item in value]


def _rounded_outputs(function: Callable[[int, int], float]) -> list[str]:
    outputs = []
    for counts in product(_COUNTS, repeat=2):
        # The counts may lie outside the function's domain.
        with suppress(Exception), np.errstate(all="ignore"):
            outputs.append(f"{float(function(*counts)):.9e}")
    return outputs


def seed_label(name: str, value: Any) -> str:
    if name in _STEP_FUNCTIONS and callable(value):
        # Unlike its bytecode, a function's rounded outputs are the same in every Python.
        return fingerprint(_rounded_outputs(value))
    try:
        return fingerprint(canonical(value))
    except FingerprintError:
        return getattr(value, "__qualname__", type(value).__qualname__)
