"""The bias of the next batch's loss, by its cause. With σ′ an independent copy of the order σ:

    composition = E f_σ′(i)(x) − E F(x)         this position gets easier or harder rows
    dependence  = E f_σ(i)(x) − E f_σ′(i)(x)    the iterate knows what comes next

Where the ordering knows each row's chance of coming next, the mean over σ′ is exact. Elsewhere each
run gets a few copies of its own, so that the runs' scatter shows the copies' error too.

Much of one run's dependence is luck, as its next rows may simply be harder than the copies'. That
luck shows in any forecast of the rows' losses that can't know the order, where its mean is zero. So
the luck in three forecasts is subtracted, each by the share that leaves the least noise: other
runs' losses before the order was drawn, their change since, and how this run then differed.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import lsq_linear

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import DivergenceError
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk
from coupling_lab.statistics.gaps import composition, gap

# The terms that a run gives at each time.
LOSS, COMPOSITION, DEPENDENCE, LUCK, EXTREMES, TERMS = 0, 1, 2, slice(3, 6), slice(6, 8), 8
_FEWEST_COPIES, _MOST_COPIES = 2, 16
_WORK_OF_COPIES = 2**25  # for each run: about 15 ms
_RUNS_IN_A_FORECAST = 24  # their own noise then widens the limits by 2%


def may_come_next(simulation: Simulation, time: int) -> int:
    """How many of the coming slots hold rows that are equally likely to be in the next batch."""
    epoch, position = divmod(time, simulation.steps)
    is_uniform = not simulation.ordering.why_not_uniform(epoch, simulation.problem.n)
    stop = simulation.slots if is_uniform else simulation.edges[position + 1]
    return int(stop - simulation.edges[position])


def _next_slots(simulation: Simulation, time: int) -> slice:
    first = simulation.edges[time % simulation.steps]
    return slice(first, first + may_come_next(simulation, time))


def _copies_for_each_run(walk: Walk, replicas: int) -> int:
    """Fewer where they are costly, and for the runs that a sample takes beyond `replicas`."""
    simulation, ordering = walk.simulation, walk.simulation.ordering
    if ordering.sees_gradients:  # each copy then takes a run
        return _FEWEST_COPIES
    work = ordering.work_of_a_slot * simulation.slots * simulation.epochs
    count = min(_WORK_OF_COPIES // max(work, 1), _MOST_COPIES)
    return max(count * replicas // max(walk.replicas.stop, replicas), _FEWEST_COPIES)


def _copies(walk: Walk, times: Integers, count: int) -> dict[int, Integers]:
    """For each time at which the law is not known: the next batches of each run's copies."""
    simulation, ordering, steps = walk.simulation, walk.simulation.ordering, walk.simulation.steps
    batches: dict[int, list[Integers]] = {
        time: [] for time in times if not ordering.can_place(time // steps, simulation.problem.n)
    }
    for index in range(count if batches else 0):
        copy = Walk(simulation, seeds.derive(walk.orders_seed, "copy", index), walk.replicas)
        for time, found in batches.items():
            copy.skip_to(time // steps)
            found.append(copy.orders()[:, _next_slots(simulation, time)].copy())
    return {time: np.hstack(found) for time, found in batches.items()}


def _composition_at(
    simulation: Simulation, time: int, copies: Integers | None
) -> Callable[[Floats], Floats | float]:
    """From each run's losses, the gap of an independent batch at that position."""
    if copies is not None:
        return partial(composition, batch=copies)
    n = simulation.problem.n
    excess = simulation.ordering.row_chances(_next_slots(simulation, time), n) - 1 / n
    return (lambda losses: losses @ excess) if excess.any() else lambda _: 0.0


def _extreme_batches(losses: Floats, size: int) -> Floats:
    """The composition of the easiest batch that the rows can make, and of the hardest."""
    centred = np.sort(losses.mean(axis=0) - losses.mean())
    return np.array([centred[:size].mean(), centred[-size:].mean()])


def _mean_of_the_next_runs(losses: Floats) -> Floats:
    """For each run, over some that follow it in a ring.

    If all runs forecast each other, their terms would share one error that their scatter doesn't
    show, and a close fit of the shares would leave just that error.
    """
    runs, width = len(losses), min((len(losses) - 1) // 2, _RUNS_IN_A_FORECAST)
    if not width:
        return np.zeros(losses.shape)
    means = np.empty(losses.shape)
    means[0] = losses[1 : width + 1].sum(axis=0)
    for k in range(1, runs):
        np.subtract(losses[(k + width) % runs], losses[k], out=means[k])
        means[k] += means[k - 1]
    means /= width
    return means


def terms_along(times: Integers, replicas: int, walk: Walk) -> Floats:
    """The terms for each of the walk's runs at each time."""
    simulation, count = walk.simulation, _copies_for_each_run(walk, replicas)
    problem, ordering, steps = simulation.problem, simulation.ordering, simulation.steps
    found, copies = np.zeros((len(walk.x), len(times), TERMS)), _copies(walk, times, count)
    drawn, then = -1, []
    can_depend = ordering.is_random and not ordering.replaces
    for terms, time in zip(found.swapaxes(0, 1), times, strict=True):
        if can_depend and drawn != (start := ordering.drawn_in(time // steps, problem.n) * steps):
            losses = problem.all_losses(walk.advance_to(start))
            drawn, then = start, [losses, _mean_of_the_next_runs(losses)]
        losses = problem.all_losses(walk.advance_to(time))
        coming = walk.orders()[:, _next_slots(simulation, time)].astype(np.intp)
        terms[:, LOSS] = losses.mean(axis=1)
        if not ordering.is_random:  # every copy is then the order itself
            terms[:, COMPOSITION] = composition(losses, coming)
        if not can_depend:
            continue
        expected = _composition_at(simulation, time, copies.get(time))
        terms[:, COMPOSITION] = expected(losses)
        if time in copies:  # what one copy could add, if it had a batch that none was seen to have
            terms[:, EXTREMES] = _extreme_batches(losses, coming.shape[1]) / count
        if time > drawn:
            now, others, own_then, others_then = (
                gap(each, coming) - expected(each)
                for each in (losses, _mean_of_the_next_runs(losses), *then)
            )
            # Differences from one forecast keep the fit of the shares well conditioned.
            terms[:, DEPENDENCE] = now - others_then
            terms[:, LUCK] = np.c_[others_then, others - others_then, own_then - others_then]
    if not np.isfinite(found).all():
        raise DivergenceError("the run diverged: its losses overflow. Use a smaller step_size.")
    return found


def unseen_terms(terms: Floats, weights: Floats) -> Floats:
    """Those of two usual runs, but for one copy each with an extreme batch."""
    unseen = np.tile(np.average(terms, axis=0, weights=weights), (2, 1))
    unseen[:, COMPOSITION] += unseen[0, EXTREMES]
    return unseen


def mixes(terms: Floats, weights: Floats) -> dict[str, Floats]:
    """Each curve as a weighted sum of the terms, with the best shares of luck from −1 to 1."""
    noise = weights[:, None] * (terms - np.average(terms, axis=0, weights=weights))
    sizes = np.maximum(np.abs(noise).max(axis=0), 1e-150)
    units, noise = sizes[LUCK] / sizes[DEPENDENCE], noise / sizes
    shares = lsq_linear(noise[:, LUCK], noise[:, DEPENDENCE], (-units, units), "bvls").x / units
    each = np.eye(TERMS)
    dependence = each[DEPENDENCE] - shares @ each[LUCK]
    bias = each[COMPOSITION] + dependence
    return {
        "next_loss": each[LOSS] + bias,
        "loss": each[LOSS],
        "bias": bias,
        "composition": each[COMPOSITION],
        "dependence": dependence,
    }
