"""How far the iterate drifts within an epoch, against the bound that the coupling gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats
from coupling_lab.measurements import bounds
from coupling_lab.measurements.intervals import FEWEST_REPLICAS, square_estimate
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.variance import gap_and_distance
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem, require_problem, row_norms
from coupling_lab.results import table_lines
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import ORDERINGS, Ordering
from coupling_lab.simulation.schedules import StepSize


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Drift(bounds.BoundedResult):
    """E‖x_i − x_0‖² at each position, against 5iα²G² + 2iα(F(x_0) − F*)."""

    table: pd.DataFrame

    def _columns(self) -> dict[str, Any]:
        return {**dict(self.table.items()), **self._premise_columns()}

    def _lines(self) -> list[str]:
        return [*table_lines(self.table), *self._premise_lines()]


@measurement(version=1)
def drift(
    problem: Problem,
    step_size: StepSize,
    *,
    positions: Any = None,
    x0: Any = None,
    replicas: int = 1024,
    ordering: str = "reshuffle",
    batch_size: int = 1,
    confidence: float = 0.95,
    G: float | None = None,
    rng: seeds.Rng = None,
) -> Drift:
    """Measure E‖x_i − x_0‖² in one epoch from x0, which defaults to x*, at up to 16 positions."""
    require_problem(problem)
    simulator = Simulator(
        problem, step_size, problem.minimizer() if x0 is None else x0, 1, batch_size
    )
    if positions is None:
        positions = np.linspace(1, simulator.steps, 16).round().astype(int)
    stops = np.unique(checks.integers("positions", positions, 0, simulator.steps))
    replicas = checks.integer("replicas", replicas, FEWEST_REPLICAS)
    confidence, seed = checks.confidence_level(confidence), seeds.resolve_seed(rng)
    source = Ordering(checks.one_of("ordering", ordering, ORDERINGS), problem.n, seeds.derive(seed))
    G, step_sizes = bounds.optional_G(G), simulator.schedule.of_epoch(0)

    def run(chunk: range) -> tuple[Floats, float]:
        x = simulator.starts(len(chunk))
        pauses = [
            (row_norms(x - simulator.x0), met) for met in simulator.walk(x, source, chunk, stops)
        ]
        return np.array([lengths for lengths, _ in pauses]) ** 2, pauses[-1][1]

    squares, gradients = zip(*map_in_order(run, simulator.chunks(replicas)), strict=True)
    premises = bounds.premises(simulator, step_sizes, max(gradients), G)
    if ordering == "cyclic":
        premises["unmet"] += ("ordering: the cyclic order is not random",)
    gap, size = gap_and_distance(simulator)[0], float(np.linalg.norm(simulator.x0))
    rows = []
    for position, sample in zip(stops, np.hstack(squares), strict=True):
        mean = square_estimate(sample, confidence, simulator.rounding(size, position))
        bound = bounds.drift_bound(step_sizes[0], premises["G"], gap, position)
        verdict = bounds.verdict(mean.lower, mean.upper, bound)
        rows.append((step_sizes[0], position, mean.value, mean.lower, mean.upper, bound, verdict))
    columns = ["step_size", "position", "drift", "lower", "upper", "bound", "verdict"]
    how = {"ordering": ordering, "replicas": replicas, "confidence": confidence, "G": G}
    return Drift(
        settings={**simulator.settings, "positions": stops, **how},
        seed=seed,
        table=pd.DataFrame(rows, columns=columns),
        **premises,
    )
