"""`compare` on one core, against a plain script with the same step sizes and runs: CPU seconds."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from models import X as DIGITS
from models import Y as LABELS
from models import network
from scipy import sparse
from scipy.special import expit

import coupling_lab as cl

L2, EPOCHS, NETWORK_EPOCHS, BATCH_SIZE = 0.01, 16, 4, 32
_RUNS_TIMED = 4  # at each step size; a loop's time is in proportion to its runs
Script = Callable[[str, float, int], np.ndarray]  # from an ordering, a step size and runs: losses


def epochs_of(ordering: str, n: int, runs: int, epochs: int) -> Any:
    random, orders = np.random.default_rng(0), np.tile(np.arange(n), (runs, 1))
    for epoch in range(epochs):
        if ordering == "replacement":
            orders = random.integers(n, size=(runs, n))
        elif ordering == "flip_flop" and epoch % 2:
            orders = orders[:, ::-1]
        else:
            orders = random.permuted(orders, axis=1)
        yield orders


def numpy_script(signed: np.ndarray) -> Script:
    def losses(ordering: str, step_size: float, runs: int) -> np.ndarray:
        x, rows = np.zeros((2, runs, signed.shape[1]))
        for orders in epochs_of(ordering, len(signed), runs, EPOCHS):
            for components in np.ascontiguousarray(orders.T):
                signed.take(components, axis=0, out=rows, mode="clip")
                rows *= step_size * expit(-np.einsum("ij,ij->i", rows, x))[:, None]
                x *= 1 - step_size * L2
                x += rows
        return np.logaddexp(0, -x @ signed.T).mean(axis=1) + L2 / 2 * np.sum(x**2, axis=1)

    return losses


def torch_script(ordering: str, step_size: float, runs: int) -> np.ndarray:
    inputs, targets, losses = torch.from_numpy(DIGITS), torch.from_numpy(LABELS), []
    for orders in np.stack(list(epochs_of(ordering, len(LABELS), runs, NETWORK_EPOCHS)), axis=1):
        model = network()
        optimizer = torch.optim.Adam(model.parameters(), step_size)
        for rows in torch.from_numpy(orders.ravel()).split(BATCH_SIZE):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            losses.append(torch.nn.functional.cross_entropy(model(inputs), targets).item())
    return np.array(losses)


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def race(
    name: str, problem: cl.Problem, methods: list[str], script: Script, **options: Any
) -> dict[str, Any]:
    with cl.thread_limit(1):
        cl.compare(problem, methods, **options | {"epochs": 1}, step_size=0.01)  # to compile
        result, ours = timed(cl.compare, problem, methods, rng=0, **options)
    plain, widths = 0.0, []
    for row in result.tuning.query("replicas > 0").itertuples():
        runs = _RUNS_TIMED if script is torch_script else row.replicas
        plain += timed(script, row.method, row.step_size, runs)[1] * row.replicas / runs
    for row in result.table.itertuples():
        losses, seconds = timed(script, row.method, row.step_size, row.replicas)
        error = losses.std(ddof=1) / np.sqrt(len(losses))
        assert row.lower - 4 * error < losses.mean() < row.upper + 4 * error, (row, losses.mean())
        plain += seconds
        widths.append((row.upper - row.lower) / (2 * 1.96 * error))
    times = {"ours": ours, "script": plain, "script / ours": plain / ours}
    runs = result.tuning["replicas"].sum() + result.table["replicas"].sum()
    # Our limits also allow for skew and unseen runs. The script could match them with fewer runs.
    times["at equal width"] = plain / ours / np.mean(widths) ** 2
    return {"workload": name, "runs": runs, **times}


def run(a1a: Path | None) -> pd.DataFrame:
    torch.set_num_threads(1)
    if a1a:
        X, y = cl.read_data(a1a)
    else:
        random = np.random.default_rng(0)
        X = sparse.csr_array(1.0 * (random.random((1605, 119)) < 14 / 119))
        y = np.sign(X @ random.normal(size=119) + random.logistic(size=1605))
    linear = cl.logistic(X, y, l2=L2), ["reshuffle", "replacement", "flip_flop"]
    script = numpy_script(X.toarray() * y[:, None])
    model = cl.from_torch(network(), torch.nn.functional.cross_entropy, DIGITS, LABELS)
    adam = {"epochs": NETWORK_EPOCHS, "optimizer": cl.adam(), "batch_size": BATCH_SIZE}
    return pd.DataFrame(
        [
            race("a1a, against NumPy", *linear, script, epochs=EPOCHS),
            race("digits, against PyTorch", model, linear[1][:2], torch_script, **adam),
        ]
    )
