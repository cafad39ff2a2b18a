"""Nanoseconds a row on one core, on the example, under minibatches, momentum and Adam."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from peers import L2, MOMENTUM, STEP_SIZE, jax_optimizer_peer, numpy_orders
from timing import best_times

import coupling_lab as cl

_OPTIMIZERS = {"sgd": cl.sgd(), "momentum": cl.sgd(MOMENTUM), "adam": cl.adam()}
_CASES = [("sgd", 8), ("sgd", 32), ("momentum", 1), ("adam", 1), ("adam", 32)]
_REPLICAS = 1024  # the default of record
_PEER_REPLICAS = (16, 64, 256, 1024)


def measure(rule: str, batch_size: int) -> dict[str, Any]:
    example: Any = cl.example()
    X, y, n = example.X, example.y, example.n
    options = {"optimizer": _OPTIMIZERS[rule], "batch_size": batch_size, "threads": 1}
    ours = partial(cl.record, cl.logistic(X, y, l2=L2), STEP_SIZE, **options)
    peers = {size: jax_optimizer_peer(X, y, size, rule, batch_size) for size in _PEER_REPLICAS}
    orders = numpy_orders(n, _PEER_REPLICAS[0])
    expected = ours(ordering=orders[:, None]).iterates[:, 0]
    np.testing.assert_allclose(peers[len(orders)](orders), expected, rtol=1e-6, atol=1e-9)

    best = best_times({"ours": partial(ours, replicas=_REPLICAS, rng=0), **peers}, rounds=15)
    own_time = 1e9 * best["ours"] / (n * _REPLICAS)
    peer_time, size = min((1e9 * best[size] / (n * size), size) for size in peers)
    return {
        "optimizer": rule,
        "batch": batch_size,
        "coupling_lab": own_time,
        "JAX": peer_time,
        "JAX's replicas": size,
        "JAX / ours": peer_time / own_time,
    }


def run() -> pd.DataFrame:
    return pd.DataFrame(measure(*case) for case in _CASES)
