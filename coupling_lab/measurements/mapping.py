"""The distance's interval at every position and component."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.cells import measure_cells, run_groups
from coupling_lab.coupling.forks import Cells
from coupling_lab.coupling.pairs import Place
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import Simulation, Start
from coupling_lab.theory import bounds
from coupling_lab.theory.premises import BoundedResult, GradientBound, checked_G, premises

_LARGEST_FULL_MAP = 2e7  # cells × d
_MOST_WORK_IN_OWN_RUNS = 1e8  # rows × steps × d: about as long as the largest full map
_LEAST_COST_OF_A_STEP = 20  # in coordinates: a shorter row is no faster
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
            *self._premise_lines(),
        ]


def _is_small(
    pilot: Pilot, epoch: int, positions: Integers, rows: int, p: int, replicas: int
) -> bool:
    """Whether that many rows are affordable at all of those positions."""
    problem, edges = pilot.simulation.problem, pilot.simulation.edges
    step_cost = max(problem.d, _LEAST_COST_OF_A_STEP)
    if problem.n**2 * step_cost > _LARGEST_FULL_MAP:
        return False
    groups = run_groups(pilot, epoch, positions[positions > 0], p, replicas)
    return bool(rows * edges[np.unique(groups)].sum() * step_cost <= _MOST_WORK_IN_OWN_RUNS)


def _default_components(pilot: Pilot, is_small: bool, seed: int) -> Integers:
    n, half = pilot.simulation.problem.n, _SAMPLED_COMPONENTS // 2
    if is_small or n <= _SAMPLED_COMPONENTS:
        return np.arange(n)
    ranked = np.argsort(-pilot.start_deviations, kind="stable")
    sample = np.random.default_rng(seeds.derive(seed, "sample")).permutation(ranked[half:])
    return np.sort(np.concatenate([ranked[:half], sample[:half]]))


@measurement(version=4)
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
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> CouplingMap:
    """Bracket W_p in one epoch, between the mean shift and the pairs' cost, for many cells.

    Every cell gets at least `replicas` pairs. By default the map is full where that is cheap, and
    otherwise has 16 positions and 32 components: the 16 whose gradients deviate most, and 16 at
    random.

    >>> import coupling_lab as cl
    >>> cl.coupling_map(cl.example("linear"), 0.1, rng=0).top_rows(1)["component"].item()
    0
    """
    p, epoch = checks.one_of("p", p, (1, 2)), checks.integer("epoch", epoch, 0)
    simulation = Simulation(
        problem, step_size, epochs=epoch + 1, x0=x0, optimizer=optimizer, batch_size=batch_size
    )
    options = SampleOptions.checked(checks.integer("replicas", replicas, 64), confidence, rng)
    G = checked_G(simulation, G)
    steps = simulation.steps
    asked = np.arange(steps) if positions is None else simulation.positions(positions)
    if components is not None:
        components = checks.integers("components", components, 0, problem.n - 1)
    last = Place(simulation, epoch, int(asked.max()))
    pilot = Pilot(simulation, last.time, last.position + steps, options.seed)
    most_rows = problem.n if components is None else len(components)
    is_small = _is_small(pilot, epoch, np.unique(asked), most_rows, p, options.replicas)
    grid = np.unique(np.linspace(0, steps - 1, _GRID_POSITIONS).round().astype(int))
    positions = grid if positions is None and not is_small else asked
    if components is None:
        components = _default_components(pilot, is_small, options.seed)
    rows, row_of = np.unique(positions, return_inverse=True)
    columns, column_of = np.unique(components, return_inverse=True)
    numbers = len(positions) * (12 * len(components) + 8 * options.replicas + problem.d)
    checks.fits_in_memory("the map", 8 * numbers, "Choose fewer positions or components.")

    limits = np.zeros((len(Cells._fields), len(rows), len(columns)))
    if last.position:
        Place(simulation, epoch, int(rows[rows > 0][0])).require_resolved(pilot.largest_norm)
        last.require_resolved(pilot.largest_norm)
        limits[:, rows > 0] = measure_cells(
            pilot, epoch, rows[rows > 0], columns, p, options.replicas, options.tail, options.seed
        )
    cells = Cells(*limits[:, row_of][:, :, column_of])
    given = premises(pilot, last.step_size, G)
    bound, sharp = bounds.coupling_bounds(
        simulation, last.step_size, given.G_for_bounds, positions, p
    )
    return CouplingMap(
        settings={**simulation.settings, "epoch": epoch, "p": p, **options.settings, "G": G},
        seed=options.seed,
        step_size=last.step_size,
        positions=positions,
        components=components,
        **cells._asdict(),
        gradient_deviation=pilot.start_deviations[components],
        bound=bound,
        sharp_bound=sharp,
        # "Holds" is wrong only if the one worst cell's limit fails, so it needs no correction.
        verdict=given.verdict(cells.joint_lower.max(), cells.upper.max(), bound),
        **given.fields(),
    )
