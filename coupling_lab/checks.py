"""Argument checks. Each names the argument that it refuses."""

import inspect
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import psutil
from numpy.typing import NDArray

from coupling_lab.errors import TooLargeError

# Named for the reader: NumPy's own hints lose the element type in most arithmetic.
Floats = NDArray[Any]
Integers = NDArray[Any]
T = TypeVar("T")

ROUNDOFF = 2.0**-53
_MEMORY = psutil.virtual_memory().total


def integer(name: str, value: Any, low: int, high: int | None = None) -> int:
    """Return `value` if it is an integer from `low` to `high`, both included."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = int(value)
    if high is None and number < low:
        raise ValueError(f"{name} must be at least {low}, not {number}")
    if high is not None and not low <= number <= high:
        raise ValueError(f"{name} is out of range: it must be from {low} to {high}, not {number}")
    return number


def integers(name: str, values: Any, low: int, high: int | None = None) -> NDArray[np.int64]:
    if np.ndim(values) != 1 or len(values) == 0:
        raise ValueError(f"{name} must be a non-empty list of integers, not {values!r}")
    return np.array([integer(name, value, low, high) for value in values], dtype=np.int64)


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        kind = "zero or positive" if or_zero else "positive"
        raise ValueError(f"{name} must be {kind} and finite, not {value}")
    return number


def decay_rate(name: str, value: Any) -> float:
    rate = positive(name, value, or_zero=True)
    if rate >= 1:
        raise ValueError(f"{name} must be below 1, not {value}")
    return rate


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def steps_in_an_epoch(n: int, batch_size: Any, drop_last: Any) -> int:
    size = integer("batch_size", batch_size, 1, n)
    return n // size if flag("drop_last", drop_last) else -(-n // size)


def position(name: str, value: Any, steps: int, highest: int) -> int:
    """A number of steps into an epoch, given as such or as a fraction of the epoch's `steps`."""
    if not isinstance(value, float | np.floating):
        return integer(name, value, 0, highest)
    if not 0 <= value < 1:
        raise ValueError(
            f"{name} must be an integer, or a fraction of the epoch from 0 to below 1, not {value}"
        )
    return min(math.floor(float(value) * steps + 1e-9), steps - 1)


def is_built_in(part: object) -> bool:
    return type(part).__module__.startswith("coupling_lab.")


def label(part: object) -> str:
    """What to call a user's function or object in messages and settings."""
    if type(part).__repr__ is object.__repr__ or " at 0x" in repr(part):
        return getattr(part, "__name__", type(part).__name__)
    return repr(part)


def one_of(name: str, value: Any, options: Collection[T]) -> T:
    if np.ndim(value) == 0 and not isinstance(value, bool):
        for option in options:
            if option == value:
                return option
    listed = ", ".join(repr(option) for option in options)
    raise ValueError(f"{name} must be one of {listed}, not {value!r}")


def confidence_level(value: Any) -> float:
    level = positive("confidence", value)
    if not 0.5 <= level < 1:
        raise ValueError(f"confidence must be at least 0.5 and below 1, not {value}")
    return level


def finite_array(name: str, values: Any, *, advice: str = "") -> Floats:
    """Return a private float64 copy of `values`. `advice` is for values that are not finite."""
    parts = values if isinstance(values, list | tuple) else [values]
    if any(np.ma.isMaskedArray(part) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} has masked entries. Remove them or fill them in first.")
    if np.iscomplexobj(values):
        raise TypeError(f"{name} must be real, not complex")
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error
    if not np.isfinite(array).all():
        message = f"{name} must be finite, but holds NaN or infinite values"
        raise ValueError(f"{message}. {advice}" if advice else message)
    return array


def fits_in_memory(what: str, size_in_bytes: float, advice: str) -> None:
    limit = _MEMORY / 2
    if size_in_bytes > limit:
        raise TooLargeError(
            f"{what} is too large for memory: it needs {size_in_bytes / 1e9:,.1f} GB, and the "
            f"limit is half of this machine's memory, {limit / 1e9:.1f} GB. {advice}"
        )


def argument_names(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # some compiled functions don't tell
        return []


def takes(name: str, function: Any, *arguments: str) -> None:
    """Refuse a user's function that can't be called with these arguments, and show them."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some compiled functions don't tell
        return
    try:
        signature.bind(*arguments)
    except TypeError:
        raise TypeError(
            f"{name} must take the arguments ({', '.join(arguments)}), but it takes "
            f"({', '.join(signature.parameters)})"
        ) from None
