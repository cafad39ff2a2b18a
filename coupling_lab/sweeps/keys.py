"""What a stored result depends on."""

import functools
import importlib
import pkgutil
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from coupling_lab import __version__, measurements
from coupling_lab.measurements.registry import ESTIMATORS
from coupling_lab.parallel import serial_blas
from coupling_lab.problems.base import Problem
from coupling_lab.storage.code import home_of, is_ours
from coupling_lab.storage.fingerprint import FingerprintError, examine, fingerprint

_PROBED_COMPONENTS = 16  # enough to meet dropout or noise, which acts on every row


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
