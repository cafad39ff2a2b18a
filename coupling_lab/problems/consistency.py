"""Keeping a problem's constants and formulas true.

They are computed once, so a problem is *frozen*: it can't change once built. They hold only for the
loss and the feasible set that they were written for, so a subclass that changes either is
*reconciled*: it loses the formulas that it makes false.
"""

import copy
from abc import ABCMeta
from collections.abc import Callable, Collection, Iterator, Mapping
from inspect import getattr_static
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.tiles import mean_of_rows

_GRADIENTS = {"gradient", "batch_gradient"}
_FOLLOW_THE_SET = {"gradient_bound", "is_constrained", "_minimize"}
# A subclass with another gradient inherits these members of Problem, and no others.
_HOLD_FOR_ANY_LOSS = {
    *("name", "content", "radius", "project", "is_constrained", "start"),
    *("G", "G_source", "step_limit", "given_minimizer", "minimizer", "suboptimality"),
    *("_minimizer", "_is_frozen", "_abc_impl"),
}


class FrozenDict(Mapping[Any, Any]):
    """A read-only mapping that, unlike MappingProxyType, can be pickled."""

    def __init__(self, items: Mapping[Any, Any]) -> None:
        self._items = {key: frozen(value) for key, value in items.items()}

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


def frozen(value: Any) -> Any:
    if type(value) is dict:
        return FrozenDict(value)
    # A writable array may be the caller's own, which is not ours to lock.
    is_writable = any(part.flags.writeable for part in _arrays_in(value))
    return read_only(copy.deepcopy(value)) if is_writable else value


class FreezesAfterInit(ABCMeta):
    """Attributes may be set until the outermost __init__ returns. cached_property still works."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        built = super().__call__(*arguments, **options)
        built.__setstate__(vars(built))
        return built


def refuse_change(action: str, name: str) -> NoReturn:
    raise AttributeError(
        f"can't {action} {name}: a problem is immutable, since its constants and x* are computed "
        "once. Build a new problem with the value that you want."
    )


def reconcile(kind: type, general: type) -> None:
    """Where `kind` changes a parent's gradient or projection, put the members of `general`, which
    hold for any problem, in place of the formulas that it would inherit."""
    members = {name for name in vars(general) if not name.startswith("__")}
    follow_the_loss = members - _GRADIENTS - _HOLD_FOR_ANY_LOSS
    names = {"project", *_GRADIENTS, *_FOLLOW_THE_SET, *follow_the_loss}

    def differences(first: type, second: type) -> set[str]:
        return {n for n in names if getattr_static(first, n) is not getattr_static(second, n)}

    for parent in (base for base in kind.__bases__ if issubclass(base, general)):
        changed, formulas = differences(kind, parent), differences(parent, general)
        if changed & _GRADIENTS:
            _complete_gradients(kind, changed)
        elif "losses" in changed & formulas:
            raise TypeError(
                f"{kind.__name__} overrides losses, but keeps the gradient of {parent.__name__}'s "
                "loss. Override batch_gradient or gradient too."
            )
        if not formulas & _GRADIENTS:  # an abstract parent's formulas are meant for its children
            continue
        stale = follow_the_loss if changed & _GRADIENTS else set()
        stale = stale | _FOLLOW_THE_SET if "project" in changed else stale
        for name in sorted((stale & formulas) - changed):
            setattr(kind, name, getattr_static(general, name))


def _complete_gradients(kind: Any, written: Collection[str]) -> None:
    # Each calls this class's own function, not self's, so that an override may call super().
    if "gradient" not in written:
        kind.gradient = _from_batches(kind.batch_gradient)
    elif "batch_gradient" not in written:
        kind.batch_gradient = _from_single_rows(kind.gradient)


def _from_batches(batch_gradient: Callable[..., Floats]) -> Callable[..., Floats]:
    def gradient(self: Any, x: Floats, components: Integers) -> Floats:
        return batch_gradient(self, x, components[:, None])

    return gradient


def _from_single_rows(gradient: Callable[..., Floats]) -> Callable[..., Floats]:
    def batch_gradient(self: Any, x: Floats, rows: Integers) -> Floats:
        return mean_of_rows(lambda *tile: gradient(self, *tile), x, rows)

    return batch_gradient
