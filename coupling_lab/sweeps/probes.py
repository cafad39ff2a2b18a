"""A user's function at fixed points. Its outputs show what its code can't: an edited file, say."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from coupling_lab.blocks import blocks
from coupling_lab.parallel import serial_blas
from coupling_lab.problems.base import Problem
from coupling_lab.problems.custom import CustomProblem
from coupling_lab.storage.code import library_of_class
from coupling_lab.storage.fingerprint import FingerprintError, fingerprint

_STEP_FUNCTIONS = ("step_size", "rule")  # the settings that may be functions of two counts
_COUNTS = (0, 1, 2, 3, 7, 30, 200)
_SCALES = (0.01, 3.0)


def _answer(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return np.array(function(*arguments), dtype=np.float64)
    except Exception as error:  # a probe may lie outside the function's domain
        return type(error).__name__


def step_outputs(name: str, setting: Any) -> list[Any] | None:
    if name not in _STEP_FUNCTIONS or not callable(setting):
        return None
    return [_answer(setting, *counts) for counts in product(_COUNTS, repeat=2)]


def _outputs(problem: Problem) -> list[str]:
    """Digests of the answers for every component, each at points of its own."""
    random, digests = np.random.default_rng(0), []
    for scale, block in product(_SCALES, blocks(problem.n, problem.d)):
        components = np.arange(block.start, block.stop)
        x = scale * random.standard_normal((len(components), problem.d))
        answers = [projected := _answer(problem.project, x)]
        x = x if isinstance(projected, str) else projected
        if isinstance(problem, CustomProblem):
            # Not problem.gradient, which drops a whole block for one NaN.
            answers += [
                _answer(problem.call, role, x, components) for role in ("gradient", "value")
            ]
        else:
            answers.append(_answer(problem.gradient, x, components))
        digests.append(fingerprint(answers))
    return digests


def problem_outputs(problem: Problem) -> list[str] | None:
    if not isinstance(problem, CustomProblem) and library_of_class(type(problem)):
        return None
    with serial_blas():
        first, second = _outputs(problem), _outputs(problem)
    if first != second:
        raise FingerprintError("the problem's functions gave two answers at the same point")
    return first
