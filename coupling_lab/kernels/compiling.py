"""The decorators that compile kernels and cache them on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_CPU = repr(cpu_target.target_context.codegen().magic_tuple()).encode()
_DIGEST = hashlib.sha256(b"".join([_CPU, *map(Path.read_bytes, _SOURCES)])).hexdigest()[:12]


def compiled(function: Callable[..., Any]) -> Any:
    # numba's cache misses edits to a callee in another file, so the name carries all sources.
    # It carries the CPU too: unlike ones that fill a shared cache at once can take one file name.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # no writable cache folder
        return numba.njit(nogil=True, error_model="numpy")(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For helpers that only kernels call, and that make no arrays.

    Counting references to their array arguments would double the time of a step.
    """
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", forceinline=True, **options)(function)
