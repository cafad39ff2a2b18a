"""The next batch's loss and F along a run. Their difference is the sawtooth of training logs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from coupling_lab import seeds
from coupling_lab.checks import ROUNDOFF
from coupling_lab.measurements.bias_causes import (
    LOSS,
    TERMS,
    may_come_next,
    mixes,
    terms_along,
    unseen_terms,
)
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.base import Problem
from coupling_lab.results import TableResult, table_lines
from coupling_lab.sampling.rows import TrialRun, law_of, squared
from coupling_lab.sampling.runs import Sample, sample_each_time
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import OrderingLike, Simulation, Start, run_options
from coupling_lab.statistics.intervals import estimate
from coupling_lab.theory.premises import sampling_assumptions, why_no_limit

_POSITIONS_IN_AN_EPOCH = 16


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LossCurve(TableResult):
    """At each point: `next_loss`, the mean loss of the batch about to be used; `loss`, which is F;
    and `bias`, their difference. Each has limits that hold point by point.

    The bias is the sum of two causes. The `composition` is there because this position gets easier
    or harder rows than others do. The `dependence` is there because the iterate and the next batch
    come from the same order. Under a uniform order, the bias is all dependence.
    """

    def _lines(self) -> list[str]:
        """The limits of the bias, or those of its causes where it has two."""
        causes = ["composition", "dependence"]
        has_two = "composition" in self.table and self.table["composition"].any()
        shown = ["epoch", "position", "next_loss", "loss", *["bias"] * bool(has_two)]
        for name in causes if has_two else ["bias"]:
            shown += [name, f"{name}_lower", f"{name}_upper"]
        return table_lines(self.table[shown])


def _estimates(sample: Sample, tail: float) -> dict[str, float]:
    unseen = unseen_terms(sample.values, sample.weights)
    sample = replace(sample, forced=np.vstack([sample.forced, unseen]))
    noise = 16 * ROUNDOFF * np.abs(sample.values).max()
    columns: dict[str, float] = {}
    for name, mix in mixes(sample.values, sample.weights).items():
        curve = sample.transformed(partial(np.dot, b=mix))
        if not curve.values.any():  # what the ordering rules out has no tail
            curve = replace(curve, tail_index=0.0)
        columns |= estimate(curve.limits(tail), noise).columns(name)
    return columns


@measurement(version=5)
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
    """Measure the next batch's loss, F, and the bias between them, by its cause. It needs no x*.

    Args:
        at: (epoch, position) pairs; by default 16 in each epoch. At an epoch's end, the next batch
            is the following epoch's first.
        <shared arguments>

    >>> import coupling_lab as cl
    >>> curve = cl.loss_curve(cl.example(), 0.01, optimizer=cl.adam(), at=[(0, 0), (0, 284)], rng=0)
    >>> [bool(lower > 0) for lower in curve.table["bias_lower"]]
    [False, True]
    """
    simulation = Simulation(problem, step_size, epochs=epochs, **run_options(locals()))
    steps = simulation.steps
    if at is None:
        grid = np.unique(np.linspace(0, steps - 1, _POSITIONS_IN_AN_EPOCH).round().astype(int))
        at = product(range(simulation.epochs), grid.tolist())
    points = simulation.points(at)
    options = SampleOptions.checked(replicas, confidence, rng, TERMS * len(points))
    times, index = np.unique([k * steps + i for k, i in points], return_inverse=True)
    problem.losses(simulation.x0[None], np.zeros((1, 1), dtype=np.int64))  # refuse before any run

    trial = TrialRun(simulation, times[-1], options.seed)
    losses = problem.all_losses(np.array(trial.points))
    spreads = np.abs(losses - losses.mean(axis=1, keepdims=True)).max(axis=0)
    spreads[spreads < 1e-12 * np.abs(losses).max()] = 0.0
    samples = sample_each_time(
        lambda served: partial(terms_along, served, options.replicas),
        trial,
        law_of(trial.row_law, squared(spreads)),  # a row also counts by its loss, when it is next
        times,
        options.replicas,
        options.seed,
        extra=2 * problem.n,
        read_ahead=None if simulation.ordering.replaces else partial(may_come_next, simulation),
        size=lambda values: values[:, LOSS],
    )
    estimates = [_estimates(sample, options.tail) for sample in samples]
    rows = [
        {"epoch": epoch, "position": position, "step": times[k], **estimates[k]}
        for (epoch, position), k in zip(points, index, strict=True)
    ]
    table = pd.DataFrame(rows).assign(steps_per_epoch=steps)
    table["replicas"] = [len(samples[k].values) for k in index]
    sizes = {"epochs": simulation.epochs, "steps_per_epoch": steps}
    return LossCurve(
        settings={**simulation.settings, **sizes, **options.settings},
        seed=options.seed,
        table=table,
        unmet=simulation.ordering_unmet + why_no_limit(table["next_loss_upper"]),
        assumed=sampling_assumptions(simulation),
    )
