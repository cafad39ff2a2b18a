"""The bias of the next component's value and gradient, by the paired form.

With r uniform, the value bias is q·E[f_r(base) − f_r(twin)], and the gradient's likewise. The noise
of that difference shrinks with the step size, where that of the definition would not.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.coupling.bracket import Jumps, spread
from coupling_lab.coupling.families import Drawn, Families, usual_families
from coupling_lab.coupling.pairs import Place
from coupling_lab.measurements.distance import repeat_lines
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.base import Problem
from coupling_lab.results import Estimate, caveat_columns, schedule_column
from coupling_lab.sampling.effort import Round
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.tilt import TILTED, draw_from
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import OrderingLike, Start, run_options
from coupling_lab.statistics.intervals import Moments, PowerSums, estimate
from coupling_lab.theory import bounds, hypotheses
from coupling_lab.theory.premises import (
    BoundedResult,
    GradientBound,
    checked_G,
    longest_gradient,
    premises,
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IterateBias(BoundedResult):
    """E f_σ(i)(x_i) − E F(x_i), the same for gradients, and the chain that bounds them:

        |value bias| ≤ value_chain = G × mean distance ≤ value_bound
        ‖gradient bias‖ ≤ gradient_chain = L × mean distance ≤ gradient_bound

    `gradient_lower` and `gradient_upper` hold in all coordinates together. `mean_distance` is the
    mean over components of W_1: its value is the pairs' cost, which errs on the high side, and the
    chains use its upper end.

    A user's own loop gives only the value bias, and the `repeat_noise` of its repeated runs.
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
    repeat_noise: float = math.nan
    replicas: int | None = None  # as drawn

    def _columns(self) -> dict[str, Any]:
        value = ("bias", "lower", "upper", "chain", "bound", "verdict")
        return {
            "step_size": self.step_size,
            **schedule_column(self.settings.get("step_size")),
            "epoch": self.settings["epoch"],
            "position": self.settings["position"],
            **{f"value_{name}": getattr(self, f"value_{name}") for name in value},
            **self.gradient_norm.columns("gradient_norm"),
            **{f"gradient_{name}": getattr(self, f"gradient_{name}") for name in value[3:]},
            **self.mean_distance.columns("mean_distance"),
            **({} if math.isnan(self.repeat_noise) else {"repeat_noise": self.repeat_noise}),
            **({} if self.replicas is None else {"replicas": self.replicas}),
            **caveat_columns(self),
        }

    def _lines(self) -> list[str]:
        value = Estimate(self.value_bias, self.value_lower, self.value_upper)
        if not self.gradient_bias.size:
            row, level = self.settings["component"], 100 * self.settings["confidence"]
            name = "value bias" if row is None else f"value bias of row {row} alone"
            found = f"{name} {value} with {level:g}% confidence; verdict: {self.value_verdict}"
            return [found, *repeat_lines(self.repeat_noise)]
        return [
            f"mean W_1 {self.mean_distance}",
            f"value bias {value}; G × distance {self.value_chain:.4g}; "
            f"bound {self.value_bound:.4g}: {self.value_verdict}",
            f"‖gradient bias‖ {self.gradient_norm}; L × distance {self.gradient_chain:.4g}; "
            f"bound {self.gradient_bound:.4g}: {self.gradient_verdict}",
        ]


class _Found(NamedTuple):
    value: Estimate
    distance: Estimate
    gradient: tuple[Floats, Floats, Floats]
    norm: Estimate
    replicas: int = 0


class _Sample(NamedTuple):
    """For each family: the fall of the loss, the move's length, its shift, and its base's distance
    from an ordinary run. Then the falls of the gradient, and the most by which loss, x and gradient
    differ between independent runs."""

    scalars: Floats
    masses: Floats
    gradients: PowerSums
    spreads: Floats
    rounding: float


class _Checked(NamedTuple):
    """A sample, with the tail indices of its losses' falls and of its moves."""

    sample: _Sample
    of_losses: float
    of_moves: float

    @property
    def tail_index(self) -> float:
        return max(self.of_losses, self.of_moves)


def _falls(problem: Problem, rows: Integers, base: Floats, twin: Floats) -> tuple[Floats, Floats]:
    """How much lower the rows' losses and gradients are at the twin, without cancellation."""
    move, before = twin - base, problem.gradient(base, rows)
    rise = np.einsum("kj,kj->k", before, move) + problem.bregman(base, move, rows)
    return -rise, before - problem.gradient(twin, rows)


def _sample(families: Families, replicas: int, seed: int, unit: float, jumps: Jumps) -> _Sample:
    place, trial, problem = families.place, families.trial, families.place.simulation.problem
    chances = TILTED * trial.row_law + (1 - TILTED) / problem.n
    chosen = draw_from(chances, replicas, np.random.default_rng(seeds.derive(seed, "rows")))
    reference = trial.points[-1 if place.epoch else 0]
    mean_gradient = problem.full_gradient(reference)

    def one_way(rows: Integers, base: Floats, twin: Floats) -> tuple[Floats, Floats]:
        loss, gradient = _falls(problem, rows, base, twin)
        expected = mean_gradient - problem.gradient(np.tile(reference, (len(rows), 1)), rows)
        shift = np.einsum("kj,kj->k", expected, twin - base) / np.maximum(
            row_norms(expected), 1e-300
        )
        return np.array([loss, row_norms(twin - base), shift]), gradient

    def measure(drawn: Drawn) -> _Sample:
        pairs, components, displaced = drawn.pairs, drawn.components, drawn.displaced
        base, weights = pairs.bases[0], pairs.weights / (problem.n * chances[components])
        scalars, gradients = np.zeros((3, len(base))), np.zeros(base.shape)
        for twin, rows, weight in zip(pairs.twins, displaced, weights, strict=True):
            # Read backwards, a pair is one for the displaced row. The mean gradient then cancels.
            for own, gradient in (one_way(components, base, twin), one_way(rows, twin, base)):
                scalars += weight / 2 * own
                gradients += weight[:, None] / 2 * gradient
        spreads, masses = np.zeros(3), weights.sum(axis=0)
        if jumps.possible or not pairs.moves.any():
            other = np.broadcast_to(trial.points[-1], base.shape)
            loss, gradient = _falls(problem, components, base, other)
            apart = np.abs(loss), row_norms(other - base), row_norms(gradient)
            spreads = np.array([spread(each, masses, 1) for each in apart])
        scalars = np.vstack([scalars / masses, row_norms(base - trial.points[-1])])
        return _Sample(scalars, masses, PowerSums.of(gradients / unit), spreads, pairs.rounding)

    chunks = families.map(measure, chosen, families.twins, seed)
    joined = next(chunks)
    for chunk in chunks:  # one at a time, since each holds several vectors
        joined = _Sample(
            np.hstack([joined.scalars, chunk.scalars]),
            np.append(joined.masses, chunk.masses),
            joined.gradients + chunk.gradients,
            np.maximum(joined.spreads, chunk.spreads),
            chunk.rounding,
        )
    return joined


def _norm(moments: Moments, tail: float, jump: float, noise: float) -> Estimate:
    """The norm of a mean vector. Its error is longest, for a given total variance, when all of
    that lies along one direction (Székely and Bakirov), which gives the radius."""
    each = jump / math.sqrt(len(moments.mean))
    mean, lower, upper = moments.limits(tail, (-each, each))
    radius = float(np.linalg.norm(np.maximum(upper - mean, mean - lower))) + noise
    length = float(np.linalg.norm(mean))
    unbiased = math.sqrt(max(mean @ mean - np.sum(moments.deviation**2) / (moments.count - 1), 0))
    return Estimate(unbiased, max(length - radius, 0.0), length + radius)


def _measure(place: Place, trial: TrialRun, options: SampleOptions) -> _Found:
    problem, q, tail = place.simulation.problem, place.q, options.tail
    unit, jumps = place.simulation.guard.typical_gradient or 1.0, Jumps.at(place, trial)
    families = Families(place, trial)

    def one_round(draw: Round) -> _Checked:
        sample = _sample(families, draw.size, draw.seed, unit, jumps)
        falls, moves, _, distances = sample.scalars
        of_losses = jumps.tail_index(falls, distances**2, sample.masses)
        return _Checked(sample, of_losses, jumps.tail_index(moves, distances, sample.masses))

    sample, of_losses, of_moves = families.effort(options.replicas, options.seed).draw_one(
        one_round
    )
    G, (loss_jump, apart, gradient_jump) = longest_gradient(trial), sample.spreads
    jump = jumps.size(apart, sample.scalars[1].any(), len(sample.masses), tail)
    if jump:
        # Across a kink a gradient jumps by up to 2G, however close the twins stay.
        has_kinks = math.inf == problem.L or (problem.L is None and not gradient_jump)
        gradient_jump = 2 * G if has_kinks else gradient_jump or (problem.L or 0.0) * jump
        loss_jump = loss_jump or G * jump

    scalars = zip(sample.scalars, (of_losses, of_moves, 0.0), strict=False)
    losses, lengths, shifts = (Moments.of(q * row, sample.masses, index) for row, index in scalars)
    move_noise = q * sample.rounding
    value = estimate(losses.limits(tail, (-q * loss_jump, q * loss_jump)), G * move_noise)
    cost = estimate(lengths.limits(tail, (0.0, q * jump)), move_noise)
    distance = replace(cost, lower=max(estimate(shifts.limits(tail), move_noise).lower, 0.0))

    # A gradient changes with the move, so it has the move's tail.
    gradients = replace(sample.gradients.moments().scaled(q * unit), tail_index=of_moves)
    gradient_jump *= q
    noise = np.nan_to_num(bounds.smoothness(problem)) * move_noise + 4 * q * ROUNDOFF * G
    # A coordinate that no family touched may hold what any other showed.
    reach = max(gradient_jump, gradients.extreme.max())
    mean, lower, upper = gradients.limits(tail / problem.d, (-reach, reach))
    norm = _norm(gradients, tail, gradient_jump, noise)
    return _Found(value, distance, (mean, lower - noise, upper + noise), norm, len(sample.masses))


@measurement(version=7)
def iterate_bias(
    problem: Problem,
    step_size: StepSize,
    *,
    position: float,
    epoch: int = 0,
    replicas: int | None = None,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    drop_last: bool = False,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> IterateBias:
    """Measure how far the next component's value and gradient are from F's, in expectation.

    A gradient jumps across a kink, so for the hinge and absolute losses the upper limit of the
    gradient's bias lies far above the truth.

    Args:
        replicas: how many independent base runs, each with up to 8 twins. By default as many as
            make 8,192 pairs: 1,024 once 32 steps have been taken.
        ordering: "reshuffle", "shuffle_once", "flip_flop" or "replacement"
        <shared arguments>

    >>> import coupling_lab as cl
    >>> bias = cl.iterate_bias(cl.example(), 0.01, position=0.5, rng=0)
    >>> 0 < bias.value_lower < bias.value_upper < bias.value_bound
    True
    """
    place = Place.checked(problem, step_size, epoch, position, **run_options(locals()))
    simulation = place.simulation
    simulation.guard.require_curvature_resolved()
    replicas = usual_families(place) if replicas is None else replicas
    options, G = SampleOptions.checked(replicas, confidence, rng, 3), checked_G(simulation, G)
    q, trial = place.q, TrialRun(simulation, place.time, options.seed)
    zero, origin = Estimate(0.0, 0.0, 0.0), np.zeros(problem.d)
    found = _measure(place, trial, options) if q else _Found(zero, zero, (origin,) * 3, zero)

    value, distance, (gradient, lower, upper), norm, drawn = found
    given, L = premises(trial, place.step_size, G), bounds.smoothness(problem)
    if q:
        given = given.assuming(*hypotheses.assumed_of_twins(simulation, place.step_size))
    sharp = q * place.bound(given.G_for_bounds)
    least, most = max(value.lower, -value.upper, 0.0), max(value.upper, -value.lower)
    where = {"epoch": place.epoch, "position": place.position}
    ceiling, value_bound, gradient_bound = given.upper_limit, given.G * sharp, L * sharp
    mean_distance = replace(distance, upper=float(ceiling(distance.upper, sharp)))
    return IterateBias(
        settings={**simulation.settings, **where, **options.settings, "G": G},
        seed=options.seed,
        step_size=place.step_size,
        value_bias=value.value,
        value_lower=-float(ceiling(-value.lower, value_bound)),
        value_upper=float(ceiling(value.upper, value_bound)),
        value_chain=given.G * mean_distance.upper,
        value_bound=value_bound,
        value_verdict=given.verdict(least, most, value_bound),
        gradient_bias=gradient,
        gradient_lower=-ceiling(-lower, gradient_bound),
        gradient_upper=ceiling(upper, gradient_bound),
        gradient_norm=replace(norm, upper=float(ceiling(norm.upper, gradient_bound))),
        gradient_chain=L * mean_distance.upper,
        gradient_bound=gradient_bound,
        gradient_verdict=given.verdict(norm.lower, norm.upper * gradient.any(), gradient_bound),
        mean_distance=mean_distance,
        replicas=drawn,
        **given.noting(value.upper, distance.upper).fields(),
    )
