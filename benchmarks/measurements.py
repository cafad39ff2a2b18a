"""Whole measurements: threads, the distance against plain code, the map, and growth with size."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import ot
import pandas as pd
from peers import L2, numpy_orders, numpy_peer
from scipy.spatial.distance import cdist
from timing import best_times, seconds

import coupling_lab as cl

STEP_SIZE, POSITION, COMPONENT, REPLICAS = 1e-3, 284, 3, 4096
distance = partial(
    cl.coupling_distance, step_size=STEP_SIZE, position=POSITION, component=COMPONENT, rng=0
)


def plain_interval(example: Any, p: int) -> tuple[float, float]:
    """NumPy, and one solve on the pairs. The upper end borrows the pairs' own standard error."""
    run, q = numpy_peer(example.X, example.y, REPLICAS), POSITION / example.n
    orders = numpy_orders(example.n - 1, REPLICAS)[:, :POSITION]
    orders += orders >= COMPONENT
    without = run(orders, STEP_SIZE) / STEP_SIZE
    orders[np.arange(REPLICAS), np.random.default_rng(1).integers(POSITION, size=REPLICAS)] = (
        COMPONENT
    )
    within = run(orders, STEP_SIZE) / STEP_SIZE
    even = np.full(REPLICAS, 1 / REPLICAS)
    if p == 1:
        cost = q * ot.emd2(even, even, cdist(within, without), numItermax=10**9)
    else:
        costs = cdist(np.vstack([without, within]), without, "sqeuclidean")
        cost = ot.emd2(np.concatenate([(1 - q) * even, q * even]), even, costs, numItermax=10**9)
    fitting, measuring = np.split(within - without, 2)
    shifts = q * measuring @ fitting.sum(axis=0) / np.linalg.norm(fitting.sum(axis=0))
    pairs = q * np.linalg.norm(within - without, axis=1) ** p
    lower = shifts.mean() - 1.96 * shifts.std() / len(shifts) ** 0.5
    return STEP_SIZE * lower, STEP_SIZE * (cost + 1.96 * pairs.std() / REPLICAS**0.5) ** (1 / p)


def _ratio(slow: Callable[[], Any], fast: Callable[[], Any], rounds: int = 5) -> tuple[float, ...]:
    best = best_times({"slow": slow, "fast": fast}, rounds)
    return best["slow"], best["fast"], best["slow"] / best["fast"]


def _map_against_cells(example: cl.Problem) -> tuple[float, ...]:
    whole = seconds(lambda: cl.coupling_map(example, STEP_SIZE, replicas=128, rng=0))
    cells = np.random.default_rng(0).integers((1, 0), example.n, size=(40, 2))
    # 32 replicas, the fewest, are up to 256 pairs, where a cell of the map has 128.
    calls = [partial(distance, example, position=i, component=r, replicas=32) for i, r in cells]
    one_by_one = np.mean([seconds(call) for call in calls]) * example.n * (example.n - 1)
    return one_by_one, whole, one_by_one / whole


def _rows() -> Iterator[tuple[Any, ...]]:
    example: Any = cl.example()
    record = partial(cl.record, example, 0.01, rng=0)
    one, two = (partial(record, replicas=2**14, threads=threads) for threads in (1, 2))
    yield "record: 1 thread / 2 threads", *_ratio(one, two, 41)
    for p in (1, 2):
        plain, ours = partial(plain_interval, example, p), partial(distance, example, p=p)
        (lower, upper), result = plain(), ours()
        yield f"W_{p}: plain NumPy and POT / coupling_distance", *_ratio(plain, ours, 3)
        widths = upper - lower, result.upper - result.lower
        yield f"W_{p}: their intervals' widths", *widths, widths[0] / widths[1]
    yield "569 × 569 map: cell by cell / coupling_map", *_map_against_cells(example)

    def larger(copies: int) -> cl.Problem:
        return cl.logistic(np.tile(example.X, (copies, 1)), np.tile(example.y, copies), l2=L2)

    growing: dict[str, Callable[[int], Callable[[], Any]]] = {
        "record, replicas": lambda k: partial(record, replicas=4096 * k),
        "record, epochs": lambda k: partial(record, epochs=8 * k),
        "record, rows": lambda k: partial(cl.record, larger(k), 0.01, replicas=4096),
        "coupling_distance, replicas": lambda k: partial(distance, example, replicas=1024 * k),
        "coupling_distance, rows": lambda k: partial(distance, larger(k), position=POSITION * k),
    }
    for name, build in growing.items():
        yield f"{name}: 10× / 1×", *_ratio(build(10), build(1))


def run() -> pd.DataFrame:
    return pd.DataFrame(
        _rows(), columns=["comparison (seconds, or widths)", "first", "second", "ratio"]
    )
