"""The bias of the next batch's loss, split by its cause. Let σ′ be an independent copy of the order:

    composition = E f_σ′(i)(x) − E F(x)         this position gets easier or harder rows
    dependence  = E f_σ(i)(x) − E f_σ′(i)(x)    the iterate knows what comes next

Where the ordering knows each row's chance of coming next, the mean over σ′ is exact. Elsewhere each
run gets a few copies of its own, so that the runs' scatter also shows the copies' error.

Much of a run's dependence is luck, as its next rows may simply be harder than the copies'. That
shows in a forecast of the rows' losses which can't know the order, and is subtracted. The forecast
is the other runs' mean at an earlier time, plus a share of their change since then, plus a share of
how this run differed from them then. Any shares leave the mean as it is.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import lsq_linear

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import DivergenceError
from coupling_lab.gaps import composition, gap, mean_of_others
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk

# What a run gives at each time. The luck, with one term for each forecast, has mean zero.
LOSS, COMPOSITION, DEPENDENCE, LUCK, EXTREMES, TERMS = 0, 1, 2, slice(3, 6), slice(6, 8), 8
_FEWEST_COPIES, _MOST_COPIES = 2, 16
_WORK_OF_COPIES = 2**25  # for each run: about 15 ms


def may_come_next(simulation: Simulation, time: int) -> int:
    """How many of the coming slots hold rows that are equally likely to be in the next batch."""
    epoch, position = divmod(time, simulation.steps)
    is_uniform = not simulation.ordering.why_not_uniform(epoch, simulation.problem.n)
    stop = simulation.slots if is_uniform else simulation.edges[position + 1]
    return int(stop - simulation.edges[position])


def _next_slots(simulation: Simulation, time: int) -> slice:
    first = simulation.edges[time % simulation.steps]
    return slice(first, first + may_come_next(simulation, time))


def _copies_for_each_run(simulation: Simulation) -> int:
    ordering = simulation.ordering
    if ordering.sees_gradients:  # each copy then takes a run
        return _FEWEST_COPIES
    work = ordering.work_of_a_slot * simulation.slots * simulation.epochs
    return int(np.clip(_WORK_OF_COPIES // max(work, 1), _FEWEST_COPIES, _MOST_COPIES))


def _copies(walk: Walk, times: Integers) -> dict[int, Integers]:
    """For each time at which the law is not known: the next batches of each run's copies."""
    simulation, ordering, n = walk.simulation, walk.simulation.ordering, walk.simulation.problem.n
    steps = simulation.steps
    batches: dict[int, list[Integers]] = {
        time: [] for time in times if not ordering.can_place(time // steps, n)
    }
    for index in range(_copies_for_each_run(simulation) if batches else 0):
        copy = Walk(simulation, seeds.derive(walk.orders_seed, "copy", index), walk.replicas)
        for time, found in batches.items():
            copy.skip_to(time // steps)
            found.append(copy.orders()[:, _next_slots(simulation, time)].copy())
    return {time: np.hstack(found) for time, found in batches.items()}


def _composition_at(
    simulation: Simulation, time: int, copies: Integers | None
) -> Callable[[Floats], Floats]:
    if copies is not None:
        return partial(composition, batch=copies)
    n = simulation.problem.n
    excess = simulation.ordering.row_chances(_next_slots(simulation, time), n) - 1 / n
    return lambda losses: losses @ excess


def _extreme_batches(losses: Floats, size: int, copies: int) -> tuple[float, float]:
    """How far one copy with the easiest or the hardest batch would move a run's composition."""
    centred = np.sort(losses.mean(axis=0) - losses.mean())
    return centred[:size].mean() / copies, centred[-size:].mean() / copies


def terms_along(times: Integers, walk: Walk) -> Floats:
    """The `TERMS` for each replica and time."""
    simulation = walk.simulation
    problem, ordering, steps = simulation.problem, simulation.ordering, simulation.steps
    found, copies = np.zeros((len(walk.x), len(times), TERMS)), _copies(walk, times)
    start, others_then, own_then = -1, np.zeros(0), np.zeros(0)
    can_depend = ordering.is_random and not ordering.replaces
    for terms, time in zip(found.swapaxes(0, 1), times, strict=True):
        if can_depend and start != (since := ordering.drawn_in(time // steps, problem.n) * steps):
            start, then = since, problem.all_losses(walk.advance_to(since))
            others_then = mean_of_others(then)
            own_then = then - others_then
        losses = problem.all_losses(walk.advance_to(time))
        coming = walk.orders()[:, _next_slots(simulation, time)]
        terms[:, LOSS] = losses.mean(axis=1)
        if not ordering.is_random:
            terms[:, COMPOSITION] = composition(losses, coming)
        if not can_depend:
            continue
        expected = _composition_at(simulation, time, copies.get(time))
        terms[:, COMPOSITION] = expected(losses)
        if time in copies:
            size = coming.shape[1]
            terms[:, EXTREMES] = _extreme_batches(losses, size, copies[time].shape[1] // size)
        if time > start:
            forecasts = others_then, mean_of_others(losses) - others_then, own_then
            excess = [gap(f, coming) - expected(f) for f in (losses - others_then, *forecasts)]
            terms[:, DEPENDENCE], terms[:, LUCK] = excess[0], np.transpose(excess[1:])
    if not np.isfinite(found).all():
        raise DivergenceError("the run diverged: its losses overflow. Use a smaller step_size.")
    return found


def mixes(terms: Floats, weights: Floats) -> dict[str, Floats]:
    """Each curve as a sum of the terms, with the shares of luck that make it sharpest."""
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
