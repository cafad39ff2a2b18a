"""Objects that can't change once built, so that whatever is computed from them stays true."""

import copy
from abc import ABCMeta
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from scipy import sparse


class FrozenDict(Mapping[Any, Any]):
    """A read-only mapping that, unlike MappingProxyType, can be pickled."""

    def __init__(self, items: Mapping[Any, Any]) -> None:
        self._items = {key: _frozen(value) for key, value in items.items()}

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (self._items,)

    def __repr__(self) -> str:
        return repr(self._items)


def _arrays_in(value: Any) -> list[np.ndarray]:
    parts = vars(value).values() if sparse.issparse(value) else [value]
    return [part for part in parts if isinstance(part, np.ndarray)]


def read_only(array: Any) -> Any:
    """Lock a dense or sparse array that nobody else holds."""
    for part in _arrays_in(array):
        part.flags.writeable = False
    return array


def _frozen(value: Any) -> Any:
    if type(value) is dict:
        return FrozenDict(value)
    # A writable array may be the caller's own, which is not ours to lock.
    is_writable = any(part.flags.writeable for part in _arrays_in(value))
    return read_only(copy.deepcopy(value)) if is_writable else value


class _FreezesAfterInit(ABCMeta):
    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        built = super().__call__(*arguments, **options)
        built.__setstate__(vars(built))
        return built


class Frozen(metaclass=_FreezesAfterInit):
    """Attributes may be set until the outermost __init__ returns. cached_property still works."""

    _is_frozen = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: _frozen(value) for name, value in state.items()}, _is_frozen=True)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_frozen:
            _refuse("set", name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_frozen:
            _refuse("delete", name)
        super().__delattr__(name)


def _refuse(action: str, name: str) -> NoReturn:
    raise AttributeError(
        f"can't {action} {name}: a problem is immutable, since its constants and x* are computed "
        "once. Build a new problem with the value that you want."
    )
