"""Running a PyTorch model, and the code that makes its batches, as if it had never happened.

For the time of a look, each object gets stand-ins for the attributes that could be changed in
place. Then all of its own are put back.
"""

import contextlib
import functools
import inspect
import math
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from coupling_lab import seeds

_CONTAINERS = {list, dict, set, deque, OrderedDict, defaultdict, Counter}
_PLAIN = {bool, int, float, str, tuple, type(None)}
_MOST_ENTERED = 1000  # items of a container; a larger one holds data, and is copied as it is
Buffers = list[tuple[torch.nn.Module, dict[str, Any]]]


def seed_generators(key: int, device: torch.device) -> None:
    seed = seeds.derive(key, "look") % 2**32
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def next_draws() -> tuple[float, float, float]:
    """They tell whether anything has drawn since the generators were seeded."""
    return random.random(), np.random.random(), torch.rand(()).item()  # noqa: NPY002


@contextlib.contextmanager
def _borrowed_generators(device: torch.device) -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(
            [] if device.type == "cpu" else [device], device_type=device.type
        ):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def _holders(objects: Iterable[Any], depth: int) -> dict[int, Any]:
    """By id: these objects and their helpers, such as a wrapper's collator or a model's config."""
    found = {}
    for each in objects:
        if type(each) in _PLAIN or type(each) in _CONTAINERS:
            continue
        each = each.func if isinstance(each, functools.partial) else each
        each = each.__self__ if inspect.ismethod(each) else each
        is_shared = isinstance(each, type | torch.Tensor) or inspect.ismodule(each)
        if hasattr(each, "__dict__") and not is_shared:
            found[id(each)] = each
    if depth:
        parts = (part for each in found.values() for part in vars(each).values())
        found |= _holders(parts, depth - 1)
    return found


def _shared_generator(value: Any) -> Any:
    """An object's own generator gives way to the global one, which is seeded and put back."""
    if isinstance(value, torch.Generator):
        return (
            torch.default_generator if value.device.type == "cpu" else torch.Generator(value.device)
        )
    if isinstance(value, np.random.Generator):
        return np.random.Generator(np.random.get_bit_generator())  # type: ignore[attr-defined]
    if isinstance(value, np.random.RandomState):
        return np.random
    return random if isinstance(value, random.Random) else value


def _stand_in(value: Any, copies: dict[int, Any], largest: float) -> Any:
    """Arrays up to the `largest` size are copied too. `copies` keeps tied ones tied."""
    if type(value) in _PLAIN:
        return value
    if type(value) in _CONTAINERS:
        value = value.copy()
        if 0 < len(value) <= _MOST_ENTERED and isinstance(value, dict | list):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key] = _stand_in(value[key], copies, largest)
        return value
    is_buffer = isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter)
    if (is_buffer or type(value) is np.ndarray) and math.prod(value.shape) <= largest:
        if id(value) not in copies:
            copies[id(value)] = value.clone() if is_buffer else value.copy()
        return copies[id(value)]
    return _shared_generator(value)


def _put_back(holder: Any, attributes: dict[str, Any]) -> None:
    for name in vars(holder).keys() - attributes.keys():
        del vars(holder)[name]
    vars(holder).update(attributes)


def _put_back_gradient(parameter: Any, requires_grad: bool, grad: Any) -> None:
    if parameter.requires_grad != requires_grad or parameter.grad is not grad:
        parameter.requires_grad, parameter.grad = requires_grad, grad


def buffers_of(model: torch.nn.Module) -> Buffers:
    """Copies, as they are now."""
    return [(each, _stand_in(each._buffers, {}, math.inf)) for each in model.modules()]


@contextlib.contextmanager
def with_buffers(buffers: Buffers) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, others in buffers:
            stack.callback(vars(module).update, _buffers=module._buffers)
            vars(module)["_buffers"] = module._buffers | others
        yield


def _without_other_processes(accelerator: Any) -> None:
    """TRL's compute_loss gathers its metrics, and would wait for processes with fewer rows."""
    for name in ("gather", "gather_for_metrics", "pad_across_processes", "reduce"):
        setattr(accelerator, name, lambda value, *_, **__: value)


def _evaluating(module: torch.nn.Module) -> None:
    """`train` and `eval` may do more than set the flag: some adapters merge into the weights."""
    module.training = False
    vars(module)["train"] = lambda mode=True: module
    if getattr(module, "max_norm", None) and "weight" in module._parameters:
        # An embedding shortens the rows that it looks up, in place.
        module._parameters["weight"] = torch.nn.Parameter(module.get_parameter("weight").clone())


@contextlib.contextmanager
def no_trace(
    model: torch.nn.Module,
    device: torch.device,
    key: int,
    collator: Any = None,
    dataset: Any = None,
    trainer: Any = None,
) -> Iterator[None]:
    """No dropout and no gradients. The generators are seeded by `key`, so that masks and
    augmentations repeat, and afterwards they go on as if nothing had been drawn. Give the `trainer`
    if its methods may be called."""
    of_trainer = _holders([trainer], 1)  # it may hold more models, such as a reference one
    models = [model, *(x for x in of_trainer.values() if isinstance(x, torch.nn.Module))]
    every = torch.nn.ModuleList(models)
    modules, parameters = list(every.modules())[1:], list(every.parameters())
    of_model = _holders(modules, 1)
    of_model |= {id(each): each for each in parameters}  # quantised ones hold their scales
    of_data = _holders([dataset], 2)
    versions, copies = [each._version for each in parameters], dict[int, Any]()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_borrowed_generators(device))
        stack.enter_context(torch.no_grad())
        if hasattr(torch.compiler, "set_stance"):  # new shapes would recompile the training's code
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for module in modules:
            stack.callback(setattr, module, "training", module.training)
        for each in parameters:
            stack.callback(_put_back_gradient, each, each.requires_grad, each.grad)
        for place, holder in (of_trainer | of_model | of_data | _holders([collator], 2)).items():
            stack.callback(_put_back, holder, own := dict(vars(holder)))
            is_module = isinstance(holder, torch.nn.Module)
            largest = math.inf if is_module else _MOST_ENTERED * (place in of_trainer)
            for name, value in own.items():
                is_data = place in of_data or name.endswith("dataset")  # too large to copy
                vars(holder)[name] = (
                    _shared_generator(value) if is_data else _stand_in(value, copies, largest)
                )
            if "seed" in own and hasattr(holder, "create_rng"):
                holder.seed = None  # or a masking collator would start a generator of its own
        for module in modules:
            _evaluating(module)
        if trainer is not None:
            _without_other_processes(trainer.accelerator)
        seed_generators(key, device)
        yield
    if versions != [each._version for each in parameters]:
        raise ValueError("evaluating the model changed its parameters, which a watch can't undo")
