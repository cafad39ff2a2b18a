"""The distance between the iterate's law and its conditional law, as an interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.coupling.interval import Bracket, bracket_to_precision, brackets
from coupling_lab.coupling.local import LocalBound
from coupling_lab.coupling.observables import ITERATE, LOSS, Observe, observable, observable_name
from coupling_lab.coupling.pairs import Place
from coupling_lab.coupling.sampler import PairSampler
from coupling_lab.coupling.worst import worst_row
from coupling_lab.intervals import FEWEST_REPLICAS
from coupling_lab.measurements.distance_result import CouplingDistance
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.parallel import serial_blas
from coupling_lab.problems.base import Problem
from coupling_lab.progress import tracked
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import OrderingLike, Simulation, Start
from coupling_lab.theory import bounds, predictions
from coupling_lab.theory.premises import GradientBound, checked_G, premises

WORST = "worst"
# The worst row's upper limit is the least of three: its local bound, the search's, and its own.
_TAIL_OF_THE_SEARCH, _TAIL_OF_THE_FINAL = 0.48, 0.48


@dataclass(frozen=True)
class _Found:
    component: int
    bracket: Bracket
    local_bound: float


@dataclass(frozen=True)
class _Request:
    place: Place
    pilot: Pilot
    observe: Observe
    options: SampleOptions
    rtol: float | None
    max_replicas: int

    def _brackets(self, component: int, ps: list[int], tail: float) -> dict[int, Bracket]:
        seen = observable(self.observe, self.place.simulation.problem, component)
        sampler = PairSampler(self.place, component, self.pilot, seen)
        replicas, seed = self.options.replicas, self.options.seed
        if self.rtol is None:
            return brackets(sampler, ps, replicas, tail, seed)
        precision = replicas, self.rtol, self.max_replicas, tail, seed
        return {p: bracket_to_precision(sampler, p, *precision) for p in ps}

    def _local(self, p: int) -> LocalBound:
        return LocalBound(self.place, self.pilot, p, self.options.tail, self.options.seed)

    def of_row(self, component: int, ps: list[int]) -> dict[int, _Found]:
        found, local = self._brackets(component, ps, self.options.tail), dict.fromkeys(ps, math.nan)
        if observable_name(self.observe) == ITERATE:
            with self.place.simulation.unobserved():
                local = {p: self._local(p).of_row(component, self.options.replicas) for p in ps}
        return {p: _Found(component, found[p], local[p]) for p in ps}

    def of_worst_row(self, p: int) -> _Found:
        """The chosen row is measured afresh, so the choice does not bias its lower end."""
        replicas, tail, seed = self.options.replicas, self.options.tail, self.options.seed
        self.place.require_resolved(self.pilot.largest_norm)
        local = self._local(p).of_all_rows(replicas)
        search_tail = _TAIL_OF_THE_SEARCH * tail
        search = worst_row(self.place, self.pilot, p, local, replicas, search_tail, seed)
        own = self._brackets(search.component, [p], _TAIL_OF_THE_FINAL * tail)[p]
        others = float(np.delete(search.uppers, search.component).max())
        if others > own.upper:
            method = "the limit of another row, which may be the worst"
            own = replace(own, upper=others, gap=own.gap + others - own.upper, upper_method=method)
        return _Found(search.component, own, float(local.max()))


@tracked("coupling_distances")
@serial_blas()
def coupling_distances(
    problem: Problem,
    step_size: StepSize,
    *,
    position: float,
    component: int | Literal["worst"],
    epoch: int = 0,
    p: Sequence[int] = (1, 2),
    observe: Observe = None,
    replicas: int = 4096,
    rtol: float | None = None,
    max_replicas: int = 2**18,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> list[CouplingDistance]:
    """`coupling_distance` for each p in a list, from shared samples."""
    ps, epoch = [checks.one_of("p", each, (1, 2)) for each in p], checks.integer("epoch", epoch, 0)
    parts: dict[str, Any] = {"optimizer": optimizer, "ordering": ordering, "batch_size": batch_size}
    simulation = Simulation(problem, step_size, epochs=epoch + 1, x0=x0, **parts)
    place = Place(simulation, epoch, simulation.position(position))
    row = None
    if isinstance(component, str):
        checks.one_of("component", component, [WORST])
    else:
        row = checks.integer("component", component, 0, problem.n - 1)
    observed = observable_name(observe)
    if row is None and observed != ITERATE:
        raise ValueError(
            'observe needs a named component: "worst" ranks the rows by the iterate itself. Find '
            "the worst row first, and pass its result's component."
        )
    options, G = SampleOptions.checked(replicas, confidence, rng), checked_G(simulation, G)
    if rtol is not None:
        rtol = checks.positive("rtol", rtol)
        max_replicas = checks.integer("max_replicas", max_replicas, FEWEST_REPLICAS)
    q = place.share_already_used()

    # Where nothing is left to estimate, the pilot still shows whether the run diverges.
    pilot = Pilot(simulation, place.time, place.position + simulation.steps, options.seed, row)
    request = _Request(place, pilot, observe, options, rtol, max_replicas)
    if not q:
        found = dict.fromkeys(ps, _Found(row or 0, Bracket.zero(), 0.0))
    elif row is None:
        found = {each: request.of_worst_row(each) for each in set(ps)}
    else:
        found = request.of_row(row, sorted(set(ps)))

    given = premises(pilot, place.step_size, G)
    # The loss is G-Lipschitz. Of a user's function nothing is known.
    lipschitz = {ITERATE: 1.0, LOSS: given.G}.get(observed, math.nan)
    deviation = pilot.start_deviations.max() if row is None else pilot.start_deviations[row]
    prediction = predictions.mean_shift(simulation, epoch, place.position, deviation * bool(q))
    settings = {**simulation.settings, "epoch": epoch, "position": place.position}
    settings |= {"component": WORST if row is None else row, "observe": observed}
    settings |= {**options.settings, "rtol": rtol, "max_replicas": rtol and max_replicas, "G": G}

    def result(p: int) -> CouplingDistance:
        bracket, G = found[p].bracket, lipschitz * given.G_for_bounds
        bound, sharp = bounds.coupling_bounds(simulation, place.step_size, G, place.position, p)
        return CouplingDistance(
            settings={**settings, "p": p},
            seed=options.seed,
            step_size=place.step_size,
            **bracket.fields(),
            bound=bound,
            sharp_bound=float(sharp),
            verdict=given.verdict(bracket.lower, bracket.upper, bound),
            precision_met=None if rtol is None else bool(bracket.error_ratio <= rtol),
            worst_row=found[p].component if row is None else None,
            local_bound=found[p].local_bound if simulation.is_plain else math.nan,
            prediction=prediction if observed == ITERATE else math.nan,
            L=bounds.smoothness(problem),
            **given.fields(),
        )

    return [result(each) for each in ps]


@measurement(version=4, for_each_p=coupling_distances)
def coupling_distance(
    problem: Problem,
    step_size: StepSize,
    *,
    position: float,
    component: int | Literal["worst"],
    epoch: int = 0,
    p: int = 2,
    observe: Observe = None,
    replicas: int = 4096,
    rtol: float | None = None,
    max_replicas: int = 2**18,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> CouplingDistance:
    """Bracket W_p(law(x), law(x | `component` comes next)) at a position of an epoch.

    `component="worst"` brackets the largest such distance over the rows. `observe="loss"` takes the
    distance of the component's loss in place of x, and a function from (m, d) to (m,) or (m, k)
    that of its values.

    Each end draws `replicas` coupled pairs. With `rtol`, that is only a first round: sampling goes
    on until the sampling error is at most rtol × estimate, or `max_replicas` are spent in all.

    >>> import coupling_lab as cl
    >>> result = cl.coupling_distance(cl.example(), 1e-3, position=0.5, component=3, p=1, rng=0)
    >>> print(f"[{result.lower:.1e}, {result.upper:.1e}] {result.verdict}")
    [2.3e-04, 2.8e-04] holds
    """
    (result,) = coupling_distances(
        problem,
        step_size,
        position=position,
        component=component,
        epoch=epoch,
        p=[p],
        observe=observe,
        replicas=replicas,
        rtol=rtol,
        max_replicas=max_replicas,
        x0=x0,
        optimizer=optimizer,
        ordering=ordering,
        batch_size=batch_size,
        confidence=confidence,
        G=G,
        rng=rng,
    )
    return result
