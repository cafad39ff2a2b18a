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
from coupling_lab.intervals import estimate
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.base import Problem
from coupling_lab.results import Result, table_lines
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.sampling import Sample, Sampler
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.scores import mixed, shares
from coupling_lab.simulation.setup import OrderingLike, Simulation, Start
from coupling_lab.simulation.walk import Walk
from coupling_lab.theory.premises import caveat_lines, sampling_assumptions

_POSITIONS_IN_AN_EPOCH = 16
_NAMES = ("next_loss", "loss", "bias")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LossCurve(Result):
    """At each point: `next_loss`, the mean loss of the batch about to be used; `loss`, which is F;
    and `bias`, their difference. Each has limits that hold point by point."""

    table: pd.DataFrame
    assumed: tuple[str, ...]

    def _columns(self) -> dict[str, Any]:
        return dict(self.table.items())

    def _lines(self) -> list[str]:
        shown = self.table[["epoch", "position", *_NAMES, "bias_lower", "bias_upper"]]
        return [*table_lines(shown), *caveat_lines((), self.assumed)]


def _candidates(simulation: Simulation, time: int) -> int:
    """How many of the coming slots hold rows that are equally likely to be in the next batch."""
    epoch, position = divmod(time, simulation.steps)
    is_uniform = not simulation.ordering.why_not_uniform(epoch, simulation.problem.n)
    return int(simulation.edges[-1 if is_uniform else position + 1] - simulation.edges[position])


def _losses_along(simulation: Simulation, times: Integers, walk: Walk) -> Floats:
    """For each replica and time: F, the bias, and a control.

    The control is the bias that the same rows have at the epoch's start. Under a uniform order its
    mean is zero, and at small steps it carries nearly all of the bias's noise.
    """
    problem, ordering, steps = simulation.problem, simulation.ordering, simulation.steps
    found, at_start = np.zeros((len(walk.x), len(times), 3)), np.zeros(0)
    for column, time in enumerate(times):
        epoch, position = divmod(time, steps)
        is_controlled = not (ordering.replaces or ordering.why_not_uniform(epoch, problem.n))
        if is_controlled and (column == 0 or times[column - 1] < epoch * steps):
            at_start = problem.all_losses(walk.advance_to(epoch * steps))
        losses = problem.all_losses(walk.advance_to(time))
        found[:, column, 0] = losses.mean(axis=1)
        first, count = simulation.edges[position], _candidates(simulation, time)
        coming = walk.orders()[:, first : first + count]
        if not ordering.replaces and count < problem.n:
            for kind, each in enumerate([losses, at_start][: 1 + is_controlled], start=1):
                excess = np.take_along_axis(each, coming, axis=1).mean(axis=1) - each.mean(axis=1)
                found[:, column, kind] = excess
    if not np.isfinite(found).all():
        raise DivergenceError("the run diverged: its losses overflow. Use a smaller step_size.")
    return found


def _estimates(sample: Sample, tail: float) -> dict[str, float]:
    _, bias, control = sample.values.T
    covariance = np.cov(bias, control, aweights=sample.weights**2)
    slope = np.clip(covariance[0, 1] / covariance[1, 1], 0, 1) if covariance[1, 1] else 0.0
    mixes = {"next_loss": [1, 1, -slope], "loss": [1, 0, 0], "bias": [0, 1, -slope]}
    noise = 16 * ROUNDOFF * np.abs(sample.values).max()
    columns: dict[str, float] = {}
    for name, mix in mixes.items():
        limits = sample.transformed(partial(np.dot, b=mix)).limits(tail)
        columns |= estimate(limits, noise).columns(name)
    return columns


@measurement(version=1)
def loss_curve(
    problem: Problem,
    step_size: StepSize,
    *,
    epochs: int = 1,
    at: Iterable[tuple[int, float]] | None = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    replicas: int = 256,
    x0: Start = None,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> LossCurve:
    """Measure the next batch's loss, F, and the bias between them, at the (epoch, position) pairs
    in `at`: by default 16 in each epoch. It needs no x*. At an epoch's end, the next batch is the
    following epoch's first.

    >>> import coupling_lab as cl
    >>> curve = cl.loss_curve(cl.example(), 0.01, optimizer=cl.adam(), at=[(0, 0), (0, 284)], rng=0)
    >>> [bool(lower > 0) for lower in curve.table["bias_lower"]]
    [False, True]
    """
    parts: dict[str, Any] = {"optimizer": optimizer, "ordering": ordering, "batch_size": batch_size}
    simulation = Simulation(problem, step_size, epochs=epochs, x0=x0, **parts)
    steps = simulation.steps
    if at is None:
        grid = np.unique(np.linspace(0, steps - 1, _POSITIONS_IN_AN_EPOCH).round().astype(int))
        at = product(range(simulation.epochs), grid.tolist())
    points = simulation.points(at)
    options = SampleOptions.checked(replicas, confidence, rng, 3 * len(points))
    times, index = np.unique([k * steps + i for k, i in points], return_inverse=True)
    problem.losses(simulation.x0[None], np.zeros((1, 1), dtype=np.int64))  # refuse before any run

    pilot = Pilot(simulation, times[-1], 2 * steps, options.seed)
    losses = problem.all_losses(np.array(pilot.points))
    spreads = np.abs(losses - losses.mean(axis=1, keepdims=True)).max(axis=0)
    spreads[spreads < 1e-12 * np.abs(losses).max()] = 0.0
    sampler = Sampler(
        pilot,
        options.replicas,
        row_scores=mixed(pilot.row_scores(), shares(spreads) ** 2),
        read_ahead=None if simulation.ordering.replaces else partial(_candidates, simulation),
        extra_numbers=2 * problem.n,
    )
    samples = sampler.sample_each(
        lambda served: partial(_losses_along, simulation, served), times, options.seed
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
        assumed=sampling_assumptions(simulation),
    )
