"""A JAX loss as a problem. JAX is imported only when one is built."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.custom import declared_constants
from coupling_lab.problems.model import ModelProblem


class _Compiled(NamedTuple):
    """Functions of (x, rows, X, y), and X and y on JAX's device."""

    one_loss: Callable[..., Any]
    gradients: Callable[..., Any]
    mean_losses: Callable[..., Any]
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
        if not leaves or not all(
            jax.numpy.issubdtype(np.asarray(p).dtype, np.floating) for p in leaves
        ):
            raise TypeError("params must be a tree whose leaves are arrays of real floats")
        self._loss = loss
        self._shapes = tuple(np.shape(leaf) for leaf in leaves)
        # The tree with its leaves numbered, in a tuple so that freezing leaves a dict as it is.
        self._tree = (jax.tree.unflatten(structure, range(len(leaves))),)
        parameters = np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in leaves])
        super().__init__(parameters, X, y, constants, minimizer)
        self._row_width = self._try_loss()
        self._check_loss()

    def content(self) -> dict[str, Any]:
        return {**super().content(), "loss": self._loss, "tree": self._tree, "shapes": self._shapes}

    def _compile(self) -> _Compiled:
        if self not in _compiled:
            _compiled[self] = _compile(self._loss, self._tree[0], self._shapes, self.X, self.y)
        return _compiled[self]

    def _call(self, function: str, x: Floats, rows: Integers) -> Floats:
        import jax

        # JAX compiles for each shape, and would clip a row that is out of range.
        if rows.size and not 0 <= rows.min() <= rows.max() < self.n:
            raise IndexError(f"rows must be from 0 to {self.n - 1}")
        with jax.enable_x64(True):  # for this thread alone
            compiled = self._compile()
            answer = getattr(compiled, function)(_padded(x), _padded(rows), *compiled.data)
        return np.asarray(answer)[: len(x)]

    def _gradients(self, x: Floats, rows: Integers) -> Floats:
        return self._call("gradients", x, rows)

    def _mean_losses(self, x: Floats, rows: Integers) -> Floats:
        return self._call("mean_losses", x, rows)

    def _losses(self, x: Floats, rows: Integers) -> Floats:
        return self._call("losses", x, _padded(rows.T).T)[:, : rows.shape[1]]

    def _try_loss(self) -> int:
        """Trace the loss. Return how many numbers its backward pass keeps for each row."""
        import jax

        def kept(count: int) -> int:
            def of_x(x: Any) -> Any:
                return compiled.one_loss(x, np.zeros(count, dtype=int), *compiled.data)

            value, backward = jax.eval_shape(lambda x: jax.vjp(of_x, x), self.parameters)
            if getattr(value, "shape", None) != ():
                raise ValueError("loss must return one number, the mean over the batch")
            if value.dtype != np.float64:
                raise TypeError(f"loss must keep to float64, but returns {value.dtype}")
            return sum(leaf.size for leaf in jax.tree.leaves(backward))

        with jax.enable_x64(True):
            compiled = self._compile()
            return max(kept(3) - kept(2), 0) + self.X[0].size + self.y[0].size


def _padded(array: np.ndarray) -> np.ndarray:
    """Repeat the last row up to 1, 2, 4, 8, 16, 24, 32, 48, … rows, so that few shapes compile."""
    power = 1 << (len(array) - 1).bit_length()
    missing = -len(array) % (power if power <= 16 else power // 4)
    return np.concatenate([array, array[-1:].repeat(missing, axis=0)]) if missing else array


def _compile(loss: Any, tree: Any, shapes: Any, X: np.ndarray, y: np.ndarray) -> _Compiled:
    import jax

    structure, ends = jax.tree.structure(tree), np.cumsum([int(np.prod(s)) for s in shapes])

    def one_loss(x: Any, rows: Any, X: Any, y: Any) -> Any:
        leaves = map(jax.numpy.reshape, jax.numpy.split(x, ends[:-1]), shapes)
        return loss(jax.tree.unflatten(structure, leaves), X[rows], y[rows])

    def each_alone(x: Any, rows: Any, X: Any, y: Any) -> Any:
        return jax.vmap(lambda row: one_loss(x, row[None], X, y))(rows)

    functions = jax.grad(one_loss), one_loss, each_alone
    gradients, means, losses = (jax.jit(jax.vmap(f, (0, 0, None, None))) for f in functions)
    return _Compiled(one_loss, gradients, means, losses, jax.device_put((X, y)))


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
    """A problem in float64, where loss(params, X_batch, y_batch) is the mean over the batch.

    x holds the parameters in the order of ravel_pytree, and runs start from `params`. The other
    options are those of `custom`.
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function of params, X and y, not {type(loss).__name__}")
    return JaxProblem(loss, params, X, y, declared_constants(L, G, mu, convex), minimizer)
