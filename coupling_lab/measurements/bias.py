"""The bias of the next component's value and gradient, by the paired form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.intervals import (
    limits_from_sums,
    mean_estimate,
    power_sums,
)
from coupling_lab.measurements import bounds
from coupling_lab.measurements.influence import favouring, slot_influence
from coupling_lab.measurements.pairs import draw_pairs, share_already_used
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.replicas import replica_count
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem
from coupling_lab.results import Estimate
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.schedules import StepSize


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IterateBias(bounds.BoundedResult):
    """E f_σ(i)(x_i) − E F(x_i), the same for gradients, and the chain that bounds them:

        |value bias| ≤ value_chain = G × mean distance ≤ value_bound
        ‖gradient bias‖ ≤ gradient_chain = L × mean distance ≤ gradient_bound

    `gradient_lower` and `gradient_upper` hold in all coordinates together. `mean_distance` is the
    mean over components of W_1: its value is the pairs' cost, which errs on the high side, and the
    chains use its upper end.
    """

    step_size: float
    value_bias: float
    value_lower: float
    value_upper: float
    value_chain: float
    value_bound: float
    value_verdict: str
    gradient_bias: Floats
    gradient_lower: Floats
    gradient_upper: Floats
    gradient_norm: Estimate
    gradient_chain: float
    gradient_bound: float
    gradient_verdict: str
    mean_distance: Estimate

    def _columns(self) -> dict[str, Any]:
        value = ("bias", "lower", "upper", "chain", "bound", "verdict")
        return {
            "step_size": self.step_size,
            "epoch": self.settings["epoch"],
            "position": self.settings["position"],
            **{f"value_{name}": getattr(self, f"value_{name}") for name in value},
            **self.gradient_norm.columns("gradient_norm"),
            **{f"gradient_{name}": getattr(self, f"gradient_{name}") for name in value[3:]},
            **self.mean_distance.columns("mean_distance"),
            **self._premise_columns(),
        }

    def _lines(self) -> list[str]:
        value = Estimate(self.value_bias, self.value_lower, self.value_upper)
        return [
            f"mean W_1 {self.mean_distance}",
            f"value bias {value}; G × distance {self.value_chain:.4g}; "
            f"bound {self.value_bound:.4g}: {self.value_verdict}",
            f"‖gradient bias‖ {self.gradient_norm}; L × distance {self.gradient_chain:.4g}; "
            f"bound {self.gradient_bound:.4g}: {self.gradient_verdict}",
            *self._premise_lines(),
        ]


@dataclass(frozen=True)
class _Sample:
    scalars: Floats  # for each pair: the value's change, the distance, and a lower bound on it
    gradient_sums: Floats  # of powers, for each coordinate
    largest_gradient: float = 0.0
    largest_norm: float = 0.0


def _sample(
    simulator: Simulator, where: tuple[int, int, str], replicas: int, unit: float, seed: int
) -> _Sample:
    problem, (epoch, position, ordering) = simulator.problem, where
    # A few outlying rows can carry most of the bias, so they are drawn more often and reweighted.
    squares = simulator.gradient_deviations() ** 2
    boosts = (1 + squares / squares.mean()) / 2 if squares.any() else np.ones(problem.n)
    random = np.random.default_rng(seeds.derive(seed, "components"))
    drawn = random.choice(problem.n, replicas, p=boosts / boosts.sum())
    # So are the slots that the iterate remembers best.
    influence = slot_influence(simulator, epoch, position, ordering, seed)
    drawn_slots, slot_boosts = favouring(influence, replicas, random)
    mean_gradient = problem.full_gradient(simulator.x0)

    def one_side(components: Integers, unmet: Floats, met: Floats) -> tuple[Floats, Floats, float]:
        move = met - unmet
        before, after = (problem.gradient(x, components) for x in (unmet, met))
        rise = np.einsum("kj,kj->k", before, move) + problem.bregman(unmet, move, components)
        pull = mean_gradient - problem.gradient(simulator.starts(len(move)), components)
        shift = np.einsum("kj,kj->k", pull, move) / np.maximum(row_norms(pull), 1e-300)
        largest = max(row_norms(before).max(), row_norms(after).max())
        return np.column_stack([-rise, row_norms(move), shift]), before - after, largest

    def measure(chunk: range) -> _Sample:
        components, slots = drawn[chunk.start : chunk.stop], drawn_slots[chunk.start : chunk.stop]
        pairs = draw_pairs(simulator, epoch, position, components, slots, ordering, seed, chunk)
        # Read backwards, a pair is also one for the displaced component. Using it both ways
        # covers the outliers' half of the bias in that role, which uniform draws would miss.
        forward = one_side(components, pairs.without, pairs.within)
        backward = one_side(pairs.displaced, pairs.within, pairs.without)
        weights = 1 / (slot_boosts[chunk] * (boosts[components] + boosts[pairs.displaced]))[:, None]
        return _Sample(
            weights * (forward[0] + backward[0]),
            power_sums(weights * (forward[1] + backward[1]) / unit),
            max(pairs.largest_gradient, forward[2], backward[2]),
            simulator.largest_norm(pairs.without),
        )

    scalars, sums, gradient, norm = [], np.zeros((problem.d, 4)), 0.0, 0.0
    for part in map_in_order(measure, simulator.chunks(replicas, extra=3 * problem.d)):
        scalars.append(part.scalars)
        sums += part.gradient_sums
        gradient, norm = max(gradient, part.largest_gradient), max(norm, part.largest_norm)
    return _Sample(np.concatenate(scalars), sums, float(gradient), norm)


def _norm_estimate(sums: Floats, scale: float, confidence: float, rounding: float) -> Estimate:
    """The norm of a mean vector. Its error is longest, for a given total variance, when all of
    that lies along one direction (Székely and Bakirov), which gives the radius."""
    mean, lower, upper = limits_from_sums(sums, (1 - confidence) / 2)
    radius = scale * np.linalg.norm(np.maximum(upper - mean, mean - lower)) + rounding
    count = sums[0, 0]
    noise = np.sum(sums[:, 2] / count - mean**2) / (count - 1)
    length = scale * float(np.linalg.norm(mean))
    unbiased = scale * float(np.sqrt(max(mean @ mean - noise, 0.0)))
    return Estimate(unbiased, float(max(length - radius, 0.0)), float(length + radius))


@measurement(version=3)
def iterate_bias(
    problem: Problem,
    step_size: StepSize,
    *,
    position: int,
    epoch: int = 0,
    replicas: int = 4096,
    x0: Any = None,
    ordering: str = "reshuffle",
    batch_size: int = 1,
    confidence: float = 0.95,
    G: float | None = None,
    rng: seeds.Rng = None,
) -> IterateBias:
    """Measure how far the next component's value and gradient are from F's, in expectation."""
    epoch = checks.integer("epoch", epoch, 0)
    simulator = Simulator(problem, step_size, x0, epoch + 1, batch_size)
    simulator.require_curvature_resolved()
    position = checks.integer("position", position, 0, simulator.steps - 1)
    replicas = replica_count(replicas, 3)
    confidence, seed = checks.confidence_level(confidence), seeds.resolve_seed(rng)
    q, G = share_already_used(simulator, ordering, epoch, position), bounds.optional_G(G)
    step_sizes, L = simulator.schedule.of_epoch(epoch), bounds.smoothness(simulator)
    unit = simulator.typical_gradient or 1.0
    sample = _Sample(np.zeros((2, 3)), power_sums(np.zeros((2, problem.d))))
    if q:
        sample = _sample(simulator, (epoch, position, ordering), replicas, unit, seed)
        simulator.require_resolved(step_sizes[:position].max(), sample.largest_norm, position)
    blur = 4 * q * simulator.rounding(sample.largest_norm, position)
    gradient_blur = np.nan_to_num(L) * blur + 4 * q * ROUNDOFF * sample.largest_gradient
    value = mean_estimate(q * sample.scalars[:, 0], confidence, blur * sample.largest_gradient)
    cost, shift = (mean_estimate(q * sample.scalars[:, k], confidence, blur) for k in (1, 2))
    gradient, low, high = limits_from_sums(sample.gradient_sums, (1 - confidence) / 2 / problem.d)
    norm = _norm_estimate(sample.gradient_sums, q * unit, confidence, gradient_blur)
    premises = bounds.premises(simulator, step_sizes, sample.largest_gradient, G)
    sharp = float(bounds.coupling_bounds(simulator, step_sizes[0], premises["G"], position, 1)[1])
    least, most = max(value.lower, -value.upper, 0.0), max(value.upper, -value.lower)
    where = {"epoch": epoch, "position": position, "ordering": ordering}
    how = {"replicas": replicas, "confidence": confidence, "G": G}
    return IterateBias(
        settings={**simulator.settings, **where, **how},
        seed=seed,
        step_size=float(step_sizes[0]),
        value_bias=value.value,
        value_lower=value.lower,
        value_upper=value.upper,
        value_chain=premises["G"] * cost.upper,
        value_bound=premises["G"] * sharp,
        value_verdict=bounds.verdict(least, most, premises["G"] * sharp),
        gradient_bias=q * unit * gradient,
        gradient_lower=q * unit * low - gradient_blur,
        gradient_upper=q * unit * high + gradient_blur,
        gradient_norm=norm,
        gradient_chain=L * cost.upper,
        gradient_bound=L * sharp,
        gradient_verdict=bounds.verdict(
            norm.lower, norm.upper if gradient.any() else 0.0, L * sharp
        ),
        mean_distance=Estimate(cost.value, max(shift.lower, 0.0), cost.upper),
        **premises,
    )
