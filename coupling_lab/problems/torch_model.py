"""A PyTorch model as a problem. PyTorch is imported only when one is built."""

import copy
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.custom import declared_constants
from coupling_lab.problems.model import USE_PAIRED_RUNS, ModelProblem

_this_thread = threading.local()
_NO_FINITE_SUM = "so the loss is no finite sum. Call model.eval() first if that is what you mean."


class TorchProblem(ModelProblem):
    name = "from_torch"
    _block_elements = 2**21  # large, since each call costs milliseconds

    def __init__(
        self, model: Any, loss: Any, X: Any, y: Any, constants: dict[str, Any], minimizer: Any
    ) -> None:
        import torch

        self._model, self._loss = _in_float64(model), loss
        if isinstance(loss, torch.nn.Module):
            self._loss = _in_float64(loss).requires_grad_(False)
        trained = {name: p for name, p in self._model.named_parameters() if p.requires_grad}
        if not trained or any(p.is_complex() for p in trained.values()):
            raise ValueError("model must have parameters that require a gradient, all of them real")
        self._shapes = tuple((name, tuple(p.shape)) for name, p in trained.items())
        parameters = np.concatenate([p.detach().numpy().ravel() for p in trained.values()])
        X, y = (_from_tensor(v) if torch.is_tensor(v) else v for v in (X, y))
        super().__init__(parameters, X, y, constants, minimizer)
        # Trying the model may draw random numbers, from a generator that is the user's.
        with torch.random.fork_rng(devices=[]):
            self._row_width = self._try_model()
        self._is_vectorised = True
        try:
            self._check_loss()
        except RuntimeError:  # vmap lacks some layers, such as LSTM, and branches on values
            self._is_vectorised = False
            self._check_loss()

    def content(self) -> dict[str, Any]:
        return {**super().content(), "model": self._model, "loss": self._loss}

    def _loss_of(self, parameters: list[Any], X: Any, y: Any) -> Any:
        import torch

        # functional_call swaps a model's parameters while it runs, so threads can't share one.
        models = vars(_this_thread).setdefault("models", WeakKeyDictionary())
        if self not in models:
            models[self] = copy.deepcopy(self._model)
        named = {name: p for (name, _), p in zip(self._shapes, parameters, strict=True)}
        return self._loss(torch.func.functional_call(models[self], named, (X,)), y)

    def _tensors(self, x: Floats, rows: Integers) -> tuple[list[Any], Any, Any]:
        """The parameters, inputs and targets, each with the replicas along its first axis."""
        import torch

        sizes = [int(np.prod(shape)) for _, shape in self._shapes]
        parts = torch.from_numpy(np.require(x, np.float64, ["C", "W"])).split(sizes, dim=1)
        shaped = [p.view(len(x), *shape) for p, (_, shape) in zip(parts, self._shapes, strict=True)]
        X, y = (torch.from_numpy(data.take(rows, axis=0)) for data in (self.X, self.y))
        return shaped, X, y

    def _over(self, function: Callable[..., Any], shared_parameters: bool = False) -> Any:
        """Map function(parameters, X, y) over the first axis."""
        import torch

        if self._is_vectorised:
            return torch.vmap(function, (None if shared_parameters else 0, 0, 0))

        def loop(parameters: list[Any], X: Any, y: Any) -> Any:
            own = zip(*(p.unbind() for p in parameters), strict=True)
            each = [parameters] * len(X) if shared_parameters else own
            return torch.stack([function(*row) for row in zip(each, X, y, strict=True)])

        return loop

    def _gradients(self, x: Floats, rows: Integers) -> Floats:
        import torch

        with torch.inference_mode(False), torch.enable_grad():
            parameters, X, y = self._tensors(x, rows)
            parameters = [p.requires_grad_() for p in parameters]
            # Replicas don't interact, so the gradient of their sum holds each one's own.
            total = self._over(self._loss_of)(parameters, X, y).sum()
            parts = torch.autograd.grad(total, parameters, materialize_grads=True)
        gradients = np.empty(x.shape)
        for place, part in zip(self._tensors(gradients, rows[:0])[0], parts, strict=True):
            place.copy_(part)
        return gradients

    def _mean_losses(self, x: Floats, rows: Integers) -> Floats:
        return self._over(self._loss_of)(*self._tensors(x, rows)).detach().numpy().reshape(len(x))

    def _losses(self, x: Floats, rows: Integers) -> Floats:
        parameters, X, y = self._tensors(x, rows)
        each_alone = self._over(self._over(self._loss_of, shared_parameters=True))
        return (
            each_alone(parameters, X[:, :, None], y[:, :, None])
            .detach()
            .reshape(rows.shape)
            .numpy()
        )

    def _try_model(self) -> int:
        """Run the model once without vmap. Return how many numbers it keeps for each row."""
        import torch

        def kept(count: int, requires_grad: bool = True) -> tuple[int, Any]:
            parameters, X, y = self._tensors(self.parameters[None], np.zeros((1, count), dtype=int))
            sizes: list[int] = []
            hooks: Any = (lambda tensor: sizes.append(tensor.numel()), lambda _: None)
            with torch.autograd.graph.saved_tensors_hooks(*hooks):
                value = self._loss_of(
                    [p[0].requires_grad_(requires_grad) for p in parameters], X[0], y[0]
                )
            return sum(sizes), value

        state = torch.get_rng_state()
        with torch.inference_mode(False), torch.enable_grad():
            (two, value), (three, _), (_, constant) = kept(2), kept(3), kept(2, False)
        if not torch.equal(state, torch.get_rng_state()):
            raise ValueError(
                "the model or its loss draws random numbers, as dropout does in training mode, "
                f"{_NO_FINITE_SUM} {USE_PAIRED_RUNS}"
            )
        if not torch.is_tensor(value) or value.numel() != 1:
            raise ValueError("loss must return a tensor of one number, the mean over the batch")
        if value.dtype != torch.float64:
            raise TypeError(
                f"loss must keep to float64, but returns {value.dtype}: remove the cast"
            )
        if constant.requires_grad or not value.requires_grad:
            raise ValueError(
                "loss must depend on the parameters, and only through the model's output. A "
                "penalty on your own model's parameters would not follow x: return it from forward."
            )
        return max(three - two, 0) + self.X[0].size + self.y[0].size


def _in_float64(module: Any) -> Any:
    import torch

    with torch.inference_mode(False):
        return copy.deepcopy(module).cpu().double()


def _from_tensor(tensor: Any) -> np.ndarray:
    return (tensor.cpu().double() if tensor.is_floating_point() else tensor).numpy(force=True)


def _refuse_batch_statistics(model: Any) -> None:
    from torch.nn.modules.batchnorm import _BatchNorm

    for name, layer in model.named_modules():
        if isinstance(layer, _BatchNorm) and (layer.training or layer.running_mean is None):
            raise ValueError(
                f"layer {name!r} is batch normalisation that uses the batch's own statistics, as "
                f"in training mode, {_NO_FINITE_SUM} {USE_PAIRED_RUNS}"
            )


def from_torch(
    model: Any,
    loss: Callable[[Any, Any], Any],
    X: Any,
    y: Any,
    *,
    convex: bool | None = False,
    L: float | None = None,
    G: float | None = None,
    mu: float | None = None,
    minimizer: Any = None,
) -> TorchProblem:
    """A problem from a float64 copy of `model`, where loss(model(X_batch), y_batch) is the mean.

    x holds the parameters that require a gradient, in the order of parameters_to_vector, and runs
    start from the model's own. The other options are those of `custom`.
    """
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not callable(loss) or isinstance(loss, type):
        raise TypeError(f"loss must be a function of outputs and targets, not {loss!r}")
    _refuse_batch_statistics(model)
    return TorchProblem(model, loss, X, y, declared_constants(L, G, mu, convex), minimizer)
