"""Where a report measures, and how hard. It follows from the problem and options, never a clock."""

import argparse
import math
from dataclasses import dataclass

import numpy as np

from coupling_lab import checks
from coupling_lab.exponents import small_step_limit
from coupling_lab.intervals import FEWEST_REPLICAS
from coupling_lab.problems.linear import LinearProblem
from coupling_lab.report.prose import number
from coupling_lab.report.subject import Subject

_EXAMPLE_COMPONENT = 3
# Costs, in multiples of one entry of a dense row. Batches run on the sparse kernel too.
_SPARSE_ENTRY, _STEP_OVERHEAD, _TRANSPORT_COST = 10, 20, 100
_WORK_FOR_A_SETTING, _WORK_FOR_A_RUN = 2e9, 2.5e8
_MOST_REPLICAS, _MOST_EPOCHS = 4096, 1024
_LARGEST_GRADIENT_TABLE = 2e6  # n × d, which SVRG and SAGA pay in every epoch


@dataclass(frozen=True)
class Plan:
    """`steps` counts the steps in an epoch, and `epochs` the epochs in the longest run."""

    step_sizes: tuple[float, ...]
    reference_step: float
    position: int
    component: int
    batch_size: int
    steps: int
    replicas: int
    epochs: int
    points: int
    methods: tuple[str, ...]
    seed: int

    def fewer_replicas(self, divisor: int, least: int = FEWEST_REPLICAS) -> int:
        return max(self.replicas // divisor, least)


def _power_of_two(affordable: float, least: int, most: int) -> int:
    return int(np.clip(2 ** math.floor(math.log2(affordable)), least, most))


def _work_of_a_replica(problem: LinearProblem, batch_size: int) -> float:
    entry = _SPARSE_ENTRY if problem.is_sparse or batch_size > 1 else 1
    stored_entries = problem.X.size
    return entry * stored_entries + _STEP_OVERHEAD * problem.n + _TRANSPORT_COST * problem.d


def _default_step_sizes(curvature: float, steps: int, multiples: tuple[int, ...]) -> list[float]:
    """Round numbers, from well inside the range of small steps up to 2/L."""
    lowest = min(-4, math.floor(math.log10(small_step_limit(curvature, steps) / 100)))
    powers = range(lowest, math.ceil(math.log10(2 / curvature)))
    sizes = (float(f"{multiple}e{power}") for power in powers for multiple in multiples)
    return [*(size for size in sizes if size < 1.5 / curvature), 2 / curvature]


def _typical_component(problem: LinearProblem) -> int:
    start = np.zeros(problem.d)
    deviations = problem.gradient_distances(start, problem.full_gradient(start))
    filled = np.flatnonzero(problem.squared_rows > 0)
    return int(filled[np.argsort(deviations[filled], kind="stable")[len(filled) // 2]])


def make_plan(subject: Subject, args: argparse.Namespace) -> Plan:
    problem = subject.problem
    batch_size = checks.integer("--batch-size", args.batch_size, 1, problem.n - 1)
    steps = -(-problem.n // batch_size)
    position = steps // 2 if args.position is None else args.position
    component = args.component
    if component is None:
        component = _EXAMPLE_COMPONENT if args.data is None else _typical_component(problem)
    work = _work_of_a_replica(problem, batch_size)
    replicas = _power_of_two(_WORK_FOR_A_SETTING / work, 128, _MOST_REPLICAS)
    is_cheap = replicas == _MOST_REPLICAS and not args.quick
    defaults = _default_step_sizes(subject.curvature, steps, (1, 3) if is_cheap else (1,))
    step_sizes = sorted(set(args.step_sizes or defaults))
    small = [s for s in step_sizes if s <= 2 * small_step_limit(subject.curvature, steps)]
    has_tables = problem.n * problem.d <= _LARGEST_GRADIENT_TABLE
    return Plan(
        step_sizes=tuple(step_sizes),
        reference_step=max(small, default=step_sizes[0]),
        position=checks.integer("--position", position, 0, steps - 1),
        component=checks.integer("--component", component, 0, problem.n - 1),
        batch_size=batch_size,
        steps=steps,
        replicas=args.replicas or (128 if args.quick else replicas),
        epochs=16 if args.quick else _power_of_two(_WORK_FOR_A_RUN / work, 16, _MOST_EPOCHS),
        points=9 if is_cheap else 5,
        methods=("sgdo", "sgd", "svrg", "saga") if has_tables else ("sgdo", "sgd"),
        seed=args.seed,
    )


def describe_plan(plan: Plan, subject: Subject, args: argparse.Namespace) -> dict[str, str]:
    component = f"{plan.component}, counted from 0"
    if subject.lines is not None:
        component += f", which is line {subject.lines[plan.component]} of the file"
        if args.component is None:
            component += ". Of the rows with features, it has the median ‖∇fᵣ − ∇F‖ at the start"
    effort = "Cut short by --quick" if args.quick else "The defaults fall as the problem grows"
    short = subject.problem.n % plan.batch_size
    return {
        "step sizes": f"{len(plan.step_sizes)}, from {number(plan.step_sizes[0])} to "
        f"{number(plan.step_sizes[-1])}. Figures at a single step size use "
        f"{number(plan.reference_step)}, unless their title gives another.",
        "start": "x = 0, unless a section says that it starts at or near x*.",
        "batch size": f"{plan.batch_size}, so an epoch has {plan.steps:,} steps."
        + (f" The last step takes the mean of the {short} left." if short else ""),
        "position": f"{plan.position:,} steps into the first epoch.",
        "component": f"{component}.",
        "effort": f"{plan.replicas:,} replicas for each distance and bias, and runs of up to "
        f"{plan.epochs:,} epochs for the rate. {effort}. Each section states its own replicas.",
        "seed": f"{plan.seed}.",
    }
