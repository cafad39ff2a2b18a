"""Keeping a subclass consistent: a parent's formulas hold only for the parent's loss and set."""

from collections.abc import Callable, Collection
from inspect import getattr_static
from typing import Any

from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.tiles import mean_of_rows

_GRADIENTS = {"gradient", "batch_gradient"}
_FOLLOW_THE_SET = {"gradient_bound", "is_constrained", "_minimize"}


def reconcile(kind: type, general: type, follow_the_loss: set[str]) -> None:
    """Where `kind` changes a parent's gradient or projection, put the members of `general`, which
    hold for any problem, in place of the formulas that it would inherit."""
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
