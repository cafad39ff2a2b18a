"""What the adapters for PyTorch and JAX share: the data, the blocks, and the trial.

The *trial* runs a model when its problem is built. It refuses one that fails, or whose loss is no
mean of each row's own loss in float64, and says what it tried.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from coupling_lab.checks import Floats, Integers
from coupling_lab.data.arrays import aligned
from coupling_lab.errors import DivergenceError
from coupling_lab.problems.consistency import read_only
from coupling_lab.problems.models.custom import DeclaredProblem
from coupling_lab.problems.tiles import each_in_tiles, mean_in_tiles

USE_PAIRED_RUNS = "To measure training as it is, run your own loop on the orders of paired_runs."


class ModelProblem(DeclaredProblem):
    """f_r(x) is the loss of row r alone, where x holds a model's parameters."""

    _block_elements: int  # the numbers that one call may hold, in parameters and activations
    _row_width: int  # how many numbers the backward pass keeps for each row
    _needs_two_rows = False

    def __init__(
        self, parameters: Floats, X: Any, y: Any, constants: dict[str, Any], minimizer: Any
    ) -> None:
        self.X, self.y = _samples("X", X), _samples("y", aligned(X, y))
        if len(self.X) != len(self.y):
            raise ValueError(f"X has {len(self.X)} rows, but y has {len(self.y)}")
        if not np.isfinite(parameters).all():
            raise ValueError("the model's parameters must be finite, but hold NaN or infinity")
        self.parameters = parameters
        super().__init__(len(self.X), len(parameters), constants, minimizer)

    @abstractmethod
    def _gradients(self, x: Floats, rows: Integers) -> Floats:
        """`batch_gradient` for one block."""

    @abstractmethod
    def _losses(self, x: Floats, batches: Integers) -> Floats:
        """Entry (k, j) is the user's loss of the minibatch batches[k, j] at x[k]."""

    @abstractmethod
    def _numbers_kept(self, count: int) -> int:
        """Try the model on `count` rows. Return how many numbers its backward pass keeps."""

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        def mean(x: Floats, rows: Integers) -> Floats:
            return self._gradients(x, self._doubled(rows))

        gradients = mean_in_tiles(mean, x, rows, self._row_width, self._blocks)
        return _finite(np.require(gradients, requirements=["W"]), "gradient")

    def losses(self, x: Floats, rows: Integers) -> Floats:
        values = each_in_tiles(self._single_losses, x, rows, self._row_width, self._blocks)
        return _finite(values, "loss")

    def start(self, x0: Any, name: str = "x0") -> Floats:
        """Check a user's point. The default is the model's own parameters."""
        return super().start(self.parameters if x0 is None else x0, name)

    def content(self) -> dict[str, Any]:
        return {**super().content(), "parameters": self.parameters, "X": self.X, "y": self.y}

    def _long_batches(self, x: Floats, rows: Integers) -> Floats:
        return self.batch_gradient(x, rows)

    def _single_losses(self, x: Floats, rows: Integers) -> Floats:
        return self._losses(x, self._doubled(rows[..., None]))

    def _doubled(self, rows: Integers) -> Integers:
        """A lone row twice, if the model needs that. The mean is the same."""
        return rows.repeat(2, axis=-1) if self._needs_two_rows and rows.shape[-1] == 1 else rows

    def _blocks(self, count: int, width: int) -> Iterator[slice]:
        """Slices of `count` rows of `width` numbers. Powers of two keep the shapes few."""
        size = 1 << (max(self._block_elements // max(width, 1), 1).bit_length() - 1)
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    # The trial.

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a user's model may fail in any way
            raise ValueError(
                f"{self.name} tried {what}, and got {type(error).__name__}: "
                f"{str(error).rstrip('.')}. {USE_PAIRED_RUNS}"
            ) from error

    def _try_few_rows(self) -> None:
        with self._trying("the loss and its gradient on a few rows, with float64 parameters"):
            kept = self._numbers_kept(3) - self._numbers_kept(2)
        self._row_width = max(kept, 0) + self.X[0].size + self.y[0].size
        try:
            self._numbers_kept(1)
        except Exception:  # .squeeze() drops the axis of a batch of one
            self._needs_two_rows = True

    def _trial_points(self, replicas: int) -> Floats:
        """Points off the start, where zero weights may hide a fault."""
        return self.parameters + 0.01 * np.random.default_rng(0).normal(size=(replicas, self.d))

    def _trial_batches(self, longest: int) -> Integers:
        """Every row, in random minibatches of one even length. Rows repeat to fill the last."""
        length = min(longest, self.n + 1, self._block_elements // self._row_width)
        length = max(4, length - length % 2)
        order = np.random.default_rng(0).permutation(self.n)
        return np.resize(order, (math.ceil(self.n / length), length))

    def _check_loss(self) -> None:
        x = self._trial_points(1)
        with self._trying("the loss of every row, alone and in a batch"):
            # A rare class may be the only one with a weight, so a sample of rows would not do.
            for rows in self._trial_batches(1024):
                self._check_mean(x, rows[None])
        with self._trying("the gradient of a batch"):
            self._check_gradient(x, self._trial_batches(32)[:1])

    def _check_mean(self, x: Floats, rows: Integers) -> None:
        singles, whole = self._single_losses(x, rows)[0], self._losses(x, rows[None]).item()
        if not np.isfinite(singles).all():
            row = rows[0, np.argmin(np.isfinite(singles))]
            raise ValueError(f"loss is NaN or infinite for row {row}, near the model's parameters")
        if not abs(whole - singles.mean()) <= 1e-9 * np.abs(singles).mean() + 1e-14:
            raise ValueError(
                f"loss must be the mean over the batch of each row's own loss, but is {whole:.9g} "
                f"for {rows.size} rows whose mean is {singles.mean():.9g}. A sum, class weights, "
                "ignored targets, batch normalisation, dropout, float32 inside the model, or "
                "outputs and targets of different shapes do that"
            )

    def _check_gradient(self, x: Floats, rows: Integers) -> None:
        gradient = self._gradients(x, rows)
        # A nudge that float32 can't see must change the loss as the gradient says.
        nudge = 1e-10 * np.abs(x) * np.sign(gradient)
        before, after = (self._losses(point, rows[None]).item() for point in (x, x + nudge))
        expected = np.sum(gradient * nudge)
        if expected > 1e-13 * (1 + abs(before)) and abs(after - before - expected) > expected / 2:
            raise ValueError(
                "loss does not change as its gradient says: the model casts to float32 inside, "
                "or stops a gradient. The distances measured here need float64"
            )
        halves = self._gradients(x.repeat(2, axis=0), rows.reshape(2, -1))
        if np.abs(halves.mean(axis=0) - gradient).max() > 1e-9 * np.abs(halves).max():
            raise ValueError(
                "the gradient of a batch must be the mean of its halves' gradients, but is not. "
                "scale_grad_by_freq, clipping, or float32 inside the model do that"
            )


def _samples(name: str, values: Any) -> np.ndarray:
    """A private copy, with one sample along the first axis. Integers stay integers."""
    if sparse.issparse(values):
        raise TypeError(f"{name} must be dense for a model: pass {name}.toarray()")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked (missing) entries. Fill or drop them first.")
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must have a row for each sample, but has shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinite values")
    kind = {"f": np.float64, "b": np.bool_}.get(array.dtype.kind, np.int64)
    return read_only(np.array(array, dtype=kind, order="C"))


def _finite(values: Floats, role: str) -> Floats:
    if not np.isfinite(values).all():
        raise DivergenceError(f"the model's {role} is NaN or infinite: the run diverged")
    return values
