"""What the adapters for PyTorch and JAX share: the data, the blocks, and the checks of the loss."""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from coupling_lab.checks import Floats, Integers
from coupling_lab.data.arrays import aligned
from coupling_lab.errors import DivergenceError
from coupling_lab.problems.consistency import read_only
from coupling_lab.problems.custom import DeclaredProblem

USE_PAIRED_RUNS = "To measure training as it is, run your own loop on the orders of paired_runs."


class ModelProblem(DeclaredProblem):
    """f_r(x) is the loss of row r alone, where x holds a model's parameters."""

    _block_elements: int  # the numbers that one call may hold, in parameters and activations
    _row_width: int  # how many numbers the backward pass keeps for each row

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
    def _mean_losses(self, x: Floats, rows: Integers) -> Floats:
        """The user's loss of each replica's whole minibatch."""

    @abstractmethod
    def _losses(self, x: Floats, rows: Integers) -> Floats:
        """`losses` for one block."""

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        groups, parts = self._blocks(*rows.shape)
        if len(groups) == len(parts) == 1:
            return _finite(np.require(self._gradients(x, rows), requirements=["W"]), "gradient")
        gradients = np.empty(x.shape)
        for group in groups:
            if len(parts) == 1:
                gradients[group] = self._gradients(x[group], rows[group])
            else:
                batches = (rows[group, part] for part in parts)
                totals = (batch.shape[1] * self._gradients(x[group], batch) for batch in batches)
                gradients[group] = sum(totals) / rows.shape[1]
        return _finite(gradients, "gradient")

    def losses(self, x: Floats, rows: Integers) -> Floats:
        groups, parts = self._blocks(*rows.shape)
        values = np.empty(rows.shape)
        for group in groups:
            for part in parts:
                values[group, part] = self._losses(x[group], rows[group, part])
        return _finite(values, "loss")

    def start(self, x0: Any, name: str = "x0") -> Floats:
        """Check a user's point. The default is the model's own parameters."""
        return super().start(self.parameters if x0 is None else x0, name)

    def content(self) -> dict[str, Any]:
        return {**super().content(), "parameters": self.parameters, "X": self.X, "y": self.y}

    def _long_batches(self, x: Floats, rows: Integers) -> Floats:
        return self.batch_gradient(x, rows)

    def _blocks(self, replicas: int, length: int) -> tuple[list[slice], list[slice]]:
        """Slices of the replicas and of the minibatch. Powers of two keep the shapes few."""

        def cut(count: int, width: int) -> list[slice]:
            size = 1 << (max(self._block_elements // width, 1).bit_length() - 1)
            return [slice(start, min(start + size, count)) for start in range(0, count, size)]

        parts = cut(length, self._row_width)
        return cut(replicas, self.d + parts[0].stop * self._row_width), parts

    def _check_loss(self) -> None:
        """Refuse a loss that is no mean over rows, or that is computed in single precision."""
        random = np.random.default_rng(0)
        rows = random.permutation(self.n)[None, :32]
        # Off the start, where zero weights may hide a fault.
        x = self.parameters[None] + 0.01 * random.normal(size=self.d)
        singles, whole = self._losses(x, rows)[0], self._mean_losses(x, rows)[0]
        if not np.isfinite(singles).all():
            raise ValueError(
                "loss is NaN or infinite for a single row, near the model's parameters"
            )
        if not abs(whole - singles.mean()) <= 1e-9 * np.abs(singles).mean() + 1e-14:
            raise ValueError(
                f"loss must be the mean over the batch of each row's own loss, but is {whole:.9g} "
                f"for {rows.size} rows whose mean is {singles.mean():.9g}. A sum, class weights, "
                "batch normalisation, dropout, float32 inside the model, or outputs and targets "
                f"of different shapes do that. {USE_PAIRED_RUNS}"
            )
        # A nudge that float32 can't see must change the loss as the gradient says.
        gradient = self._gradients(x, rows)
        nudge = 1e-10 * np.abs(x) * np.sign(gradient)
        expected, found = np.sum(gradient * nudge), self._mean_losses(x + nudge, rows)[0] - whole
        if expected > 1e-13 * (1 + abs(whole)) and abs(found - expected) > expected / 2:
            raise ValueError(
                "loss does not change as its gradient says: the model casts to float32 inside, "
                f"or stops a gradient. The distances measured here need float64. {USE_PAIRED_RUNS}"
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
