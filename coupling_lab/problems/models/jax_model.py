"""A JAX loss as a problem. JAX is imported only when one is built."""

import sys
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.models.base import ModelProblem
from coupling_lab.problems.models.custom import declared_constants


class _Compiled(NamedTuple):
    """Functions of (x, rows, X, y), and X and y on JAX's device."""

    one_loss: Callable[..., Any]
    gradients: Callable[..., Any]
    losses: Callable[..., Any]
    data: tuple[Any, Any]


# Kept apart from the problems, which must be picklable.
_compiled: WeakKeyDictionary["JaxProblem", _Compiled] = WeakKeyDictionary()


class JaxProblem(ModelProblem):
    name = "from_jax"
    _block_elements = 2**20

    def __init__(
        self, loss: Any, params: Any, X: Any, y: Any, constants: dict[str, Any], minimizer: Any
    ) -> None:
        import jax

        leaves, structure = jax.tree.flatten(params)
        is_trained = _which_are_trained(params)
        trained = [np.asarray(leaf) for leaf in compress(leaves, is_trained)]
        if not trained or not all(jax.numpy.issubdtype(p.dtype, np.floating) for p in trained):
            raise TypeError(
                "params must be a tree whose leaves are arrays of real floats, or an Equinox module"
            )
        self._loss = loss
        self._shapes = tuple(
            np.shape(leaf) if is_trained[place] else None for place, leaf in enumerate(leaves)
        )
        # The tree with its trained leaves numbered, in a tuple so that a dict isn't frozen.
        numbered = [place if is_trained[place] else leaf for place, leaf in enumerate(leaves)]
        self._tree = (jax.tree.unflatten(structure, numbered),)
        parameters = np.concatenate([leaf.astype(np.float64).ravel() for leaf in trained])
        super().__init__(parameters, X, y, constants, minimizer)
        self._try_few_rows()
        self._check_loss()

    def content(self) -> dict[str, Any]:
        return {**super().content(), "loss": self._loss, "tree": self._tree, "shapes": self._shapes}

    def _compile(self) -> _Compiled:
        if self not in _compiled:
            _compiled[self] = _compile(self._loss, self._tree[0], self._shapes, self.X, self.y)
        return _compiled[self]

    def _require_in_range(self, rows: Integers) -> None:
        """JAX would clip them."""
        if rows.size and not 0 <= rows.min() <= rows.max() < self.n:
            raise IndexError(f"rows must be from 0 to {self.n - 1}")

    def _call(self, function: str, x: Floats, rows: Integers) -> Floats:
        import jax

        self._require_in_range(rows)
        with jax.enable_x64(True):  # for this thread alone
            compiled = self._compile()
            answer = getattr(compiled, function)(padded(x), padded(rows), *compiled.data)
        return np.asarray(answer)[: len(x)]

    def _gradients(self, x: Floats, rows: Integers) -> Floats:
        return self._call("gradients", x, rows)

    def _losses(self, x: Floats, batches: Integers) -> Floats:
        filled = padded(batches.swapaxes(0, 1)).swapaxes(0, 1)
        return self._call("losses", x, filled)[:, : batches.shape[1]]

    def _numbers_kept(self, count: int) -> int:
        import jax

        def of_x(x: Any) -> Any:
            return compiled.one_loss(x, np.zeros(count, dtype=int), *compiled.data)

        with jax.enable_x64(True):
            compiled = self._compile()
            value, backward = jax.eval_shape(lambda x: jax.vjp(of_x, x), self.parameters)
        if getattr(value, "shape", None) != ():
            raise ValueError("loss must return one number, the mean over the batch")
        if value.dtype != np.float64:
            raise TypeError(f"loss must keep to float64, but returns {value.dtype}")
        return sum(leaf.size for leaf in jax.tree.leaves(backward))

    # For tracing whole steps.

    def for_tracing(self) -> tuple[Callable[..., Any], tuple[Any, Any]]:
        """`batch_gradient` as a JAX function of (x, rows, X, y), and X and y for it."""
        compiled = self._compile()
        return compiled.gradients, compiled.data

    def checked_rows(self, rows: Integers) -> Integers:
        """Minibatches, along the last axis, as that function needs them."""
        self._require_in_range(rows)
        return self._doubled(rows)

    def fits_one_call(self, batch_size: int) -> bool:
        return next(self._blocks(batch_size, self._row_width)).stop == batch_size

    def tiles(self, replicas: int, batch_size: int) -> Iterator[slice]:
        """Groups of replicas that fill a quarter of a call, to stay in the cache between steps."""
        return self._blocks(replicas, 4 * (batch_size * self._row_width + self.d))


def _which_are_trained(params: Any) -> list[bool]:
    """For each leaf, whether the gradient of its own library would move it.

    An Equinox module also holds functions and settings, and one of Flax NNX running statistics.
    """
    import jax

    # Whoever holds such a module has imported its library.
    equinox, nnx = sys.modules.get("equinox"), sys.modules.get("flax.nnx")

    def rule_for(node: Any) -> Callable[[Any], bool] | None:
        if equinox and isinstance(node, equinox.Module):
            return equinox.is_inexact_array
        if nnx and isinstance(node, nnx.Variable):
            return lambda leaf: isinstance(node, nnx.Param)
        return None

    flags = []
    for node in jax.tree.leaves(params, is_leaf=lambda node: rule_for(node) is not None):
        rule = rule_for(node)
        flags += [rule is None or rule(leaf) for leaf in jax.tree.leaves(node)]
    return flags


def padded(array: np.ndarray) -> np.ndarray:
    """Repeat the last row up to 1, 2, 4, 8, 16, 24, 32, 48, … rows, so that few shapes compile."""
    power = 1 << (len(array) - 1).bit_length()
    missing = -len(array) % (power if power <= 16 else power // 4)
    return np.concatenate([array, array[-1:].repeat(missing, axis=0)]) if missing else array


def _compile(loss: Any, tree: Any, shapes: Any, X: np.ndarray, y: np.ndarray) -> _Compiled:
    import jax

    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes if shape is not None])

    def one_loss(x: Any, rows: Any, X: Any, y: Any) -> Any:
        parts = iter(jax.numpy.split(x, ends[:-1]))
        filled = [
            leaf if shape is None else next(parts).reshape(shape)
            for leaf, shape in zip(leaves, shapes, strict=True)
        ]
        return loss(jax.tree.unflatten(structure, filled), X[rows], y[rows])

    functions = jax.grad(one_loss), jax.vmap(one_loss, (None, 0, None, None))
    gradients, losses = (jax.jit(jax.vmap(f, (0, 0, None, None))) for f in functions)
    return _Compiled(one_loss, gradients, losses, jax.device_put((X, y)))


def from_jax(
    loss: Callable[[Any, Any, Any], Any],
    params: Any,
    X: Any,
    y: Any,
    *,
    convex: bool | None = False,
    L: float | None = None,
    G: float | None = None,
    mu: float | None = None,
    minimizer: Any = None,
) -> JaxProblem:
    """A problem from a JAX loss, in float64. Runs start from `params`.

    JAX compiles in the globals of your loss, so build a new problem after changing one. Under `sgd`
    and `adam` it compiles the steps too. Under another optimiser, or GraB, a run takes about twice
    as long.

    loss: loss(params, X_batch, y_batch) is the mean over the batch.
    params: a tree of floats, which x holds in the order of ravel_pytree. Of an Equinox module only
        the arrays of floats are trained, and of a Flax NNX module only each Param.
    X, y: arrays, with one sample along the first axis.
    convex, L, G, mu, minimizer: as in `custom`, but `convex` is False unless given.
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function of params, X and y, not {type(loss).__name__}")
    return JaxProblem(loss, params, X, y, declared_constants(L, G, mu, convex), minimizer)
