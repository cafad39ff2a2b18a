"""A task, and doing a group of them in this process."""

import copy
import traceback
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab.parallel import raise_if_stopped, serial_blas
from coupling_lab.problems.base import Problem
from coupling_lab.results import Result


@dataclass(frozen=True)
class Task:
    """One call of a function, with `argument`.

    key      names its result in a store, so it must cover all that the result depends on.
    family   tasks that run the same code of a user's share one, and a stored result is trusted
             only once one of its family has been recomputed and agrees. None needs no check.
    group    tasks that share one may be done in a single call.
    """

    argument: Any
    key: str = ""
    family: Hashable = "user's code"
    group: Hashable = None


def private_copy(value: Any) -> Any:
    """A copy that no other task can change. What is immutable or can't be copied is shared."""
    is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
    if is_read_only or isinstance(value, Problem | Result):
        return value
    try:
        return copy.deepcopy(value)
    except Exception:  # such as a lock or a connection; a user's object may refuse in any way
        if isinstance(value, dict):
            return {name: private_copy(part) for name, part in value.items()}
        return [private_copy(part) for part in value] if isinstance(value, list) else value


@dataclass(frozen=True)
class Work:
    """The function to call, and the rest that all tasks share. `evaluate` explains each."""

    function: Callable[[Any], Any]
    together: Callable[[list[Any]], list[Any]] | None
    must_match: Any

    def outcomes(self, arguments: list[Any]) -> list[Any]:
        """For each argument, its result or the exception that it raised."""
        raise_if_stopped()
        try:
            with serial_blas():
                if len(arguments) == 1:
                    # The function may return one dict or array every time, filled anew.
                    return [private_copy(self.function(arguments[0]))]
                if self.together:
                    return self.together(arguments)
        except Exception as error:
            raise_if_stopped()
            traceback.clear_frames(error.__traceback__)  # or each failure would keep its arrays
            if len(arguments) == 1:
                return [error]
        # One bad task must not take the others with it.
        return [self.outcomes([argument])[0] for argument in arguments]
