"""Models on scikit-learn's digits, on one core: microseconds for one step of one replica."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import torch
from peers import numpy_orders
from sklearn.datasets import load_digits
from timing import best_times

import coupling_lab as cl

STEP_SIZE = 1e-3
_DIGITS = load_digits()
X, Y = _DIGITS.data[:1792] / 16, _DIGITS.target[:1792]  # a whole number of batches of 32
Runner = Callable[[np.ndarray], np.ndarray]  # from orders (replicas, n) to the last iterates


def network() -> torch.nn.Module:
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 16), torch.nn.Tanh(), torch.nn.Linear(16, 10)
    return torch.nn.Sequential(*layers).double()


def network_loss(params: Any, X: Any, y: Any) -> Any:
    scores = jnp.tanh(X @ params[0].T + params[1]) @ params[2].T + params[3]
    return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()


def softmax_loss(params: Any, X: Any, y: Any) -> Any:
    return optax.softmax_cross_entropy_with_integer_labels(X @ params[0], y).mean()


def torch_loop(orders: np.ndarray) -> np.ndarray:
    inputs, targets, ends = torch.from_numpy(X), torch.from_numpy(Y), []
    for order in torch.from_numpy(orders):
        model = network()
        optimizer = torch.optim.Adam(model.parameters(), STEP_SIZE)
        for rows in order.split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        ends.append(torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy())
    return np.array(ends)


def jax_scan(loss: Any, params: Any, optimizer: Any, batch_size: int) -> Runner:
    inputs, targets = jnp.asarray(X), jnp.asarray(Y)

    def step(carry: Any, rows: Any) -> tuple[Any, None]:
        updates, state = optimizer.update(
            jax.grad(loss)(carry[0], inputs[rows], targets[rows]), carry[1]
        )
        return (optax.apply_updates(carry[0], updates), state), None

    def epoch(order: Any) -> Any:
        start = params, optimizer.init(params)
        (end, _), _ = jax.lax.scan(step, start, order.reshape(-1, batch_size))
        return jnp.concatenate([leaf.ravel() for leaf in end])

    compiled = jax.jit(jax.vmap(epoch))
    return lambda orders: np.asarray(compiled(orders))


def compare(
    name: str, problem: cl.Problem, peer: Runner, peer_sizes: tuple[int, ...], **settings: Any
) -> dict[str, Any]:
    def ours(**more: Any) -> np.ndarray:
        return cl.record(problem, STEP_SIZE, threads=1, **settings, **more).iterates[:, 0]

    orders = numpy_orders(len(Y), 2)
    difference = np.abs(ours(ordering=orders[:, None]) - peer(orders)).max()
    assert difference < 1e-7, difference
    rivals = {("ours", 256): lambda: ours(replicas=256, rng=0)}
    # The peer gets its best number of replicas.
    for size in peer_sizes:
        rivals["peer", size] = lambda size=size: peer(numpy_orders(len(Y), size))
    steps = len(Y) // settings["batch_size"]
    best = best_times(rivals, rounds=4)
    times = pd.Series({key: 1e6 * best[key] / (steps * key[1]) for key in best})
    times = times.groupby(level=0).min()
    ratio = times["peer"] / times["ours"]
    return {"workload": name, **times, "peer / ours": ratio, "largest difference": difference}


def run() -> pd.DataFrame:
    torch.set_num_threads(1)
    jax.config.update("jax_enable_x64", True)
    params = [p.detach().numpy() for p in network().parameters()]
    adam = {"optimizer": cl.adam(), "batch_size": 32}
    in_torch = cl.from_torch(network(), torch.nn.functional.cross_entropy, X, Y)
    in_jax = cl.from_jax(network_loss, params, X, Y)
    scan = jax_scan(network_loss, params, optax.adam(STEP_SIZE), 32)
    rows = [
        compare("from_torch, against a PyTorch loop", in_torch, torch_loop, (8,), **adam),
        compare("from_jax, against jit, vmap and scan", in_jax, scan, (64, 256), **adam),
    ]
    for size in (1, 32):
        scan = jax_scan(softmax_loss, [np.zeros((64, 10))], optax.sgd(STEP_SIZE), size)
        name = f"softmax, b = {size}, against JAX"
        rows.append(compare(name, cl.softmax(X, Y), scan, (64, 256), batch_size=size))
    return pd.DataFrame(rows)
