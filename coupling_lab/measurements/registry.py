"""What a sweep needs to know about each built-in measurement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from coupling_lab.arguments import lists_arguments
from coupling_lab.parallel import serial_blas
from coupling_lab.progress import tracked

Measure = TypeVar("Measure", bound=Callable[..., Any])


@dataclass(frozen=True)
class Estimator:
    """`version` must rise whenever a seed's numbers change, so that stores stop answering.

    `for_each_p` takes a list as `p`, and returns the results that separate calls with one seed
    would give, from shared samples.
    """

    version: int
    for_each_p: Callable[..., Sequence[Any]] | None = None


ESTIMATORS: dict[Callable[..., Any], Estimator] = {}


def measurement(
    *, version: int, for_each_p: Callable[..., Sequence[Any]] | None = None
) -> Callable[[Measure], Measure]:
    def register(function: Measure) -> Measure:
        wrapped = tracked(function.__name__)(serial_blas()(lists_arguments(function)))
        ESTIMATORS[wrapped] = Estimator(version, for_each_p)
        return cast(Measure, wrapped)

    return register
