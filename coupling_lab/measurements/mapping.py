"""The distance's interval at every position and component."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.bracket import Jumps
from coupling_lab.coupling.forks import Cells, Forks
from coupling_lab.coupling.pairs import Place
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.base import Problem
from coupling_lab.sampling.effort import WORK_FOR_A_TAIL, Effort, Round, affordable_runs
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.runs import share_runs
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import Simulation, Start, run_options
from coupling_lab.theory import hypotheses
from coupling_lab.theory.premises import BoundedResult, GradientBound, checked_G, premises

_LARGEST_FULL_MAP = 2e7  # cells × d
_MOST_WORK_IN_OWN_RUNS = 1e8  # rows × steps × d: about as long as the largest full map
_LEAST_COST_OF_A_STEP = 20  # in coordinates: a shorter row is no faster
# Even tilted, only about one pair in forty has an outlier whose effect lasts until the swap.
_FEWEST_IN_OWN_RUNS = 1024
_GRID_POSITIONS, _SAMPLED_COMPONENTS = 16, 32


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CouplingMap(BoundedResult):
    """`lower` and `upper`, shaped (positions, components), hold W_p cell by cell, not together.

    They are the confidence limits of `mean_shift` and `pair_cost`. The verdict is "violated" only
    if `joint_lower`, which holds in all cells together, passes the bound.
    """

    step_size: float
    positions: Integers
    components: Integers
    lower: Floats
    upper: Floats
    joint_lower: Floats
    mean_shift: Floats
    pair_cost: Floats
    gradient_deviation: Floats  # ‖∇f_r − ∇F‖ at x0, for each of `components`
    bound: float
    sharp_bound: Floats  # for each of `positions`
    verdict: str
    replicas: Integers | None = None  # as drawn for a cell, at each of `positions`

    def top_rows(self, count: int = 10) -> pd.DataFrame:
        """The components that move the iterate most, with their cells' means over positions."""
        names = ("mean_shift", "lower", "upper")
        means = {name: getattr(self, name).mean(axis=0) for name in names}
        table = pd.DataFrame({"component": self.components, **means})
        table["gradient_deviation"] = self.gradient_deviation
        return table.nlargest(checks.integer("count", count, 1), "mean_shift").reset_index(
            drop=True
        )

    def _columns(self) -> dict[str, Any]:
        rows, columns = np.indices(self.lower.shape).reshape(2, -1)
        names = ("lower", "upper", "joint_lower", "mean_shift", "pair_cost")
        return {
            "position": self.positions[rows],
            "component": self.components[columns],
            **{name: getattr(self, name).ravel() for name in names},
            "bound": self.bound,
            "sharp_bound": self.sharp_bound[rows],
        }

    def _lines(self) -> list[str]:
        return [
            f"{len(self.positions)} positions × {len(self.components)} components; "
            "the intervals hold cell by cell",
            f"largest upper end {self.upper.max():.4g}, bound {self.bound:.4g}: {self.verdict}",
        ]


def _groups(trial: TrialRun, epoch: int, positions: Integers, replicas: int) -> list[Integers]:
    """The positive positions that share runs: first those that need no tilt of their own."""
    start = epoch * trial.simulation.steps
    times = start + positions[positions > 0]
    # A base's unused slots are never tilted, so they are no reason for runs of its own.
    groups = share_runs(trial, trial.row_law, times, replicas, used_only=True)
    return [group - start for group in groups]


def _is_small(trial: TrialRun, epoch: int, positions: Integers, rows: int, replicas: int) -> bool:
    """Whether that many rows are affordable at all of those positions."""
    problem, edges = trial.simulation.problem, trial.simulation.edges
    step_cost = max(problem.d, _LEAST_COST_OF_A_STEP)
    if problem.n**2 * step_cost > _LARGEST_FULL_MAP:
        return False
    slots = sum(edges[group[-1]] for group in _groups(trial, epoch, positions, replicas)[1:])
    return bool(rows * slots * step_cost <= _MOST_WORK_IN_OWN_RUNS)


class _AtAPosition(NamedTuple):
    cells: Floats  # the fields of `Cells`, stacked
    tail_index: float
    replicas: int


def _cells(
    trial: TrialRun, epoch: int, positions: Integers, rows: Integers, p: int, options: SampleOptions
) -> tuple[Floats, Integers]:
    """For rising positions: the fields of `Cells`, stacked, and the pairs that each cell got."""
    tails = options.tail, options.tail / (len(positions) * len(rows))
    found = {0: _AtAPosition(np.zeros((len(Cells._fields), len(rows))), 0.0, 0)}

    def one_round(own_tilts: bool, served: list[int], draw: Round) -> dict[int, _AtAPosition]:
        group = np.array(served)
        forks = Forks(trial, epoch, group, group if own_tilts else group[-1:], draw.size)
        jumps = Jumps.at(Place(trial.simulation, epoch, served[0]), trial)
        cells = forks.measure(rows, p, tails, jumps, draw.seed)
        each = zip(served, np.swapaxes(cells, 0, 1), cells.tail_index.mean(axis=1), strict=True)
        return {position: _AtAPosition(own, index, draw.size) for position, own, index in each}

    for index, group in enumerate(_groups(trial, epoch, positions, options.replicas)):
        if len(group):
            first = Place(trial.simulation, epoch, int(group[0]))
            first.require_resolved(trial.largest_norm)
            replicas = max(options.replicas, _FEWEST_IN_OWN_RUNS) if index else options.replicas
            last, work = first.time + group[-1] - group[0], WORK_FOR_A_TAIL / len(rows)
            affordable = affordable_runs(trial.simulation, last, work)
            effort = Effort(replicas, affordable, seeds.derive(options.seed, index))
            found |= effort.draw(partial(one_round, index > 0), group.tolist())[0]
    cells, _, counts = zip(*(found[position] for position in positions.tolist()), strict=True)
    return np.stack(cells, axis=1), np.array(counts)


def _default_components(trial: TrialRun, is_small: bool, seed: int) -> Integers:
    n, half = trial.simulation.problem.n, _SAMPLED_COMPONENTS // 2
    if is_small or n <= _SAMPLED_COMPONENTS:
        return np.arange(n)
    ranked = np.argsort(-trial.deviations[0], kind="stable")
    sample = np.random.default_rng(seeds.derive(seed, "sample")).permutation(ranked[half:])
    return np.sort(np.concatenate([ranked[:half], sample[:half]]))


@measurement(version=7)
def coupling_map(
    problem: Problem,
    step_size: StepSize,
    *,
    positions: Any = None,
    components: Any = None,
    epoch: int = 0,
    p: int = 2,
    replicas: int = 128,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    batch_size: int = 1,
    drop_last: bool = False,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> CouplingMap:
    """Bracket W_p in one epoch, between the mean shift and the pairs' cost, for many cells.

    By default the map is full where that is cheap.

    It is cheap while n² × max(d, 20) is at most 2e7. With outliers at a large step, positions need
    runs of their own, and the smaller map is then the default from about 200 rows on.

    Args:
        positions: a list; by default all, or else 16 evenly spaced
        components: a list; by default all, or else the 16 whose gradients deviate most and 16 more
        replicas: how many independent pairs in a cell, at least
        <shared arguments>

    >>> import coupling_lab as cl
    >>> cl.coupling_map(cl.example("linear"), 0.1, rng=0).top_rows(1)["component"].item()
    0
    """
    p, epoch = checks.one_of("p", p, (1, 2)), checks.integer("epoch", epoch, 0)
    simulation = Simulation(problem, step_size, epochs=epoch + 1, **run_options(locals()))
    options = SampleOptions.checked(checks.integer("replicas", replicas, 64), confidence, rng)
    G = checked_G(simulation, G)
    steps = simulation.steps
    asked = np.arange(steps) if positions is None else simulation.positions(positions)
    if components is not None:
        components = checks.integers("components", components, 0, problem.n - 1)
    last = Place(simulation, epoch, int(asked.max()))
    trial = TrialRun(simulation, last.time, options.seed)
    most_rows = problem.n if components is None else len(components)
    is_small = _is_small(trial, epoch, np.unique(asked), most_rows, options.replicas)
    grid = np.unique(np.linspace(0, steps - 1, _GRID_POSITIONS).round().astype(int))
    positions = grid if positions is None and not is_small else asked
    if components is None:
        components = _default_components(trial, is_small, options.seed)
    rows, row_of = np.unique(positions, return_inverse=True)
    columns, column_of = np.unique(components, return_inverse=True)
    numbers = len(positions) * (12 * len(components) + 8 * options.replicas + problem.d)
    checks.fits_in_memory("the map", 8 * numbers, "Choose fewer positions or components.")

    stacked, drawn = _cells(trial, epoch, rows, columns, p, options)
    cells = Cells(*stacked[:, row_of][:, :, column_of])
    given = premises(trial, last.step_size, G)
    given = given.assuming(*hypotheses.assumed_of_twins(simulation, last.step_size))
    bound = last.bound(given.G_for_bounds)
    sharp_bound = bound * (simulation.edges[positions] / problem.n) ** (1 / p)
    return CouplingMap(
        settings={**simulation.settings, "epoch": epoch, "p": p, **options.settings, "G": G},
        seed=options.seed,
        step_size=last.step_size,
        positions=positions,
        components=components,
        lower=cells.lower,
        upper=given.upper_limit(cells.upper, sharp_bound[:, None]),
        joint_lower=cells.joint_lower,
        mean_shift=cells.mean_shift,
        pair_cost=cells.pair_cost,
        gradient_deviation=trial.deviations[0][components],
        bound=bound,
        sharp_bound=sharp_bound,
        replicas=drawn[row_of],
        # "Holds" is wrong only if the one worst cell's limit fails, so it needs no correction.
        verdict=given.verdict(cells.joint_lower.max(), cells.upper.max(), bound),
        **given.noting(cells.upper).fields(),
    )
