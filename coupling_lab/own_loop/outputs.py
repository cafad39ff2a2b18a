"""Reading what a training function returned: numbers, arrays, tensors, lists and dicts."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from coupling_lab.checks import ROUNDOFF, Floats
from coupling_lab.errors import DivergenceError

NUMBERS_AT_ONCE = 2**21  # 16 MB
FLOAT32_ROUNDOFF = 2.0**-24
_HALF_ROUNDOFFS = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
_LARGEST = 1e100  # sums of squares must not overflow
Layout = dict[str, tuple[int, ...]]  # the shape at each path, such as "['weight'][0]"


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from _leaves(value[key], f"{path}[{key!r}]")
    elif isinstance(value, list | tuple) and not all(isinstance(part, Number) for part in value):
        for place, part in enumerate(value):
            yield from _leaves(part, f"{path}[{place}]")
    else:
        yield path, value


def _precision(leaf: Any) -> str:
    """The name of the number type, in NumPy, JAX or PyTorch."""
    dtype = getattr(leaf, "dtype", "")
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def _as_array(leaf: Any, name: str) -> Floats:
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


def in_numpy(value: Any) -> Any:
    """The output with NumPy arrays for its tensors, which a store or another process can take."""
    if isinstance(value, Mapping):
        return {key: in_numpy(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [in_numpy(part) for part in value]
    # As float32, bfloat16 would seem more precise than it is.
    if isinstance(value, Number) or _precision(value) == "bfloat16":
        return value
    return _as_array(value, "what train returns")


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
    def read(cls, value: Any, name: str) -> "Output":
        parts, roundings, layout = [], [], {}
        for path, leaf in _leaves(value):
            array = _as_array(leaf, name + path)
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
        self.layout = Output.read(self._values[0], "outputs[0]").layout if expected else {}
        self.d = sum(map(math.prod, self.layout.values()))
        self._kept: dict[int, Output] = {}

    def __getitem__(self, index: int) -> Output:
        if index in self._kept:
            return self._kept[index]
        output = Output.read(self._values[index], f"outputs[{index}]")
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
            return a is b or np.shares_memory(_as_array(a, "outputs"), _as_array(b, "outputs"))

        one, other = self._values[first], self._values[second]
        leaves = zip(_leaves(one), _leaves(other), strict=True)
        is_one_dict = one is other and isinstance(one, Mapping)
        return is_one_dict or all(are_one(a, b) for (_, a), (_, b) in leaves)
