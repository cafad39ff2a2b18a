"""Doing tasks, in this process or on an executor's workers.

A *task* is one call of a function. The *work* is that function, with all else that the tasks share.
A task's *outcome* is its result, or the exception that it raised. A *shipment* takes the work to
each worker once, and checks that it means the same there.
"""

import copy
import functools
import importlib
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from coupling_lab import progress
from coupling_lab.parallel import raise_if_stopped, serial_blas, stop_on, thread_limit
from coupling_lab.problems.base import Problem
from coupling_lab.results import Result
from coupling_lab.storage.atomic import atomic_write
from coupling_lab.storage.code import Member, home_of, library_of
from coupling_lab.storage.fingerprint import FingerprintError, examine, fingerprint
from coupling_lab.storage.inputs import Files, watched
from coupling_lab.sweeps.keys import library_versions

Done = tuple[list[Any], Files]  # a group's outcomes, and the files that it opened
_unpacking = threading.Lock()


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
    """As in `evaluate`. If it `is_watched`, each group reports the files that it opened."""

    function: Callable[[Any], Any]
    together: Callable[[list[Any]], list[Any]] | None = None
    must_match: Any = None
    is_watched: bool = False

    def run(self, arguments: list[Any]) -> Done:
        if not self.is_watched:
            return self.outcomes(arguments), {}
        with watched() as files:
            outcomes = self.outcomes(arguments)
        return outcomes, files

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


def _imported_names(value: Any) -> list[tuple[str, str]]:
    """The (module, name) of the parts that a worker takes from its own modules, which may differ.

    The rest travels whole.
    """
    names = set()
    for part in examine(value)[1]:
        if isinstance(part, Member):
            names.add((part.module.__name__, part.name))
        elif isinstance(part, FunctionType | type) and "<" not in part.__qualname__:
            names.add((home_of(part), part.__qualname__.partition(".")[0]))
    copied = tuple(
        f"{name}." for name in ("__main__", *cloudpickle.list_registry_pickle_by_value())
    )
    return sorted(
        (module, name)
        for module, name in names
        if hasattr(sys.modules.get(module), name)
        and not (library_of(module) or f"{module}.".startswith(copied))
    )


def _meaning(names: list[tuple[str, str]]) -> str:
    values = [getattr(importlib.import_module(module), name, None) for module, name in names]
    return fingerprint((library_versions(), [fingerprint(value) for value in values]))


def _pack(work: Work) -> bytes:
    names, meaning = [], _meaning([])
    with suppress(FingerprintError):  # a store has refused already
        imported = _imported_names(work.must_match)
        names, meaning = imported, _meaning(imported)
    try:
        return cloudpickle.dumps((work, names, meaning))
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            f"executor runs in other processes, but the work can't be sent there: {error}. "
            "Use threads."
        ) from error


@functools.lru_cache(maxsize=2)
def unpack(folder: Path, packed: bytes | None) -> Work:
    work, names, meaning = pickle.loads(packed or (folder / "work").read_bytes())
    if _meaning(names) != meaning:
        raise RuntimeError(
            "a worker's copy of the problem or the function differs from this process's: a "
            "module was edited, one of its globals was changed, or a library has another "
            "version there. Restart the workers, and pass changing values as arguments."
        )
    return work


def _portable(outcome: Any) -> Any:
    """An exception that fails to unpickle would break a whole process pool."""
    if isinstance(outcome, Exception):
        try:
            pickle.loads(pickle.dumps(outcome))
        except Exception:
            return RuntimeError(f"{type(outcome).__name__}: {outcome}")
    return outcome


class _FolderRemoved(threading.Event):
    """A stop signal that reaches a pool's processes, which share nothing else with us."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def is_set(self) -> bool:
        return not self.folder.exists()


class Shipment:
    """Work that is packed only if an executor pickles it, and unpacked once in each process.

    `folder` lasts as long as the caller waits. With `by_file`, workers read the work from it.
    """

    def __init__(self, work: Work, folder: Path, *, by_file: bool) -> None:
        self.work: Work | None = work
        self.folder, self.by_file = folder, by_file
        self.content: bytes | None = None

    def packed(self) -> bytes | None:
        """What must travel with each task."""
        if self.work and not self.content:
            self.content = _pack(self.work)
            if self.by_file:
                with atomic_write(self.folder / "work") as file:
                    file.write(self.content)
        return None if self.by_file else self.content

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "content": self.packed(), "work": None}

    def run(self, arguments: list[Any]) -> Done:
        """The executor has a worker for each core that it may use, so a task gets one thread."""
        with _unpacking:
            work = self.work or unpack(self.folder, self.content)
        stop = _FolderRemoved(self.folder) if self.work or self.by_file else threading.Event()
        with thread_limit(1), stop_on(stop), progress.tracked("", shown=False):
            outcomes, files = work.run(arguments)
        return (outcomes if self.work else [_portable(outcome) for outcome in outcomes]), files
