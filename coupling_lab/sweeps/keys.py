"""What a cell's seed and its key depend on.

A setting has one *canonical* form, however it was written, and enters the cell's seed by a *label*
that is the same in every Python. The *key* names the cell in a store. It is made of the
*identities* of the measure, the problem and the settings: digests of all their data and code.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from itertools import product
from numbers import Integral, Real
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import __version__, measurements
from coupling_lab.measurements.registry import ESTIMATORS
from coupling_lab.parallel import serial_blas
from coupling_lab.problems.base import Problem
from coupling_lab.storage.code import home_of, is_ours
from coupling_lab.storage.fingerprint import FingerprintError, examine, fingerprint

_STEP_FUNCTIONS = ("step_size", "rule")  # the settings that may be functions of two counts
_COUNTS = (0, 1, 2, 3, 7, 30, 200)
_PROBED_COMPONENTS = 16  # enough to meet dropout or noise, which acts on every row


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


@dataclass(frozen=True)
class Identity:
    """A user's code may depend on what no digest shows, such as a file that it reads."""

    digest: str
    has_users_code: bool


@functools.cache
def _load_estimators() -> None:
    for module in pkgutil.walk_packages(measurements.__path__, f"{measurements.__name__}."):
        importlib.import_module(module.name)


def library_versions() -> tuple[str, list[tuple[str, int]]]:
    _load_estimators()
    ours = [each for each in ESTIMATORS if each.__module__.startswith(measurements.__name__)]
    return __version__, sorted((each.__name__, ESTIMATORS[each].version) for each in ours)


def _refusal(cause: object) -> ValueError:
    return ValueError(
        f"store can't be used, since it could answer for another problem: {cause}. "
        "Remove that dependence, or do without store."
    )


def identify(value: Any) -> Identity:
    """Raises ValueError, naming the part of `value` that rules a store out."""
    try:
        digest, parts = examine(value)
    except FingerprintError as error:
        raise _refusal(error) from error
    if any(isinstance(part, FunctionType | ModuleType) and is_ours(part) for part in parts):
        # Code that reaches this library may call any of its estimators.
        digest = fingerprint((digest, library_versions()))
    code = (part for part in parts if callable(part) and home_of(part) != "copyreg")
    return Identity(digest, not all(map(is_ours, code)))


def identify_problem(problem: Problem) -> Identity:
    identity, answers = identify({"problem": problem}), set()
    if identity.has_users_code:
        components = np.arange(min(problem.n, _PROBED_COMPONENTS))
        x = np.random.default_rng(0).normal(scale=0.01, size=(len(components), problem.d))
        for _ in range(2):
            # The points may lie outside the gradient's domain.
            with suppress(Exception), np.errstate(all="ignore"), serial_blas():
                answers.add(problem.gradient(problem.project(x.copy()), components).tobytes())
    if len(answers) > 1:
        raise _refusal("the problem's gradient gave two answers at the same point")
    return identity
