"""A PyTorch model as a problem. PyTorch is imported only when one is built."""

import copy
import threading
from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.models.base import USE_PAIRED_RUNS, ModelProblem
from coupling_lab.problems.models.custom import declared_constants

_this_thread = threading.local()
_NO_FINITE_SUM = "so the loss is no finite sum. Call model.eval() first if that is what you mean."


class TorchProblem(ModelProblem):
    name = "from_torch"
    _block_elements = 2**21  # large, since each call costs milliseconds
    _is_vectorised = False

    def __init__(
        self, model: Any, loss: Any, X: Any, y: Any, constants: dict[str, Any], minimizer: Any
    ) -> None:
        import torch

        with self._trying("to make a float64 copy of the model"):
            self._model, self._loss = _in_float64(model), loss
            if isinstance(loss, torch.nn.Module):
                self._loss = _in_float64(loss).requires_grad_(False)
            trained = {name: p for name, p in self._model.named_parameters() if p.requires_grad}
            if not trained or any(p.is_complex() for p in trained.values()):
                raise ValueError(
                    "model must have parameters that require a gradient, all of them real"
                )
            self._shapes = tuple((name, tuple(p.shape)) for name, p in trained.items())
            parameters = np.concatenate([p.detach().numpy().ravel() for p in trained.values()])
        X, y = (_from_tensor(v) if torch.is_tensor(v) else v for v in (X, y))
        super().__init__(parameters, X, y, constants, minimizer)
        # Trying the model may draw random numbers, from a generator that is the user's.
        with torch.random.fork_rng(devices=[]):
            self._try_few_rows()
            self._is_vectorised = self._vmap_agrees()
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
        with _float64_mode()():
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
            each: Any = [parameters] * len(X)
            if not shared_parameters:
                each = zip(*(p.unbind() for p in parameters), strict=True)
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

    def _losses(self, x: Floats, batches: Integers) -> Floats:
        each_batch = self._over(self._over(self._loss_of, shared_parameters=True))
        return each_batch(*self._tensors(x, batches)).detach().reshape(batches.shape[:2]).numpy()

    def _numbers_kept(self, count: int) -> int:
        import torch

        state, sizes = torch.get_rng_state(), []
        hooks: Any = (lambda tensor: sizes.append(tensor.numel()), lambda _: None)
        x, rows = self.parameters[None].copy(), np.zeros((1, count), dtype=int)
        with torch.inference_mode(False), torch.enable_grad():
            parameters, X, y = self._tensors(x, rows)
            fixed = [p[0] for p in parameters]
            constant = self._loss_of(fixed, X[0].clone(), y[0].clone())
            if any(p._version for p in fixed):  # which counts the changes made in place
                raise ValueError("the model changes its own parameters, as max_norm does")
            with torch.autograd.graph.saved_tensors_hooks(*hooks):
                value = self._loss_of([p.requires_grad_() for p in fixed], X[0], y[0])
        if not torch.equal(state, torch.get_rng_state()):
            raise ValueError(
                "the model or its loss draws random numbers, as dropout does in training mode, "
                + _NO_FINITE_SUM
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
        self._gradients(x, rows)  # the backward pass may fail too
        return sum(sizes)

    def _vmap_agrees(self) -> bool:
        """Whether vmap gives what a plain loop does, on every row and in several replicas.

        It lacks some layers, such as LSTM, and branches on values. Worse, it silently moves an
        embedding's padding row in every replica but the first.
        """
        x = self._trial_points(3)

        def agree(method: Callable[[Floats, Integers], Floats], rows: Integers) -> bool:
            rows = np.tile(rows, (len(x), 1))
            self._is_vectorised = False
            plain = method(x, rows)
            self._is_vectorised = True
            vectorised = method(x, rows)
            return bool(np.abs(vectorised - plain).max() <= 1e-11 * np.abs(plain).max())

        batches = self._trial_batches(1024)
        try:
            # The losses of the other rows are checked against their batches' losses afterwards.
            if not agree(self._single_losses, batches[0, :2]):
                return False
            return all(agree(self._gradients, rows) for rows in batches)
        except Exception:  # if the loop fails too, the next check says so
            return False


@cache
def _float64_mode() -> type:
    """A context in which what PyTorch would make in float32 is made in float64.

    torch.zeros and integers divided by 255 follow the default dtype. That is shared by all threads,
    so it is not ours to change.
    """
    import torch

    def is_float32(value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.dtype == torch.float32

    def widened(value: Any) -> Any:
        return value.double() if torch.is_tensor(value) and value.dtype != torch.bool else value

    class Float64Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            result = func(*args, **kwargs)
            # A float32 tensor from outside stays as it is: a copy would miss writes to its views.
            if not is_float32(result) or any(map(is_float32, args)):
                return result
            if result.grad_fn is not None:  # it depends on the parameters
                raise TypeError("the model casts to float32 inside: remove the cast")
            if not any(map(torch.is_tensor, args)):
                return func(*args, **{**kwargs, "dtype": torch.float64})
            return func(*map(widened, args), **kwargs).double()

    return Float64Mode


def _in_float64(module: Any) -> Any:
    import torch

    with torch.inference_mode(False):
        copied = copy.deepcopy(module).cpu().double()
        # double() misses a tensor that is a plain attribute, such as an RNN's first state.
        for layer in copied.modules():
            for name, value in vars(layer).items():
                if torch.is_tensor(value) and value.is_floating_point():
                    vars(layer)[name] = value.cpu().double()
    return copied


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
    """A problem from a float64 copy of a PyTorch model. Runs start from its own parameters.

    Frozen parameters and buffers keep their values, and a tied weight counts once. The model runs
    one replica at a time where `vmap` fails, as for an LSTM, or differs from plain autograd.

    model: a torch.nn.Module. x holds the parameters that require a gradient, in the order of
        parameters_to_vector.
    loss: loss(model(X_batch), y_batch) is the mean over the batch.
    X, y: arrays or tensors, with one sample along the first axis.
    convex, L, G, mu, minimizer: as in `custom`, but `convex` is False unless given.
    """
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not callable(loss) or isinstance(loss, type):
        raise TypeError(f"loss must be a function of outputs and targets, not {loss!r}")
    _refuse_batch_statistics(model)
    return TorchProblem(model, loss, X, y, declared_constants(L, G, mu, convex), minimizer)
