"""The distance between the iterate's law and its conditional law, as an interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.coupling.bracket import Bracket, Jumps, brackets
from coupling_lab.coupling.families import Families, usual_families
from coupling_lab.coupling.local import LocalBound
from coupling_lab.coupling.observables import ITERATE, LOSS, Observe, observable, observable_name
from coupling_lab.coupling.pairs import Place
from coupling_lab.coupling.worst import Search, WorstRow
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.parallel import alongside, serial_blas
from coupling_lab.problems.base import Problem
from coupling_lab.progress import tracked
from coupling_lab.results import caveat_columns, schedule_column
from coupling_lab.sampling.effort import Round
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import OrderingLike, Start, run_options
from coupling_lab.statistics.intervals import FEWEST_REPLICAS
from coupling_lab.theory import bounds, hypotheses, predictions
from coupling_lab.theory.premises import BoundedResult, GradientBound, checked_G, premises

WORST = "worst"
_MOST_OVER_USUAL = 64
# The worst row's upper limit is the least of three: its local bound, the search's, and its own.
_TAIL_OF_THE_PAIRS = 0.96  # half for each of the last two


def repeat_lines(noise: float) -> list[str]:
    if math.isnan(noise):
        return []
    differ = f"differ by up to {noise:.2g}, which the interval allows for"
    return [f"repeated runs {differ if noise else 'agree exactly'}"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CouplingDistance(BoundedResult):
    """`lower` and `upper` hold the true W_p with the stated confidence.

    `estimate` is the upper bound as measured, which errs on the high side. The interval's width is
    `sampling_error`, which more replicas reduce, plus the `gap` between the two bounds as measured,
    which they may not. `precision_met` is None unless `rtol` was given. If a few rare runs carry
    the distance, `upper` is the sharp bound or infinite, and `unmet` says so.

    `local_bound` is the bound without G, and `prediction` the mean's shift at small steps. Each is
    NaN where there is none. `repeat_noise` is the largest difference between the outputs of a
    user's run and of its repeat.
    """

    step_size: float
    estimate: float
    lower: float
    upper: float
    bound: float
    sharp_bound: float
    verdict: str
    lower_method: str
    upper_method: str
    sampling_error: float
    gap: float
    replicas: int
    precision_met: bool | None
    worst_row: int | None = None
    local_bound: float = math.nan
    prediction: float = math.nan
    L: float = math.nan
    repeat_noise: float = math.nan

    @property
    def component(self) -> int | None:
        """The row that was conditioned on: the one asked for, or the worst that was found."""
        return self.settings["component"] if self.worst_row is None else self.worst_row

    def _columns(self) -> dict[str, Any]:
        where = {name: self.settings[name] for name in ("p", "epoch", "position")}
        where |= {"component": self.component, "worst": self.worst_row is not None}
        where |= {"observe": self.settings.get("observe", "iterate")}
        names = ["estimate", "lower", "upper", "prediction", "local_bound", "bound", "sharp_bound"]
        names += ["verdict", "sampling_error", "gap", "lower_method", "upper_method", "replicas"]
        names += ["L"] if self.precision_met is None else ["precision_met", "L"]
        names += [] if math.isnan(self.repeat_noise) else ["repeat_noise"]
        numbers = {name: getattr(self, name) for name in names}
        where = schedule_column(self.settings.get("step_size")) | where
        return {"step_size": self.step_size, **where, **numbers, **caveat_columns(self)}

    def _lines(self) -> list[str]:
        level = f"{100 * self.settings['confidence']:g}%"
        ladder = {"predicted shift": self.prediction, "local bound": self.local_bound}
        ladder |= {"sharp bound": self.sharp_bound, "bound": self.bound}
        known = [f"{name} {value:.4g}" for name, value in ladder.items() if not math.isnan(value)]
        spent = ["the budget was spent before rtol was met"] if self.precision_met is False else []
        name = f"W_{self.settings['p']}"
        if self.component is None:
            name = f"the {'mean' if name == 'W_1' else 'root mean square'} over rows of {name}"
        return [
            f"{name} is in [{self.lower:.4g}, {self.upper:.4g}] with {level} confidence",
            *([] if self.worst_row is None else [f"the worst row found is {self.worst_row}"]),
            f"below: {self.lower_method}; above: {self.upper_method}",
            f"width: sampling error {self.sampling_error:.2g} + gap {self.gap:.2g}, "
            f"from {self.replicas} replicas",
            *spent,
            *repeat_lines(self.repeat_noise),
            "; ".join([*known, f"verdict: {self.verdict}"]),
        ]


@dataclass(frozen=True)
class _Found:
    component: int
    bracket: Bracket
    local_bound: float


@dataclass(frozen=True)
class _Request:
    families: Families
    jumps: Jumps
    options: SampleOptions
    rtol: float | None
    max_replicas: float

    def _one_round(
        self, component: int, tail: float, ps: list[int], draw: Round
    ) -> dict[int, Bracket]:
        components, twins = np.full(draw.size, component), self.families.twins
        sample = self.families.map(lambda drawn: drawn.pairs, components, twins, draw.seed)
        q = self.families.place.q
        found = brackets(sample, draw.size, q, ps, tail * draw.share, self.jumps)
        return {p: replace(found[p], replicas=draw.size) for p in ps}

    def _draw(
        self, one_round: Callable[[list[int], Round], dict[int, Bracket]], ps: list[int]
    ) -> dict[int, Bracket]:
        effort = self.families.effort(self.options.replicas, self.options.seed)
        effort = replace(effort, budget=self.max_replicas, rtol=self.rtol)
        if self.rtol is None:
            return effort.draw(one_round, ps)[0]
        each = {p: effort.draw(one_round, [p]) for p in ps}  # as each needs a size of its own
        return {p: replace(found[p], replicas=spent) for p, (found, spent) in each.items()}

    def _local(self, p: int) -> LocalBound:
        families, options = self.families, self.options
        return LocalBound(families.place, families.trial, p, options.tail, options.seed)

    def of_row(self, component: int, ps: list[int]) -> dict[int, _Found]:
        def local_bounds() -> dict[int, float]:
            if self.families.observe is not None:
                return dict.fromkeys(ps, math.nan)
            pairs = self.options.replicas * self.families.twins
            return {p: self._local(p).of_row(component, pairs) for p in ps}

        one_round = partial(self._one_round, component, self.options.tail)
        local, found = alongside(local_bounds, lambda: self._draw(one_round, ps))
        return {p: _Found(component, found[p], local[p]) for p in ps}

    def of_worst_row(self, p: int) -> _Found:
        """The chosen row is measured afresh, so the choice does not bias its lower end."""
        local, searches = self._local(p).of_all_rows(), list[WorstRow]()
        search, tail = Search(self.families, p, local, self.jumps), self.options.tail
        tail *= _TAIL_OF_THE_PAIRS / 2

        def one_round(ps: list[int], draw: Round) -> dict[int, Bracket]:
            if self.rtol or not searches:  # the leader's heavy tail is no reason to search again
                pairs = draw.size * self.families.twins
                searches.append(search.worst_row(pairs, tail * draw.share, draw.seed))
            worst = searches[-1]
            own = self._one_round(worst.row, tail, ps, draw)[p]
            if worst.rival_upper <= own.upper:
                return {p: own}
            # More replicas bring the rival's limit down, but not below its pairs' cost.
            estimate = max(own.estimate, worst.rival_lower)
            gap = own.gap + estimate - own.estimate
            method = "the limit of another row, which may be the worst"
            own = replace(own, estimate=estimate, upper=worst.rival_upper, gap=gap)
            return {p: replace(own, upper_method=method)}

        bracket = self._draw(one_round, [p])[p]
        return _Found(searches[-1].row, bracket, float(local.max()))


@tracked("coupling_distances")
@serial_blas()
def coupling_distances(
    problem: Problem,
    step_size: StepSize,
    *,
    position: float,
    component: int | Literal["worst"],
    epoch: int = 0,
    p: int | Sequence[int] = (1, 2),
    observe: Observe = None,
    replicas: int | None = None,
    rtol: float | None = None,
    max_replicas: int | None = None,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    drop_last: bool = False,
) -> list[CouplingDistance]:
    """`coupling_distance` for each p in a list, from shared samples, with the same arguments."""
    ps = [checks.one_of("p", each, (1, 2)) for each in np.ravel(p).tolist()]
    if not ps:
        raise ValueError("p must list 1, 2 or both")
    place = Place.checked(problem, step_size, epoch, position, **run_options(locals()))
    simulation, observed, row = place.simulation, observable_name(observe), None
    if isinstance(component, str):
        checks.one_of("component", component, [WORST])
    else:
        row = checks.integer("component", component, 0, problem.n - 1)
    if row is None and observed != ITERATE:
        raise ValueError(
            'observe needs a named component: "worst" ranks the rows by the iterate itself. Find '
            "the worst row first, and pass its result's component."
        )
    replicas = usual_families(place) if replicas is None else replicas
    options, G = SampleOptions.checked(replicas, confidence, rng), checked_G(simulation, G)
    rtol = None if rtol is None else checks.positive("rtol", rtol)
    if max_replicas is not None:
        max_replicas = checks.integer("max_replicas", max_replicas, FEWEST_REPLICAS)
    elif rtol:
        max_replicas = _MOST_OVER_USUAL * usual_families(place)

    # Where nothing is left to estimate, the trial still shows whether the run diverges.
    q, trial = place.q, TrialRun(simulation, place.time, options.seed)
    found = dict.fromkeys(ps, _Found(row or 0, Bracket.zero(), 0.0))
    if q:
        families = Families(place, trial, observable(observe, problem, row or 0))
        jumps = Jumps.at(place, trial, observed)
        request = _Request(families, jumps, options, rtol, max_replicas or math.inf)
        if row is None:
            found = {each: request.of_worst_row(each) for each in set(ps)}
        else:
            found = request.of_row(row, sorted(set(ps)))

    given = premises(trial, place.step_size, G)
    if q and observed in (ITERATE, LOSS):
        given = given.assuming(*hypotheses.assumed_of_twins(simulation, place.step_size))
    # The loss is G-Lipschitz. Of a user's function nothing is known.
    bound = {ITERATE: 1.0, LOSS: given.G}.get(observed, math.nan) * place.bound(given.G_for_bounds)
    deviation = trial.deviations[0].max() if row is None else trial.deviations[0][row]
    prediction = predictions.shift_of_the_mean(
        simulation, epoch, place.position, deviation * bool(q)
    )
    settings = {**simulation.settings, "epoch": place.epoch, "position": place.position}
    settings |= {"component": WORST if row is None else row, "observe": observed}
    settings |= {**options.settings, "rtol": rtol, "max_replicas": max_replicas, "G": G}

    def result(p: int) -> CouplingDistance:
        sampled, sharp_bound = found[p].bracket, bound * q ** (1 / p)
        bracket = replace(sampled, upper=float(given.upper_limit(sampled.upper, sharp_bound)))
        if bracket.upper != sampled.upper:
            bracket = replace(bracket, upper_method="the sharp bound, as rare runs carry the cost")
        return CouplingDistance(
            settings={**settings, "p": p},
            seed=options.seed,
            step_size=place.step_size,
            **bracket.fields(),
            bound=bound,
            sharp_bound=sharp_bound,
            verdict=given.verdict(sampled.lower, sampled.upper, bound),
            precision_met=None if rtol is None else bool(sampled.error_ratio <= rtol),
            worst_row=found[p].component if row is None else None,
            local_bound=found[p].local_bound if simulation.is_plain else math.nan,
            prediction=prediction if observed == ITERATE else math.nan,
            L=bounds.smoothness(problem),
            **given.noting(sampled.upper).fields(),
        )

    return [result(each) for each in ps]


@measurement(version=7, for_each_p=coupling_distances)
def coupling_distance(
    problem: Problem,
    step_size: StepSize,
    *,
    position: float,
    component: int | Literal["worst"],
    epoch: int = 0,
    p: int = 2,
    observe: Observe = None,
    replicas: int | None = None,
    rtol: float | None = None,
    max_replicas: int | None = None,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    drop_last: bool = False,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> CouplingDistance:
    """Measure how far the iterate's law moves when you learn that `component` comes next.

    The answer is an interval for the Wasserstein distance between the two laws, at one position of
    an epoch. Nagaraj, Jain and Netrapalli's argument (arXiv 1903.01463) bounds it by 2αG.

    Every order of the rows must be equally likely. With replacement, and at position 0 of a fresh
    order, the distance is exactly zero and nothing is sampled. The bounds for `observe="loss"` are
    G times those for x, and a function of your own has none.

    An observed G is the longest gradient of any component at three points of a trial run, or met in
    any run. Of a non-convex model, the runs give only whole batches' gradients. Where L or
    convexity is only assumed, a step that drives two of the trial's points apart counts as unmet.

    Args:
        component: the row that comes next, or "worst" for the largest distance over the rows
        observe: "loss" for the distance of the component's loss in place of x; or a function from
            iterates (m, d) to (m,) or (m, k), for that of its values
        replicas: how many independent base runs, each with up to 8 twins. By default as many as
            make 8,192 pairs: 1,024 once 32 steps have been taken.
        rtol: go on sampling until the sampling error is at most rtol × estimate
        max_replicas: the most to spend on the row in all, for `rtol` or for a heavy tail. With
            `rtol`, by default 64 times the default of `replicas`.
        ordering: "reshuffle", "shuffle_once", "flip_flop" or "replacement"
        <shared arguments>

    >>> import coupling_lab as cl
    >>> result = cl.coupling_distance(cl.example(), 1e-3, position=0.5, component=3, p=1, rng=0)
    >>> print(f"[{result.lower:.0e}, {result.upper:.0e}] {result.verdict}")
    [2e-04, 3e-04] holds
    """
    arguments = {**locals(), "p": [checks.one_of("p", p, (1, 2))]}
    return coupling_distances(**arguments)[0]
