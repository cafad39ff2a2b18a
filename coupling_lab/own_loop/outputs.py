"""Reading what a training function returned: numbers, arrays and tensors, in lists, dicts or trees.

A *leaf* is one array or number in an output, and its *path* says where it stands. A leaf is *tied*
if in every run it is the same array as an earlier leaf, as a shared weight is in a `state_dict()`.
It then counts once. Equal values are no tie: two biases may well move alike.
"""

import math
import sys
from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from coupling_lab.checks import ROUNDOFF, Floats
from coupling_lab.errors import DivergenceError
from coupling_lab.storage.saving import Bfloat16

NUMBERS_AT_ONCE = 2**21  # 16 MB
FLOAT32_ROUNDOFF = 2.0**-24
_HALF_ROUNDOFFS = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
_LARGEST = 1e100  # sums of squares must not overflow
Layout = dict[str, tuple[int, ...]]  # the shape at each path, such as "['weight'][0]"


def _unwrapped(value: Any) -> Any:
    """A JAX tree, such as an Equinox module, as a dict without its functions and names."""
    trees = sys.modules.get("jax.tree_util")
    if trees is None or isinstance(value, Mapping | list | tuple | None):
        return value
    if trees.all_leaves([value]):
        return value
    leaves = trees.tree_leaves_with_path(value)
    return {trees.keystr(path): x for path, x in leaves if not (callable(x) or isinstance(x, str))}


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    value = _unwrapped(value)
    if isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from _leaves(value[key], f"{path}[{key!r}]")
    elif isinstance(value, list | tuple) and not all(isinstance(part, Number) for part in value):
        for place, part in enumerate(value):
            yield from _leaves(part, f"{path}[{place}]")
    elif value is not None or not path:  # None within an output is a part that is absent
        yield path, value


def _memory(leaf: Any) -> Hashable:
    """The same for two leaves only if they are one array, while both exist."""
    if isinstance(leaf, np.ndarray):
        return leaf.ctypes.data, leaf.shape, leaf.strides, leaf.dtype
    if hasattr(leaf, "data_ptr"):
        return leaf.device, leaf.data_ptr(), leaf.shape, leaf.stride(), leaf.dtype
    is_array = hasattr(leaf, "shape") and not isinstance(leaf, np.generic)
    return id(leaf) if is_array else object()  # Python shares equal numbers as it likes


def _tied_paths(values: list[Any]) -> set[str]:
    def repeats(value: Any) -> set[str]:
        first: dict[Hashable, str] = {}
        return {path for path, x in _leaves(value) if first.setdefault(_memory(x), path) != path}

    tied = repeats(values[0]) if values else set()
    return tied and tied.intersection(*map(repeats, values[1:]))


def _precision(leaf: Any) -> str:
    """The name of the number type, in NumPy, JAX or PyTorch."""
    dtype = "bfloat16" if isinstance(leaf, Bfloat16) else getattr(leaf, "dtype", "")
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def as_array(leaf: Any, name: str) -> Floats:
    if hasattr(leaf, "detach"):  # a tensor, which may track gradients or live on a GPU
        leaf = leaf.detach().cpu()
    if _precision(leaf) == "bfloat16":  # which NumPy lacks
        leaf = leaf.float() if hasattr(leaf, "float") else leaf.astype(np.float32)
    array = np.asarray(leaf)
    if array.dtype.kind not in "biuf":
        found = "None: the function returned nothing" if leaf is None else type(leaf).__name__
        raise TypeError(
            f"{name} must hold real numbers, as arrays or tensors, or in lists or dicts of them, "
            f"not {found}"
        )
    return array


def in_numpy(output: Any) -> Any:
    """The output with NumPy arrays for its tensors, which a store or another process can take.

    Leaves that were one array still are.
    """
    arrays: dict[Hashable, tuple[Any, Floats]] = {}  # holding a leaf keeps its memory its own

    def convert(value: Any) -> Any:
        value = _unwrapped(value)
        if isinstance(value, Mapping):
            return {key: convert(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [convert(part) for part in value]
        if isinstance(value, Number) or (value is None and output is not None):
            return value
        array = as_array(value, "what train returns")
        array = array.view(Bfloat16) if _precision(value) == "bfloat16" else array
        return arrays.setdefault(_memory(value), (value, array))[1]

    return convert(output)


def _rounding(leaf: Any, array: Floats, numbers: Floats) -> float:
    """float32 is told by the values, since `.item()` and `.double()` hide it."""
    if array.dtype.kind != "f":
        return 0.0
    with np.errstate(over="ignore"):
        roundoff = FLOAT32_ROUNDOFF if (numbers.astype(np.float32) == numbers).all() else ROUNDOFF
    return _HALF_ROUNDOFFS.get(_precision(leaf), roundoff) * float(np.linalg.norm(numbers))


@dataclass(frozen=True)
class Output:
    """All of one run's numbers, and how far one rounding may have moved them."""

    numbers: Floats
    rounding: float
    layout: Layout

    @classmethod
    def read(cls, value: Any, name: str, tied: Container[str] = ()) -> "Output":
        parts, roundings, layout = [], [], {}
        for path, leaf in _leaves(value):
            if path in tied:
                continue
            array = as_array(leaf, name + path)
            numbers = array.astype(np.float64).ravel()
            if not (np.abs(numbers) < _LARGEST).all():
                raise DivergenceError(
                    f"{name}{path} holds NaN, infinite or huge values: that run diverged or "
                    "failed. Leaving it out would bias the result, so mend the loop."
                )
            parts.append(numbers)
            roundings.append(_rounding(leaf, array, numbers))
            layout[path] = array.shape
        if not sum(map(len, parts)):
            raise ValueError(f"{name} is empty: it holds no numbers")
        return cls(np.concatenate(parts), math.hypot(*roundings), layout)


class Outputs:
    """The outputs in the plan's order. Large ones are read when needed, and never all copied."""

    def __init__(self, outputs: Any, expected: int) -> None:
        if isinstance(outputs, Mapping | str | set) or not np.iterable(outputs):
            raise TypeError(
                f"outputs must be a list with one entry for each run, not {type(outputs).__name__}"
            )
        self._values = list(outputs)
        if len(self._values) != expected:
            raise ValueError(
                f"outputs must have one entry for each of the plan's {expected} runs, in the "
                f"plan's order, but has {len(self._values)}"
            )
        self._tied = _tied_paths(self._values)
        self.layout = self._read(0).layout if expected else {}
        self.d = sum(map(math.prod, self.layout.values()))
        self._kept: dict[int, Output] = {}

    def _read(self, index: int) -> Output:
        return Output.read(self._values[index], f"outputs[{index}]", self._tied)

    def __getitem__(self, index: int) -> Output:
        if index in self._kept:
            return self._kept[index]
        output = self._read(index)
        for path in self.layout | output.layout:
            first, own = self.layout.get(path), output.layout.get(path)
            if first != own:
                said = ["is missing" if x is None else f"has shape {x}" for x in (own, first)]
                raise ValueError(
                    f"outputs are ragged, and must all have one shape: outputs[{index}]{path} "
                    f"{said[0]}, but outputs[0]{path} {said[1]}"
                )
        if self.d * len(self._values) <= NUMBERS_AT_ONCE:
            self._kept[index] = output
        return output

    def share_storage(self, first: int, second: int) -> bool:
        """Whether two outputs are one object, or views of one: then a later run changed both."""

        def are_one(a: Any, b: Any) -> bool:
            if isinstance(a, Number | list):
                return a is b and isinstance(a, list)
            return a is b or np.shares_memory(as_array(a, "outputs"), as_array(b, "outputs"))

        one, other = self._values[first], self._values[second]
        leaves = zip(_leaves(one), _leaves(other), strict=True)
        is_one_dict = one is other and isinstance(one, Mapping)
        return is_one_dict or all(are_one(a, b) for (_, a), (_, b) in leaves)
