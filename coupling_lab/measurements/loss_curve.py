"""The next batch's loss and F along a run. Their difference is the sawtooth of training logs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import seeds
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.errors import DivergenceError
from coupling_lab.gaps import gap, mean_of_others
from coupling_lab.intervals import estimate
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.base import Problem
from coupling_lab.results import TableResult
from coupling_lab.sampling.rows import TrialRun, law_of, squared
from coupling_lab.sampling.runs import Sample, sample_each_time
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import OrderingLike, Simulation, Start
from coupling_lab.simulation.walk import Walk
from coupling_lab.theory.premises import sampling_assumptions, why_no_limit

_POSITIONS_IN_AN_EPOCH = 16


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LossCurve(TableResult):
    """At each point: `next_loss`, the mean loss of the batch about to be used; `loss`, which is F;
    and `bias`, their difference. Each has limits that hold point by point."""

    _hidden = (
        "step",
        "steps_per_epoch",
        "next_loss_lower",
        "next_loss_upper",
        "loss_lower",
        "loss_upper",
    )


def _may_come_next(simulation: Simulation, time: int) -> int:
    """How many of the coming slots hold rows that are equally likely to be in the next batch."""
    (epoch, position), n = divmod(time, simulation.steps), simulation.problem.n
    stop = simulation.edges[position + 1] if simulation.ordering.why_not_uniform(epoch, n) else n
    return int(stop - simulation.edges[position])


def _losses_along(simulation: Simulation, times: Integers, walk: Walk) -> Floats:
    """For each replica and time: F, the gap of the rows that may come next, and a control.

    The control is a gap whose mean is zero, and which shares most of the first one's noise. In a
    fresh order it is that of the same rows at the epoch's start. In any other whose next row has a
    known law, it is that of their mean losses in the other replicas.
    """
    problem, ordering, steps = simulation.problem, simulation.ordering, simulation.steps
    found, at_start = np.zeros((len(walk.x), len(times), 3)), np.zeros(0)
    for column, time in enumerate(times):
        epoch, position = divmod(time, steps)
        is_fresh = not (ordering.replaces or ordering.why_not_uniform(epoch, problem.n))
        if is_fresh and (column == 0 or times[column - 1] < epoch * steps):
            at_start = problem.all_losses(walk.advance_to(epoch * steps))
        losses = problem.all_losses(walk.advance_to(time))
        found[:, column, 0] = losses.mean(axis=1)
        first = simulation.edges[position]
        stop = first + _may_come_next(simulation, time)
        coming = walk.orders()[:, first:stop]
        if ordering.replaces or coming.shape[1] == problem.n:
            continue
        found[:, column, 1] = gap(losses, coming)
        if is_fresh:
            found[:, column, 2] = gap(at_start, coming)
        elif ordering.is_random and ordering.can_place(epoch, problem.n):
            others = mean_of_others(losses)
            expected = ordering.row_chances(slice(first, stop), problem.n) - 1 / problem.n
            found[:, column, 2] = gap(others, coming) - others @ expected
    if not np.isfinite(found).all():
        raise DivergenceError("the run diverged: its losses overflow. Use a smaller step_size.")
    return found


def _estimates(sample: Sample, tail: float) -> dict[str, float]:
    _, bias, control = sample.values.T
    covariance = np.cov(bias, control, aweights=sample.weights**2)
    slope = np.clip(covariance[0, 1] / covariance[1, 1], 0, 1) if covariance[1, 1] else 0.0
    mixes = {"next_loss": (1, 1, -slope), "loss": (1, 0, 0.0), "bias": (0, 1, -slope)}
    noise = 16 * ROUNDOFF * np.abs(sample.values).max()
    columns: dict[str, float] = {}
    for name, mix in mixes.items():
        limits = sample.transformed(partial(np.dot, b=mix)).limits(tail)
        columns |= estimate(limits, noise).columns(name)
    return columns


@measurement(version=3)
def loss_curve(
    problem: Problem,
    step_size: StepSize,
    *,
    epochs: int = 1,
    at: Iterable[tuple[int, float]] | None = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    drop_last: bool = False,
    replicas: int = 256,
    x0: Start = None,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> LossCurve:
    """Measure the next batch's loss, F, and the bias between them. It needs no x*.

    Args:
        at: (epoch, position) pairs; by default 16 in each epoch. At an epoch's end, the next batch
            is the following epoch's first.
        <shared arguments>

    >>> import coupling_lab as cl
    >>> curve = cl.loss_curve(cl.example(), 0.01, optimizer=cl.adam(), at=[(0, 0), (0, 284)], rng=0)
    >>> [bool(lower > 0) for lower in curve.table["bias_lower"]]
    [False, True]
    """
    parts: dict[str, Any] = {"optimizer": optimizer, "ordering": ordering, "batch_size": batch_size}
    simulation = Simulation(problem, step_size, drop_last=drop_last, epochs=epochs, x0=x0, **parts)
    steps = simulation.steps
    if at is None:
        grid = np.unique(np.linspace(0, steps - 1, _POSITIONS_IN_AN_EPOCH).round().astype(int))
        at = product(range(simulation.epochs), grid.tolist())
    points = simulation.points(at)
    options = SampleOptions.checked(replicas, confidence, rng, 3 * len(points))
    times, index = np.unique([k * steps + i for k, i in points], return_inverse=True)
    problem.losses(simulation.x0[None], np.zeros((1, 1), dtype=np.int64))  # refuse before any run

    trial = TrialRun(simulation, times[-1], options.seed)
    losses = problem.all_losses(np.array(trial.points))
    spreads = np.abs(losses - losses.mean(axis=1, keepdims=True)).max(axis=0)
    spreads[spreads < 1e-12 * np.abs(losses).max()] = 0.0
    samples = sample_each_time(
        lambda served: partial(_losses_along, simulation, served),
        trial,
        law_of(trial.row_law, squared(spreads)),  # a row also counts by its loss, when it is next
        times,
        options.replicas,
        options.seed,
        extra=2 * problem.n,
        read_ahead=None if simulation.ordering.replaces else partial(_may_come_next, simulation),
        size=lambda values: values[:, 0],  # F
    )
    estimates = [_estimates(sample, options.tail) for sample in samples]
    rows = [
        {"epoch": epoch, "position": position, "step": times[k], **estimates[k]}
        for (epoch, position), k in zip(points, index, strict=True)
    ]
    sizes = {"epochs": simulation.epochs, "steps_per_epoch": steps}
    return LossCurve(
        settings={**simulation.settings, **sizes, **options.settings},
        seed=options.seed,
        table=pd.DataFrame(rows).assign(steps_per_epoch=steps),
        unmet=why_no_limit([row["loss_upper"] for row in estimates]),
        assumed=sampling_assumptions(simulation),
    )
