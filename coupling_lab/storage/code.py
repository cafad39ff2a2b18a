"""What a function, class or module depends on, for its fingerprint."""

import dis
import functools
import importlib
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType, ModuleType
from typing import Any

from coupling_lab import __version__, measurements
from coupling_lab.measurements.registry import ESTIMATORS

# These go by name and version. All other code is read, installed or not: a researcher's own
# package changes without a new version number.
_LIBRARIES = {
    *("coupling_lab", "numpy", "scipy", "pandas", "sklearn", "ot", "numba", "jax", "jaxlib"),
    *("torch", "matplotlib", "seaborn", "tqdm", "dask", "distributed", "pytest", "_pytest"),
}
_READS_ANY_NAME = {"eval", "exec", "globals", "__import__"}
_IMMUTABLE_TYPE = 1 << 8  # the flag of Python's own compiled classes
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__slotnames__", "__firstlineno__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__static_attributes__"),
    *("__dataclass_fields__", "__dataclass_params__", "__abstractmethods__", "_abc_impl"),
}


def library_of(module_name: str | None) -> str | None:
    """The name and version of the module's library, or None for code that must be read."""
    package = (module_name or "").partition(".")[0]
    if package in _LIBRARIES:
        return f"{package} {getattr(sys.modules.get(package), '__version__', '')}"
    file = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
    standard_folders = (sysconfig.get_path("stdlib"), sys.base_exec_prefix)
    if package in sys.stdlib_module_names and (not file or file.startswith(standard_folders)):
        return "python"
    if file.endswith(tuple(EXTENSION_SUFFIXES)):
        raise TypeError(f"{module_name} is compiled, so its code can't be read")
    return None


@functools.cache
def _load_estimators() -> None:
    for module in pkgutil.iter_modules(measurements.__path__, f"{measurements.__name__}."):
        importlib.import_module(module.name)


def named(module_name: str, name: str = "") -> tuple[Any, ...]:
    """Stands for a library's module or function."""
    if module_name.partition(".")[0] != "coupling_lab":
        return library_of(module_name), module_name, name
    # Code that reaches this library may call any of its estimators.
    _load_estimators()
    ours = [measure for measure in ESTIMATORS if library_of(measure.__module__)]
    versions = sorted((measure.__name__, ESTIMATORS[measure].version) for measure in ours)
    return __version__, versions, module_name, name


def code_parts(code: CodeType) -> tuple[Any, ...]:
    """All but the file and the line numbers."""
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return code.co_code, code.co_consts, code.co_exceptiontable, code.co_flags, arguments, names


def outside_names(code: CodeType, namespace: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The globals that the code reads and the modules that it imports, nested code included."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        name = step.argval
        is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        if (is_global and name in _READS_ANY_NAME) or name == "import_module":
            raise TypeError(f"it calls {name}, so what it uses can't be told from its code")
        if is_global and name in namespace:
            value = namespace[name]
            # Of a user's module, only the attribute that is read matters.
            for after in steps[place + 1 :]:
                is_attribute = after.opname in ("LOAD_ATTR", "LOAD_METHOD")
                if not is_attribute or type(value) is not ModuleType or library_of(value.__name__):
                    break
                name, value = f"{name}.{after.argval}", getattr(value, after.argval, None)
            yield name, value
        elif step.opname == "IMPORT_NAME":
            level, wanted = steps[place - 2].argval, steps[place - 1].argval
            with suppress(ImportError):
                yield f"import {name}", __import__(name, namespace, None, wanted, level)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from outside_names(constant, namespace)


def function_parts(function: FunctionType) -> Any:
    module, name = function.__module__, function.__qualname__
    if library_of(module) and getattr(sys.modules.get(module), name, None) is function:
        return named(module, name)
    parts = {
        "code": (function.__name__, function.__code__),
        "defaults": (function.__defaults__, function.__kwdefaults__),
        "attributes": vars(function),
    }
    for variable, cell in zip(
        function.__code__.co_freevars, function.__closure__ or (), strict=True
    ):
        with suppress(ValueError):  # not assigned yet
            parts[f"closure {variable}"] = cell.cell_contents
    # A library's wrapper, such as jax.grad(f), has what matters in its closure.
    if library := library_of(function.__globals__.get("__name__")):
        return {**parts, "library": library}
    outside = outside_names(function.__code__, function.__globals__)
    return {**parts, **{f"global {variable}": value for variable, value in outside}}


def library_of_class(kind: type) -> str | None:
    library = library_of(kind.__module__)
    # A class from exec or make_dataclass claims a standard module, but is not found in it.
    found = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return library if library != "python" or found or kind.__flags__ & _IMMUTABLE_TYPE else None


def class_parts(kind: type) -> Any:
    if library := library_of_class(kind):
        # Our own classes have no version, so that a release keeps the stores that it can.
        return kind.__qualname__, None if library.startswith("coupling_lab") else library
    members = {name: vars(kind)[name] for name in sorted(vars(kind).keys() - _BOOKKEEPING)}
    return kind.__name__, type(kind), kind.__bases__, members


def module_parts(module: ModuleType) -> Any:
    if library_of(module.__name__):
        return named(module.__name__)
    hidden = {name for name in vars(module) if name.startswith("__")} - {"__getattr__"}
    return {name: vars(module)[name] for name in sorted(vars(module).keys() - hidden)}
