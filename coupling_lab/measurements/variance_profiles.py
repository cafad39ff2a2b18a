"""The epoch error from a series of starts: at given distances from x*, or along a real run."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.variance import VarianceReduction, variance_reduction
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.simulation.recording import record
from coupling_lab.simulation.setup import Simulation, run_options
from coupling_lab.theory.starts import require_rest_at_optimum

_REPLICAS = 256  # a profile has many starts, and spans orders of magnitude


def _from_each(
    problem: Problem,
    step_size: float,
    starts: Floats,
    seed: int,
    options: dict[str, Any],
    settings: dict[str, Any],
) -> VarianceReduction:
    options = {"replicas": _REPLICAS, **options}
    parts = [
        variance_reduction(problem, step_size, x0=start, rng=seeds.derive(seed, index), **options)
        for index, start in enumerate(starts)
    ]
    tables = [part.table for part in parts]
    if "epochs" in settings:
        tables = [
            table.assign(epoch=k) for table, k in zip(tables, settings["epochs"], strict=True)
        ]
    return replace(
        max(parts, key=lambda part: part.G),
        settings={**parts[0].settings, "x0": None, **settings},
        seed=seed,
        table=pd.concat(tables, ignore_index=True),
        unmet=tuple(dict.fromkeys(words for part in parts for words in part.unmet)),
    )


@measurement(version=5)
def variance_by_distance(
    problem: Problem,
    step_size: float,
    *,
    distances: Any = None,
    towards: Any = None,
    rng: seeds.Rng = None,
    **options: Any,
) -> VarianceReduction:
    """`variance_reduction` from points at `distances` from x*, on the line to `towards`.

    Args:
        step_size: a number
        distances: by default they rise from 1e-4 of the way to all of it
        towards: a point; by default zero
        options: those of `variance_reduction`, but with 256 replicas by default
        <shared arguments>
    """
    require_problem(problem)
    checks.positive("step_size", step_size)
    towards, optimum = problem.start(towards, "towards"), problem.minimizer()
    if "optimizer" in options:
        at_optimum = Simulation(problem, step_size, x0=optimum, optimizer=options["optimizer"])
        require_rest_at_optimum(at_optimum, "Use variance_reduction, and pass")
    length = float(np.linalg.norm(towards - optimum))
    if length == 0:
        raise ValueError("towards is x* itself, so it gives no direction: pass another point")
    if distances is None:
        distances = length * np.logspace(-4, 0, 9)
    distances = np.array(
        [checks.positive("distances", r, or_zero=True) for r in np.ravel(distances)]
    )
    if distances.size == 0:
        raise ValueError("distances must hold at least one number")
    starts = optimum + distances[:, None] * (towards - optimum) / length
    for distance, start in zip(distances, starts, strict=True):
        problem.start(start, f"the point at {distance:g}, one of distances,")
    settings = {"distances": distances, "towards": towards}
    return _from_each(problem, step_size, starts, seeds.resolve_seed(rng), options, settings)


@measurement(version=5)
def variance_along_run(
    problem: Problem,
    step_size: float,
    *,
    epochs: Any = 10,
    x0: Any = None,
    rng: seeds.Rng = None,
    **options: Any,
) -> VarianceReduction:
    """`variance_reduction` from the start of each epoch of one SGDo run from x0.

    All methods start from the same points, so the intervals are conditional on that run.

    Args:
        step_size: a number
        epochs: a count, or a list of the epochs to measure
        options: as for `variance_by_distance`; the run shares the optimiser, ordering and batches.
            Each measured epoch starts with a fresh optimiser and a fresh order.
        <shared arguments>
    """
    checks.positive("step_size", step_size)
    if np.ndim(epochs) == 0:
        epochs = range(checks.integer("epochs", epochs, 1))
    epochs, seed = checks.integers("epochs", epochs, 0), seeds.resolve_seed(rng)
    run = record(
        problem,
        step_size,
        epochs=int(epochs.max()) + 1,
        replicas=1,
        x0=x0,
        at=[(epoch, 0) for epoch in epochs],
        rng=seed,
        **run_options(options),
    )
    settings = {"epochs": epochs, "x0": run.settings["x0"]}
    return _from_each(problem, step_size, run.iterates[0], seed, options, settings)
