"""Nanoseconds a step on one core, against the peers, with the drawing of orders included."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from peers import L2, STEP_SIZE, jax_peer, numpy_orders, numpy_peer, sklearn_peer
from scipy import sparse
from timing import best_times, seconds

import coupling_lab as cl

_STEPS = 2_500_000  # in one timed call


def workloads(w8a: Path | None) -> Iterator[tuple[str, Any, np.ndarray]]:
    example: Any = cl.example()
    yield "(569, 2)", example.X[:, :2].copy(), example.y
    yield "(569, 30)", example.X.copy(), example.y
    random = np.random.default_rng(0)
    yield "(8124, 112)", random.normal(size=(8124, 112)) / 112**0.5, random.choice([-1.0, 1], 8124)
    if w8a:
        X, y = cl.read_data(w8a)
    else:
        X = sparse.random_array((49749, 300), density=0.039, format="csr", rng=random)
        y = random.choice([-1.0, 1], 49749)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    yield "w8a" if w8a else "sparse, shaped like w8a", X, y


def hardware_limit(X: Any) -> float:
    """The slower of a step's five operations an entry at peak speed, and of reading its row."""
    square = np.ones((768, 768))
    entries = X.data if sparse.issparse(X) else X.ravel()
    peak = best_times({"peak": lambda: square @ square}, rounds=20)["peak"] / (2 * 768**3)
    few = entries[:1]
    dots = best_times({"all": lambda: entries @ entries, "call": lambda: few @ few}, rounds=200)
    return max(5 * len(entries) * peak, dots["all"] - dots["call"]) / X.shape[0]


def measure(name: str, X: Any, y: np.ndarray) -> dict[str, Any]:
    n, problem = len(y), cl.logistic(X, y, l2=L2)
    replicas = max(64, _STEPS // n // 64 * 64)
    peers = {("scikit-learn", replicas): sklearn_peer(X, y, replicas)}
    if not sparse.issparse(X):
        # Each vectorised peer gets its best number of replicas.
        for size in (64, 256, 1024, 4096) if n < 1000 else (64, 256):
            peers["NumPy", size], peers["JAX", size] = numpy_peer(X, y, size), jax_peer(X, y, size)
    orders = numpy_orders(n, 2)
    expected = cl.record(problem, STEP_SIZE, ordering=orders[:, None]).iterates[:, 0]
    for peer in peers.values():
        np.testing.assert_allclose(peer(orders), expected, rtol=1e-6, atol=1e-9)
    ours = partial(cl.record, problem, STEP_SIZE, replicas=replicas, threads=1, rng=0)
    weights = np.random.default_rng(0).lognormal(size=n)
    weighted = cl.logistic(X, y, l2=L2, sample_weight=weights, intercept=True)
    both = partial(cl.record, weighted, STEP_SIZE, **ours.keywords)
    rivals = {("coupling_lab", replicas): ours, ("both", replicas): both, **peers}
    first = {key: seconds(run) for key, run in rivals.items()}
    best = best_times(rivals, rounds=15)
    times = pd.Series({key: 1e9 * best[key] / (n * key[1]) for key in best}).groupby(level=0).min()
    slowdown = times.pop("both") / times["coupling_lab"]
    compiling = [first[key] - best[key] for key in best if key[0] == "JAX"]
    return {
        "workload": name,
        **times,
        "hardware limit": 1e9 * hardware_limit(X),
        "best peer / ours": times.drop("coupling_lab").min() / times["coupling_lab"],
        "NumPy / ours": times.get("NumPy", np.nan) / times["coupling_lab"],
        "with weights and intercept / ours": slowdown,
        "JAX compiles, s": np.median(compiling) if compiling else np.nan,
    }


def run(w8a: Path | None) -> pd.DataFrame:
    return pd.DataFrame(measure(*workload) for workload in workloads(w8a))
