"""Reshuffled SGD on the l2-regularised logistic loss, as each peer's own users would write it.

Each returns a function that draws its own orders unless given some, and returns the last iterates.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

STEP_SIZE, L2, MOMENTUM = 0.01, 0.01, 0.9
Peer = Callable[..., np.ndarray]


def numpy_orders(n: int, replicas: int) -> np.ndarray:
    orders = np.tile(np.arange(n), (replicas, 1))
    return np.random.default_rng(0).permuted(orders, axis=1, out=orders)


def numpy_peer(X: np.ndarray, y: np.ndarray, replicas: int) -> Peer:
    signed = X * y[:, None]

    def run(orders: Any = None, step_size: float = STEP_SIZE) -> np.ndarray:
        orders = numpy_orders(len(y), replicas) if orders is None else orders
        x, rows = np.zeros((2, len(orders), X.shape[1]))
        for components in np.ascontiguousarray(orders.T):
            signed.take(components, axis=0, out=rows, mode="clip")
            rows *= step_size * expit(-np.einsum("ij,ij->i", rows, x))[:, None]
            x *= 1 - step_size * L2
            x += rows
        return x

    return run


def jax_peer(X: np.ndarray, y: np.ndarray, replicas: int) -> Peer:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    signed = jnp.asarray(X * y[:, None])

    @jax.jit
    def epoch(signed: Any, orders: Any) -> Any:
        def step(x: Any, components: Any) -> tuple[Any, None]:
            rows = signed.at[components].get(mode="promise_in_bounds")
            push = STEP_SIZE * jax.nn.sigmoid(-jnp.sum(rows * x, axis=1, keepdims=True))
            return (1 - STEP_SIZE * L2) * x + push * rows, None

        return jax.lax.scan(step, jnp.zeros((len(orders), signed.shape[1])), orders.T)[0]

    def run(orders: Any = None) -> np.ndarray:
        # NumPy draws the orders: jax.random.permutation sorts, which is slower on a CPU.
        return np.asarray(
            epoch(signed, numpy_orders(len(y), replicas) if orders is None else orders)
        )

    return run


def jax_optimizer_peer(X: np.ndarray, y: np.ndarray, replicas: int, rule: str, batch: int) -> Peer:
    """`rule` is "sgd", "momentum" or "adam". One replica's epoch is a scan, under vmap and jit."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    signed, whole = jnp.asarray(X * y[:, None]), len(y) // batch * batch

    def epoch(signed: Any, order: Any) -> Any:
        def step(state: Any, components: Any) -> tuple[Any, None]:
            x, mean, square, time = state
            rows = signed.at[components].get(mode="promise_in_bounds")
            slopes = jax.nn.sigmoid(-(rows @ x))
            direction = gradient = L2 * x - slopes @ rows / len(rows)
            if rule == "momentum":
                direction = mean = MOMENTUM * mean + gradient
            if rule == "adam":
                mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
                scale = jnp.sqrt(square / (1 - 0.999**time)) + 1e-8
                direction = mean / (1 - 0.9**time) / scale
            return (x - STEP_SIZE * direction, mean, square, time + 1), None

        zeros = jnp.zeros(signed.shape[1])
        state = jax.lax.scan(step, (zeros, zeros, zeros, 1.0), order[:whole].reshape(-1, batch))[0]
        return (step(state, order[whole:])[0] if whole < len(y) else state)[0]

    epochs = jax.jit(jax.vmap(epoch, in_axes=(None, 0)))

    def run(orders: Any = None) -> np.ndarray:
        return np.asarray(
            epochs(signed, numpy_orders(len(y), replicas) if orders is None else orders)
        )

    return run


def sklearn_peer(X: Any, y: np.ndarray, replicas: int) -> Peer:
    """It has no replicas, so it gets that many epochs of one run, which spares it their set-up."""
    from sklearn.linear_model import SGDClassifier

    shared = {"loss": "log_loss", "alpha": L2, "fit_intercept": False, "tol": None}
    shared |= {"learning_rate": "constant", "eta0": STEP_SIZE, "random_state": 0}

    def run(orders: Any = None) -> np.ndarray:
        if orders is None:
            return SGDClassifier(max_iter=replicas, **shared).fit(X, y).coef_
        once = SGDClassifier(max_iter=1, shuffle=False, **shared)
        return np.array([once.fit(X[order], y[order]).coef_[0].copy() for order in orders])

    return run
