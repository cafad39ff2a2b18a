"""A digest of data and code that is the same in every process, and changes when they do.

Hashing a pickle would not do: it names a function instead of describing it, and its bytes depend on
file names, the order of sets, and which equal objects happen to be one object. What no digest can
show, such as a file that a function reads, is left to `inputs` and to the store's recheck.
"""

import copyreg
import hashlib
import sys
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from coupling_lab.problems.base import Problem
from coupling_lab.storage import code

# These cache or compile a function (functools, JAX, numba). They change with use; it does not.
_ACCELERATORS = {"_lru_cache_wrapper", "PjitFunction", "CPUDispatcher", "DUFunc"}


class FingerprintError(ValueError):
    """Something's content can't be read, so a change to it would go unnoticed."""


def _problem_parts(problem: Problem) -> Any:
    kind = type(problem)
    if code.library_of_class(kind):
        return kind, problem.content()
    # A user's subclass may have attributes that its content leaves out.
    state = {
        name: value
        for name, value in vars(problem).items()
        if name not in ("_minimizer", "_state")
        and not isinstance(getattr(kind, name, None), cached_property)
    }
    return kind, problem.content(), state


def _object_parts(value: Any) -> Any:
    """Any other object: its class and the state that would rebuild it."""
    kind = type(value)
    is_library = code.library_of_class(kind)
    if is_library:
        if kind.__name__ in _ACCELERATORS:
            return kind, value.__wrapped__
        if hasattr(kind, "__dlpack__") and not isinstance(value, np.ndarray):
            return kind, np.asarray(value.detach().cpu() if hasattr(kind, "detach") else value)
        # Such as scipy.stats.norm, whose state holds an unseeded generator.
        for name, member in list(getattr(sys.modules.get(kind.__module__), "__dict__", {}).items()):
            if member is value and name != "_":
                return kind, name
    reducer: Any = copyreg.dispatch_table.get(kind)
    recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return getattr(value, "__module__", None), recipe
    build, arguments, state, items, pairs = [*recipe, None, None, None][:5]
    # A user's __getstate__ may leave out what the object computes with.
    attributes = None if is_library else getattr(value, "__dict__", None)
    return kind, build, arguments, state, attributes, list(items or ()), list(pairs or ())


def _parts(value: Any) -> Any:
    """Simpler values that determine `value`."""
    match value:
        case Problem():
            return _problem_parts(value)
        case FunctionType():
            return code.function_parts(value)
        case CodeType():
            return code.code_parts(value)
        case type():
            return code.class_parts(value)
        case ModuleType():
            return code.module_parts(value)
        case code.Member():
            return value.read()
        case MethodType():
            return value.__func__, value.__self__
        case staticmethod() | classmethod():
            return type(value), value.__func__
        case property():
            return value.fget, value.fset
        case cached_property():
            return value.func
        case MappingProxyType():
            return dict(value)
        case np.vectorize():
            return value.pyfunc, value.otypes, value.excluded, value.signature
    if sparse.issparse(value) and code.library_of_class(type(value)):
        rows = value.tocsr(copy=True)
        rows.sum_duplicates()
        places = rows.indptr.astype(np.int64), rows.indices.astype(np.int64)
        return type(value).__name__, rows.shape, rows.data, places
    return _object_parts(value)


class _Walk:
    def __init__(self) -> None:
        # Holding each value keeps its id from being reused.
        self.seen: dict[int, tuple[bytes, Any]] = {}
        self.trail: list[str] = []
        self.depth = 0

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if value is None or kind in (bool, float, complex, str, bytes, int):
            text = hex(value) if kind is int else ascii(value)
            return hashlib.sha256(f"{kind.__name__} {text}".encode()).digest()
        if id(value) not in self.seen:
            self.seen[id(value)] = hashlib.sha256(b"cycle %d" % self.depth).digest(), value
            self.depth += 1
            label, chunks = self._chunks(value)
            self.depth -= 1
            total = hashlib.sha256(f"{label};".encode())
            for chunk in chunks:
                total.update(chunk)
            self.seen[id(value)] = total.digest(), value
        return self.seen[id(value)][0]

    def _chunks(self, value: Any) -> tuple[str, list[Any]]:
        kind = type(value)
        if kind in (list, tuple):
            return kind.__name__, [self.digest(item) for item in value]
        if kind in (set, frozenset):
            return kind.__name__, sorted(self.digest(item) for item in value)
        if kind is dict:
            chunks = []
            for key, item in list(value.items()):
                self.trail.append(str(key))
                chunks += [self.digest(key), self.digest(item)]
                self.trail.pop()
            return "dict", chunks
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            array = np.asarray(value)
            label = f"array {array.dtype} {array.shape}"
            if array.dtype.hasobject:
                return label, [self.digest(array.tolist())]
            return label, [np.ascontiguousarray(array).reshape(-1).view(np.uint8)]
        return "object", [self.digest(_parts(value))]


def examine(value: Any) -> tuple[str, list[Any]]:
    """The fingerprint, and the objects that it covers."""
    walk = _Walk()
    try:
        digest = walk.digest(value)
    except Exception as error:  # a user's object may refuse in any way
        where = " → ".join(walk.trail[:8]) or type(value).__name__
        raise FingerprintError(f"{where} can't be fingerprinted ({error})") from error
    return digest.hex(), [part for _, part in walk.seen.values()]


def fingerprint(value: Any) -> str:
    """64 hexadecimal digits. Raises FingerprintError, naming the part that can't be read."""
    return examine(value)[0]
