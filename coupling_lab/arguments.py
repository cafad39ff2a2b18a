"""The arguments that many public functions share, described once for all of their docstrings."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_MARKER = "    <shared arguments>"
_SHARED = {
    "problem": "from logistic, custom, from_torch or the like",
    "step_size": "a number, decreasing(), a table by epoch or step, or f(epoch, position)",
    "position": "the steps already taken in the epoch, or a fraction of it below 1",
    "component": "the row that comes next",
    "epoch": "counted from 0",
    "epochs": "how many to run",
    "p": "1 for the distance W₁, or 2 for W₂",
    "replicas": "how many independent runs",
    "x0": "the start, or a function of a generator that draws one; by default zero",
    "optimizer": "sgd(), adam(), or an object with init and step",
    "ordering": 'a name such as "reshuffle", block_shuffle(), from_sampler(), or your own',
    "batch_size": "the rows in a step; a short last batch steps along its own mean",
    "drop_last": "skip a short last batch instead, as PyTorch's DataLoader does",
    "confidence": "the chance with which an interval holds the truth",
    "G": 'your own bound on the gradients\' norms, or "observed", in place of the proved one',
    "rng": "a seed, a NumPy generator, or None for a fresh seed",
}


def lists_arguments(function: Function) -> Function:
    """List the docstring's own arguments and the shared ones, in the signature's order."""
    before, heading, rest = inspect.cleandoc(function.__doc__ or "").partition("Args:\n")
    own, marker, after = rest.partition(_MARKER)
    if marker:
        entries = re.findall(r"^(    (\w+).*(?:\n {8}.*)*)", own, re.MULTILINE)
        shared = {name: f"    {name}: {words}" for name, words in _SHARED.items()}
        described = {name: entry for entry, name in entries}
        names = dict.fromkeys([*inspect.signature(function).parameters, *described])
        listed = filter(None, map((shared | described).get, names))
        function.__doc__ = before + heading + "\n".join(listed) + after
    return function
