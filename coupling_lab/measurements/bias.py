"""The bias of the next component's value and gradient, by the paired form."""

import math
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.coupling.history import History
from coupling_lab.coupling.pairs import Place
from coupling_lab.intervals import PowerSums, estimate, mean_limits
from coupling_lab.measurements.bias_result import IterateBias
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.orderings.draws import prefixes_avoiding
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem
from coupling_lab.results import Estimate
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.scores import mixed
from coupling_lab.simulation.setup import OrderingLike, Simulation, Start
from coupling_lab.simulation.tilting import boosts, draw_boosted
from coupling_lab.simulation.walk import chunks
from coupling_lab.theory import bounds
from coupling_lab.theory.premises import (
    GradientBound,
    checked_G,
    premises,
)

_TILTED_SLOTS = 0.75  # a mean, unlike a mean square, gains more from this than it risks
_TILTED_HISTORIES = 0.25  # the swap's row and slot are tilted already, and the weights multiply


def _sample(
    place: Place, pilot: Pilot, options: SampleOptions, unit: float
) -> tuple[Floats, PowerSums]:
    """For each pair: the value's change, the distance, and a lower bound on it. Also the change of
    the gradient, in multiples of `unit`."""
    simulation, problem, seed = place.simulation, place.simulation.problem, options.seed
    random = np.random.default_rng(seeds.derive(seed, "components"))
    # The value's bias comes from long gradients, and the gradient's also from high curvature.
    row_boosts = boosts(mixed(pilot.row_scores(2), pilot.row_scores(1), pilot.curvature_scores))
    drawn, _ = draw_boosted(row_boosts, options.replicas, random)
    slot_boosts = boosts(pilot.slot_gains(place.position), _TILTED_SLOTS)
    slots, slot_weights = draw_boosted(slot_boosts, options.replicas, random)
    history = History.at(place, pilot, 2, _TILTED_HISTORIES)
    reference = pilot.ends[0] if place.epoch else simulation.x0
    mean_gradient = problem.full_gradient(reference)

    def one_way(components: Integers, avoiding: Floats, using: Floats) -> tuple[Floats, Floats]:
        move = using - avoiding
        before, after = (problem.gradient(x, components) for x in (avoiding, using))
        rise = np.einsum("kj,kj->k", before, move) + problem.bregman(avoiding, move, components)
        expected = mean_gradient - problem.gradient(np.tile(reference, (len(move), 1)), components)
        shift = np.einsum("kj,kj->k", expected, move) / np.maximum(row_norms(expected), 1e-300)
        return np.column_stack([-rise, row_norms(move), shift]), before - after

    def measure(chunk: range) -> tuple[Floats, PowerSums]:
        components = drawn[chunk]
        stream = seeds.derive(seed, "prefix")
        orders = prefixes_avoiding(components, stream, chunk, problem.n, place.used)
        # An outlier after the swap changes the losses too, so all steps but the last are history.
        ends = np.full(len(chunk), simulation.edges[place.position - 1])
        avoided = components[:, None]
        state, earlier = history.draw(orders, ends, avoided, seed, chunk)
        likelihood = history.likelihoods(orders, ends, avoided, earlier)
        pairs = place.run_pairs(state, orders, slots[chunk], components)  # leaves the twins' orders
        twins_likelihood = history.likelihoods(orders, ends, pairs.displaced[:, None], earlier)
        # Read backwards, a pair is also one for the displaced component. Using it both ways
        # covers the outliers' half of the bias in that role, which uniform draws would miss.
        forward = one_way(components, pairs.avoiding, pairs.using)
        backward = one_way(pairs.displaced, pairs.using, pairs.avoiding)
        both_ways = (
            row_boosts[components] * likelihood + row_boosts[pairs.displaced] * twins_likelihood
        )
        weights = slot_weights[chunk] / both_ways
        scalars, changes = (
            weights[:, None] * (a + b) for a, b in zip(forward, backward, strict=True)
        )
        return scalars, PowerSums.of(changes / unit)

    scalars, sums = [], PowerSums(0, np.zeros((3, problem.d)), 0.0)
    for part, part_sums in map_in_order(
        measure, chunks(simulation, options.replicas, 3 * problem.d)
    ):
        scalars.append(part)
        sums += part_sums
    return np.concatenate(scalars), sums


def _norm_estimate(sums: PowerSums, scale: float, tail: float, noise: float) -> Estimate:
    """The norm of a mean vector. Its error is longest, for a given total variance, when all of
    that lies along one direction (Székely and Bakirov), which gives the radius."""
    mean, lower, upper = sums.limits(tail)
    radius = scale * np.linalg.norm(np.maximum(upper - mean, mean - lower)) + noise
    length = scale * float(np.linalg.norm(mean))
    unbiased = scale * math.sqrt(max(mean @ mean - sums.variance.sum() / (sums.count - 1), 0.0))
    return Estimate(unbiased, float(max(length - radius, 0.0)), float(length + radius))


@measurement(version=4)
def iterate_bias(
    problem: Problem,
    step_size: StepSize,
    *,
    position: float,
    epoch: int = 0,
    replicas: int = 4096,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> IterateBias:
    """Measure how far the next component's value and gradient are from F's, in expectation.

    >>> import coupling_lab as cl
    >>> bias = cl.iterate_bias(cl.example(), 0.01, position=0.5, rng=0)
    >>> 0 < bias.value_lower < bias.value_upper < bias.value_bound
    True
    """
    epoch = checks.integer("epoch", epoch, 0)
    parts: dict[str, Any] = {"optimizer": optimizer, "ordering": ordering, "batch_size": batch_size}
    simulation = Simulation(problem, step_size, epochs=epoch + 1, x0=x0, **parts)
    simulation.guard.require_curvature_resolved()
    place = Place(simulation, epoch, simulation.position(position))
    options, G = SampleOptions.checked(replicas, confidence, rng, 3), checked_G(simulation, G)
    q, L = place.share_already_used(), bounds.smoothness(problem)
    pilot = Pilot(simulation, place.time, place.position + simulation.steps, options.seed)
    unit = simulation.guard.typical_gradient or 1.0
    scalars, sums = np.zeros((2, 3)), PowerSums.of(np.zeros((2, problem.d)))
    if q:
        place.require_resolved(pilot.largest_norm)
        scalars, sums = _sample(place, pilot, options, unit)

    longest = float(np.max(pilot.gradient_norms))
    move_noise = 4 * q * rounding(pilot.largest_norm, place.position)
    gradient_noise = np.nan_to_num(L) * move_noise + 4 * q * ROUNDOFF * longest
    value, cost, shift = (
        estimate(mean_limits(q * column, options.tail), move_noise * scale)
        for column, scale in zip(scalars.T, (longest, 1.0, 1.0), strict=True)
    )
    gradient, low, high = sums.limits(options.tail / problem.d, joint=True)
    norm = _norm_estimate(sums, q * unit, options.tail, gradient_noise)
    given = premises(pilot, place.step_size, G)
    for_bounds = place.step_size, given.G_for_bounds, place.position
    sharp = float(bounds.coupling_bounds(simulation, *for_bounds, p=1)[1])
    least, most = max(value.lower, -value.upper, 0.0), max(value.upper, -value.lower)
    where = {"epoch": epoch, "position": place.position}
    return IterateBias(
        settings={**simulation.settings, **where, **options.settings, "G": G},
        seed=options.seed,
        step_size=place.step_size,
        value_bias=value.value,
        value_lower=value.lower,
        value_upper=value.upper,
        value_chain=given.G * cost.upper,
        value_bound=given.G * sharp,
        value_verdict=given.verdict(least, most, given.G * sharp),
        gradient_bias=q * unit * gradient,
        gradient_lower=q * unit * low - gradient_noise,
        gradient_upper=q * unit * high + gradient_noise,
        gradient_norm=norm,
        gradient_chain=L * cost.upper,
        gradient_bound=L * sharp,
        gradient_verdict=given.verdict(
            norm.lower, norm.upper if gradient.any() else 0.0, L * sharp
        ),
        mean_distance=Estimate(cost.value, max(shift.lower, 0.0), cost.upper),
        **given.fields(),
    )
