"""The distance's interval at every position and component."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.intervals import limits_from_sums
from coupling_lab.kernels.tallies import COST, PROXY, SHIFT
from coupling_lab.measurements import bounds
from coupling_lab.measurements.forks import Tile
from coupling_lab.measurements.influence import slot_influence
from coupling_lab.measurements.registry import measurement
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.schedules import StepSize

if TYPE_CHECKING:
    import pandas as pd

_LARGEST_FULL_MAP = 2e7  # cells × d
_GRID_POSITIONS, _SAMPLED_COMPONENTS = 16, 32


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CouplingMap(bounds.BoundedResult):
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

    def top_rows(self, count: int = 10) -> "pd.DataFrame":
        """The components that move the iterate most, with their cells' means over positions."""
        import pandas as pd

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


def _cells(
    simulator: Simulator, positions: Any, components: Any, deviations: Floats, seed: int
) -> tuple[Integers, Integers]:
    n, steps = simulator.problem.n, simulator.steps
    # Every component has a twin that takes n/2 steps on average, whatever the positions.
    small = n * n * max(simulator.problem.d, 20) <= _LARGEST_FULL_MAP
    if positions is None:
        grid = np.linspace(0, steps - 1, _GRID_POSITIONS).round().astype(int)
        positions = np.arange(steps) if small else np.unique(grid)
    if components is None and (small or n <= _SAMPLED_COMPONENTS):
        components = np.arange(n)
    elif components is None:
        ranked, half = np.argsort(-deviations, kind="stable"), _SAMPLED_COMPONENTS // 2
        sample = np.random.default_rng(seeds.derive(seed, "sample")).permutation(ranked[half:])
        components = np.sort(np.concatenate([ranked[:half], sample[:half]]))
    return (
        checks.integers("positions", positions, 0, steps - 1),
        checks.integers("components", components, 0, n - 1),
    )


def _tilings(positions: Integers, count: int, d: int) -> Iterator[tuple[slice, slice]]:
    stop = len(positions)
    while stop and positions[stop - 1] > 0:
        start = int(np.searchsorted(positions, positions[stop - 1] / 2))
        width = max(1, min(144, 2**22 // ((stop - start) * d)))
        yield from ((slice(start, stop), slice(k, k + width)) for k in range(0, count, width))
        stop = start


def _tile_limits(tile: Tile, tail: float, cells: int) -> Floats:
    """(lower, upper, joint lower, mean shift, pair cost) for the tile's cells."""
    simulator, p = tile.simulator, tile.p
    step_size = simulator.schedule.of_epoch(0)[: tile.positions[0]].max()
    simulator.require_resolved(step_size, tile.largest_norm, int(tile.positions[-1]))
    rounding = 4 * simulator.rounding(tile.largest_norm, int(tile.positions[-1]))
    shift, lower, _ = limits_from_sums(tile.sums[:, :, SHIFT], tail)
    joint = limits_from_sums(tile.sums[:, :, SHIFT], tail / cells)[1]
    cost, _, upper = limits_from_sums(tile.sums[:, :, COST], tail)
    # A cell that missed the rare spares or slots that matter shows it in the proxy.
    known, (seen, _, plausible) = tile.mean_proxy(), limits_from_sums(tile.sums[:, :, PROXY], tail)
    weight = np.where(known > plausible, 2.0, cost / np.maximum(seen, 1e-300))
    upper += weight * np.maximum(known - seen * (1 + 1e-9), 0.0)
    q = (simulator.edges[tile.positions] / simulator.problem.n)[:, None]
    lower, joint = (q * np.maximum(tile.unit * end - rounding, 0.0) for end in (lower, joint))
    upper = q ** (1 / p) * (tile.unit * upper ** (1 / p) + rounding * (upper > 0))
    return np.array([lower, upper, joint, q * tile.unit * shift, tile.unit * (q * cost) ** (1 / p)])


@measurement(version=3)
def coupling_map(
    problem: Problem,
    step_size: StepSize,
    *,
    positions: Any = None,
    components: Any = None,
    p: int = 2,
    replicas: int = 128,
    x0: Any = None,
    batch_size: int = 1,
    confidence: float = 0.95,
    G: float | None = None,
    rng: seeds.Rng = None,
) -> CouplingMap:
    """Bracket W_p in the first epoch, between the mean shift and the pairs' cost, for many cells.

    Every cell gets at least `replicas` pairs on average. By default a small problem gets the full
    map. A large one gets 16 positions and 32 components: the 16 whose gradients deviate most, and
    16 at random.
    """
    simulator = Simulator(problem, step_size, x0, 1, batch_size)
    p, replicas = checks.one_of("p", p, (1, 2)), checks.integer("replicas", replicas, 64)
    tail, seed = (1 - checks.confidence_level(confidence)) / 2, seeds.resolve_seed(rng)
    G, step_sizes = bounds.optional_G(G), simulator.schedule.of_epoch(0)
    deviations = simulator.gradient_deviations()
    positions, components = _cells(simulator, positions, components, deviations, seed)
    rows, row_of = np.unique(positions, return_inverse=True)
    columns, column_of = np.unique(components, return_inverse=True)
    cells = len(positions) * len(components)
    checks.fits_in_memory("the map", 100 * cells, "Choose fewer positions or components.")
    typical = simulator.typical_gradient or 1.0
    unit, scaled = step_sizes[0] * typical / batch_size, deviations / typical
    influence = slot_influence(simulator, 0, int(rows[-1]), "reshuffle", seed) if rows[-1] else rows
    memory = influence[::-batch_size] ** p
    limits = np.zeros((5, len(rows), len(columns)))

    def measure(place: tuple[slice, slice]) -> float:
        tile = Tile(simulator, rows[place[0]], columns[place[1]], scaled, memory, unit, p)
        limits[:, place[0], place[1]] = _tile_limits(tile.fill(replicas, seed), tail, cells)
        return tile.largest_gradient

    observed = max(map_in_order(measure, _tilings(rows, len(columns), problem.d)), default=0.0)
    lower, upper, joint, shift, cost = limits[:, row_of][:, :, column_of]
    premises = bounds.premises(simulator, step_sizes, observed, G)
    bound, sharp = bounds.coupling_bounds(simulator, step_sizes[0], premises["G"], positions, p)
    how = {"p": p, "replicas": replicas, "confidence": confidence, "G": G}
    return CouplingMap(
        settings={**simulator.settings, **how},
        seed=seed,
        step_size=float(step_sizes[0]),
        positions=positions,
        components=components,
        lower=lower,
        upper=upper,
        joint_lower=joint,
        mean_shift=shift,
        pair_cost=cost,
        gradient_deviation=deviations[components],
        bound=float(bound),
        sharp_bound=sharp,
        # "Holds" is wrong only if the one worst cell's limit fails, so it needs no correction.
        verdict=bounds.verdict(joint.max(), upper.max(), bound),
        **premises,
    )
