"""How far the iterate drifts within an epoch, against the bound that the coupling gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.intervals import mean_limits, square_estimate
from coupling_lab.measurements import bounds
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.replicas import replica_count
from coupling_lab.measurements.variance import gap_and_distance, one_epoch_from
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem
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


def _missed_outliers(
    simulator: Simulator, source: Ordering, stops: Integers, replicas: int, confidence: float
) -> Floats:
    """What to add to each upper limit for rare, long gradients that the sample never met.

    Near either end of an epoch a few rows make the drift. The sum of the used rows' squared
    gradients has a known mean, so it shows what a sample has missed.
    """
    unit, used = simulator.typical_gradient, simulator.edges[stops]
    if source.name == "cyclic" or not unit:
        return np.zeros(len(stops))
    squares = (simulator.problem.gradient_distances(simulator.x0) / unit) ** 2

    def sums(chunk: range) -> Floats:
        met = squares[source.draw(chunk, np.zeros(1, dtype=np.int64))[:, 0]]
        return np.cumsum(met, axis=1)[:, used - 1] * (used > 0)

    sample = np.concatenate(list(map_in_order(sums, simulator.chunks(replicas))))
    _, lower, upper = mean_limits(sample, (1 - confidence) / 2)
    missed = np.maximum(np.maximum(used - upper, lower - used) - 1e-10 * used, 0.0)
    # Doubled, since the sum leaves out the cross terms and the gradients' change on the way.
    return 2 * missed * (simulator.schedule.largest * unit / simulator.batch_size) ** 2


@measurement(version=2)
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
    simulator = one_epoch_from(problem, step_size, x0, batch_size)
    if positions is None:
        positions = np.linspace(1, simulator.steps, 16).round().astype(int)
    stops = np.unique(checks.integers("positions", positions, 0, simulator.steps))
    replicas = replica_count(replicas, len(stops))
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
    allowances = _missed_outliers(simulator, source, stops, replicas, confidence)
    for position, sample, allowance in zip(stops, np.hstack(squares), allowances, strict=True):
        mean = square_estimate(sample, confidence, simulator.rounding(size, position))
        bound = bounds.drift_bound(step_sizes[0], premises["G"], gap, position)
        upper = mean.upper + allowance
        verdict = bounds.verdict(mean.lower, upper, bound)
        rows.append((step_sizes[0], position, mean.value, mean.lower, upper, bound, verdict))
    columns = ["step_size", "position", "drift", "lower", "upper", "bound", "verdict"]
    how = {"ordering": ordering, "replicas": replicas, "confidence": confidence, "G": G}
    return Drift(
        settings={**simulator.settings, "positions": stops, **how},
        seed=seed,
        table=pd.DataFrame(rows, columns=columns),
        **premises,
    )
