"""Where a report measures, and how hard.

The *options* are what the user asked for, and the *settings* are all that follows from them and
from the problem. Step sizes are scaled by the *curvature*: L, or a stand-in where there is no L.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from coupling_lab import checks
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats
from coupling_lab.data.wording import named
from coupling_lab.optimizers.adam import Adam
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD, SGD
from coupling_lab.problems.base import Problem
from coupling_lab.problems.losses.features import FeatureProblem
from coupling_lab.report import costs
from coupling_lab.report.prose import number
from coupling_lab.report.subject import Subject, row_curvatures
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.simulation.setup import Start
from coupling_lab.statistics.exponents import small_step_limit
from coupling_lab.statistics.intervals import FEWEST_REPLICAS

_MOST_REPLICAS = 1024
_FEWEST_EPOCHS, _QUICK_EPOCHS, _MOST_EPOCHS = 4, 16, 1024
# Epochs. In one, shuffling once is reshuffling; and 16 is about as long as people train.
_FEWEST_TUNED, _MOST_TUNED = 2, 16
# Adam moves each coordinate by about α, whatever the gradient's size.
_ADAM_SMALLEST, _ADAM_USUAL, _ADAM_LARGEST = 1e-5, 1e-3, 1e-1
_ROWS_PROBED, _POWER_ITERATIONS, _NUDGE = 32, 4, 1e-6


@dataclass(frozen=True, eq=False)
class ReportOptions:
    """The keywords of `analyze` that decide the numbers. None asks for the default."""

    step_sizes: Sequence[float] | None = None
    position: float | None = None
    component: int | None = None
    batch_size: int = 1
    drop_last: bool = False
    optimizer: Optimizer = PLAIN_SGD
    x0: Start = None
    replicas: int | None = None
    seed: int = 0
    quick: bool = False


@dataclass(frozen=True)
class ReportSettings:
    """reference_step  the small step size at which the checks are quoted.
    training_step   one that a user would train with: `best_step`, where that can be measured.
    best_step       reshuffling's, for `tuned_epochs` epochs. None until it is found.
    curvature       L, or its stand-in.
    outlier         the row whose gradient is furthest from the mean at the start.
    steps, epochs   the steps in an epoch, and the epochs in the longest run.
    points          along a curve against anything but the step size.
    work            of one replica's epoch, in the units of `costs`.
    is_costly       whether even the fewest replicas cost too much, so that settings are few.
    """

    step_sizes: tuple[float, ...]
    reference_step: float
    training_step: float
    curvature: float
    position: int
    component: int
    outlier: int
    batch_size: int
    steps: int
    replicas: int
    epochs: int
    points: int
    methods: tuple[str, ...]
    work: float
    is_costly: bool
    seed: int
    tuned_epochs: int
    best_step: float | None = None

    def fewer_replicas(self, divisor: int, least: int = FEWEST_REPLICAS) -> int:
        return max(self.replicas // divisor, least)

    def with_best_step(self, best: float, may_add: bool) -> "ReportSettings":
        """The best step takes its nearest one's place, so that it costs nothing more.

        The two that the figures are scaled by stay: the reference, and the largest stable one.
        """
        steps, training = set(self.step_sizes), _nearest(self.step_sizes, best)
        if may_add and best < max(steps):
            steps = steps - ({training} - {self.reference_step, max(steps)}) | {best}
            training = best
        return replace(self, step_sizes=(*sorted(steps),), training_step=training, best_step=best)

    def why_this_step(self, step_size: float) -> str:
        if self.best_step is None:
            return ""
        best = f"the best found for {self.tuned_epochs} epochs of reshuffling"
        if step_size == self.best_step:
            return f"This step size is {best}."
        return (
            f"Of the step sizes measured, this is the nearest to {best}, {number(self.best_step)}."
        )


def whole_numbers(values: Floats) -> list[int]:
    """The nearest ones, without repeats."""
    return np.unique(values.round().astype(int)).tolist()


def one_start(problem: Problem, x0: Start) -> Floats:
    """The start, or one draw of it."""
    return problem.start(x0(np.random.default_rng(0)) if callable(x0) else x0)


def _typical_and_outlier(problem: Problem, start: Floats) -> tuple[int, int]:
    deviations = problem.gradient_distances(start, problem.full_gradient(start))
    ranked = np.argsort(deviations, kind="stable")
    if isinstance(problem, FeatureProblem) and (counts := row_curvatures(problem) > 0).any():
        ranked = ranked[counts[ranked]]  # an empty row, or one without weight, has no loss to show
    return int(ranked[len(ranked) // 2]), int(deviations.argmax())


def _asked_step_sizes(given: Sequence[float]) -> list[float]:
    if np.ndim(given) != 1 or len(given) == 0:
        raise ValueError(f"step_sizes must be a non-empty list of numbers, not {given!r}")
    return sorted({checks.positive("step_sizes", size) for size in given})


def _nearest(step_sizes: Sequence[float], wanted: float) -> float:
    return min(step_sizes, key=lambda size: round(abs(math.log(size / wanted)), 9))


def _reference_and_training(step_sizes: list[float], small: float) -> tuple[float, float]:
    reference = max((size for size in step_sizes if size <= small), default=step_sizes[0])
    return reference, _nearest(step_sizes, math.sqrt(reference * step_sizes[-1]))


def choose_settings(subject: Subject, options: ReportOptions) -> ReportSettings:
    problem, n, quick = subject.problem, subject.problem.n, checks.flag("quick", options.quick)
    if n < 2:
        raise ValueError("problem has a single row, so there is no order to measure")
    batch_size = checks.integer(named("batch_size"), options.batch_size, 1, n - 1)
    steps = checks.steps_in_an_epoch(n, batch_size, options.drop_last)
    position = steps // 2 if options.position is None else options.position
    position = checks.position(named("position"), position, steps, steps - 1)
    component = subject.component if options.component is None else options.component
    if component is not None:
        component = checks.integer(named("component"), component, 0, n - 1)

    work = costs.work_of_an_epoch(problem, options.optimizer, steps)
    affordable = costs.WORK_FOR_A_SETTING / work
    is_cheap, is_costly = affordable >= _MOST_REPLICAS and not quick, affordable < FEWEST_REPLICAS
    most_replicas = FEWEST_REPLICAS if quick else _MOST_REPLICAS
    most_epochs = _QUICK_EPOCHS if quick else _MOST_EPOCHS
    replicas = costs.power_of_two(affordable, FEWEST_REPLICAS, most_replicas)
    if options.replicas is not None:
        replicas = checks.integer("replicas", options.replicas, FEWEST_REPLICAS)

    start = one_start(problem, options.x0)
    curvature = curvature_scale(problem, start)
    smallest, small, largest = step_range(options.optimizer, curvature, steps)
    if options.step_sizes is None:
        step_sizes = round_numbers(smallest, largest, (1, 3) if is_cheap else (1,))
        if is_costly:
            step_sizes = sorted({*_reference_and_training(step_sizes, small), largest})
    else:
        step_sizes = _asked_step_sizes(options.step_sizes)
    reference_step, training_step = _reference_and_training(step_sizes, small)
    if options.step_sizes is None and quick and is_costly:
        step_sizes = sorted({reference_step, training_step})
    typical, outlier = _typical_and_outlier(problem, start)
    is_small = n * problem.d <= costs.LARGEST_GRADIENT_TABLE
    is_wide = isinstance(problem, FeatureProblem) and problem.is_sparse and problem.d > n
    has_tables = has_kernel(problem, PLAIN_SGD) and is_small and not is_wide
    most_tuned = min(most_epochs // 2, _MOST_TUNED)
    return ReportSettings(
        step_sizes=tuple(step_sizes),
        reference_step=reference_step,
        training_step=training_step,
        curvature=curvature,
        position=position,
        component=typical if component is None else component,
        outlier=outlier,
        batch_size=batch_size,
        steps=steps,
        replicas=replicas,
        epochs=costs.power_of_two(costs.WORK_FOR_A_RUN / work, _FEWEST_EPOCHS, most_epochs),
        points=9 if is_cheap else 3 if is_costly else 5,
        methods=("sgdo", "sgd", "svrg", "saga") if has_tables else ("sgdo", "sgd"),
        work=work,
        is_costly=is_costly,
        seed=options.seed,
        tuned_epochs=costs.power_of_two(
            costs.WORK_FOR_A_TUNED_RUN / work, _FEWEST_TUNED, most_tuned
        ),
    )


def curvature_scale(problem: Problem, start: Floats) -> float:
    """L or, where that is zero, infinite or unknown, a stand-in. No bound uses the stand-in."""
    if problem.L and math.isfinite(problem.L):
        return problem.L
    if isinstance(problem, FeatureProblem):
        return float(row_curvatures(problem).max()) + problem.l2 or 1.0
    rows = np.unique(np.linspace(0, problem.n - 1, _ROWS_PROBED).astype(int))
    points, size = np.tile(start, (len(rows), 1)), max(float(np.linalg.norm(start)), 1.0)
    gradients = problem.gradient(points, rows)
    changes, nudge = np.random.default_rng(0).normal(size=points.shape), _NUDGE * size
    for _ in range(_POWER_ITERATIONS):
        moves = nudge * changes / np.maximum(row_norms(changes), 1e-300)[:, None]
        changes = problem.gradient(problem.project(points + moves), rows) - gradients
    # The median, since a row on a kink shows a curvature of 1/nudge. A flat loss shows none.
    curvature = float(np.median(row_norms(changes))) / nudge
    return float(f"{max(curvature, row_norms(gradients).max() / size) or 1.0:.1g}")


def step_range(optimizer: Optimizer, curvature: float, steps: int) -> tuple[float, float, float]:
    """The smallest step size, the largest that may serve as the reference, and the largest."""
    if isinstance(optimizer, Adam):
        return _ADAM_SMALLEST, _ADAM_USUAL, _ADAM_LARGEST
    if isinstance(optimizer, SGD):
        curvature /= 1 - optimizer.momentum
    small = small_step_limit(curvature, steps)
    return min(1e-4, small / 100), 2 * small, 2 / curvature


def round_numbers(smallest: float, largest: float, multiples: tuple[float, ...]) -> list[float]:
    """Those multiples of the powers of ten, from `smallest` or less, and then `largest`."""
    powers = range(math.floor(math.log10(smallest)), math.ceil(math.log10(largest)))
    sizes = (float(f"{multiple}e{power}") for power in powers for multiple in multiples)
    return [*(size for size in sizes if size < 0.75 * largest), largest]
