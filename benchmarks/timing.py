"""Timing that survives a noisy machine: rivals take turns, and each keeps its best time."""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Key = TypeVar("Key")


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def best_times(rivals: Mapping[Key, Callable[[], Any]], rounds: int = 7) -> dict[Key, float]:
    times = [{name: seconds(run) for name, run in rivals.items()} for _ in range(rounds)]
    return {name: min(each[name] for each in times) for name in rivals}
