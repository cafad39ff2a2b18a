"""What a function, class or module depends on, for its fingerprint."""

import dis
import importlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_INSTALLED = {"site-packages", "dist-packages"}
_READS_ANY_NAME = {"eval", "exec", "globals", "__import__"}
_IMMUTABLE_TYPE = 1 << 8  # the flag of Python's own compiled classes
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__slotnames__", "__firstlineno__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__static_attributes__"),
    *("__dataclass_fields__", "__dataclass_params__", "__abstractmethods__", "_abc_impl"),
}


@dataclass(frozen=True)
class Member:
    """A name in a user's module."""

    module: ModuleType
    name: str

    def read(self) -> Any:
        return vars(self.module)[self.name]


def home_of(value: Any) -> str:
    """The name of the module that a function or a class comes from, or a module's own."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return name or ""


def is_ours(value: Any) -> bool:
    return home_of(value).partition(".")[0] == "coupling_lab"


def is_installed(path: str) -> bool:
    return not _INSTALLED.isdisjoint(Path(path).parts)


def library_of(module_name: str | None) -> str | None:
    """The name and version of the module's library, or None for a user's code, which is read."""
    name = (module_name or "").partition(".")[0]
    package = sys.modules.get(name)
    if name == "coupling_lab":
        return name  # with no version, so that a release keeps the stores that it can
    if name in sys.stdlib_module_names:
        return "python"
    places = getattr(package, "__path__", None) or [getattr(package, "__file__", None) or ""]
    if any(map(is_installed, places)):
        return f"{name} {getattr(package, '__version__', '')}"
    return None


def code_parts(code: CodeType) -> tuple[Any, ...]:
    """All but the file and the line numbers."""
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return code.co_code, code.co_consts, code.co_exceptiontable, code.co_flags, arguments, names


def _outside_values(code: CodeType, namespace: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The globals that the code reads and the modules that it imports."""
    for step in dis.get_instructions(code):
        name = step.argval
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):  # a relative import
                yield f"import {name}", importlib.import_module(name)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            if name in _READS_ANY_NAME:
                raise TypeError(f"it calls {name}, so what it uses can't be told from its code")
            if name in namespace:
                yield f"global {name}", namespace[name]


def _named_parts(path: str, value: Any, names: set[str]) -> list[tuple[str, Any]]:
    """Of a user's module, only the members among `names` matter, if there are any."""
    if not isinstance(value, ModuleType) or library_of(value.__name__):
        return [(path, value)]
    parts = []
    for name in sorted(names & vars(value).keys()):
        member = vars(value)[name]
        part = member if isinstance(member, ModuleType) else Member(value, name)
        parts += _named_parts(f"{path}.{name}", part, names - {name})
    return parts or [(path, value)]


def _dependencies(code: CodeType, namespace: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, value in _outside_values(code, namespace):
        yield from _named_parts(path, value, set(code.co_names))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _dependencies(constant, namespace)


def function_parts(function: FunctionType) -> Any:
    module, name = function.__module__, function.__qualname__
    if library_of(module) and getattr(sys.modules.get(module), name, None) is function:
        return library_of(module), module, name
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
    return {**parts, **dict(_dependencies(function.__code__, function.__globals__))}


def library_of_class(kind: type) -> str | None:
    library = library_of(kind.__module__)
    # A class from exec or make_dataclass claims a standard module, but is not found in it.
    found = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return library if library != "python" or found or kind.__flags__ & _IMMUTABLE_TYPE else None


def class_parts(kind: type) -> Any:
    if library := library_of_class(kind):
        return kind.__qualname__, library
    members = {name: vars(kind)[name] for name in sorted(vars(kind).keys() - _BOOKKEEPING)}
    return kind.__name__, type(kind), kind.__bases__, members


def module_parts(module: ModuleType) -> Any:
    if library := library_of(module.__name__):
        return library, module.__name__
    return {name: Member(module, name) for name in sorted(vars(module)) if name[:2] != "__"}
