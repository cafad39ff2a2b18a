"""The distance between the iterate's law and its conditional law, as an interval."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from coupling_lab import checks, seeds
from coupling_lab.intervals import FEWEST_REPLICAS
from coupling_lab.measurements import bounds
from coupling_lab.measurements.bracket.couplings import Cell
from coupling_lab.measurements.bracket.rounds import Bracket, bracket_to_precision, brackets
from coupling_lab.measurements.pairs import scout, share_already_used
from coupling_lab.measurements.registry import measurement
from coupling_lab.parallel import serial_blas
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.schedules import StepSize


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CouplingDistance(bounds.BoundedResult):
    """`lower` and `upper` hold the true W_p with the stated confidence.

    `estimate` is the transport distance on the coupled sample, which errs on the high side. The
    interval's width is `sampling_error`, which more replicas reduce, plus the `gap` between the two
    bounds as measured, which they may not. `precision_met` is None unless `rtol` was given.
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

    def _columns(self) -> dict[str, Any]:
        where = {name: self.settings[name] for name in ("p", "epoch", "position", "component")}
        names = ["estimate", "lower", "upper", "bound", "sharp_bound", "verdict"]
        names += ["sampling_error", "gap", "lower_method", "upper_method", "replicas"]
        names += [] if self.precision_met is None else ["precision_met"]
        numbers = {name: getattr(self, name) for name in names}
        return {"step_size": self.step_size, **where, **numbers, **self._premise_columns()}

    def _lines(self) -> list[str]:
        level = f"{100 * self.settings['confidence']:g}%"
        spent = ["the budget was spent before rtol was met"] if self.precision_met is False else []
        return [
            f"W_{self.settings['p']} is in [{self.lower:.4g}, {self.upper:.4g}] with {level} "
            f"confidence; transport on the sample gave {self.estimate:.4g}",
            f"below: {self.lower_method}; above: {self.upper_method}",
            f"width: sampling error {self.sampling_error:.2g} + gap {self.gap:.2g}, "
            f"from {self.replicas} replicas",
            *spent,
            f"bound {self.bound:.4g}: {self.verdict}; sharp bound {self.sharp_bound:.4g}",
            *self._premise_lines(),
        ]


@serial_blas()
def _measure(
    problem: Problem, step_size: StepSize, p: Sequence[int], rng: seeds.Rng, **given: Any
) -> list[CouplingDistance]:
    ps = [checks.one_of("p", each, (1, 2)) for each in p]
    epoch, ordering = checks.integer("epoch", given["epoch"], 0), given["ordering"]
    simulator = Simulator(problem, step_size, given["x0"], epoch + 1, given["batch_size"])
    position = checks.integer("position", given["position"], 0, simulator.steps - 1)
    component = checks.integer("component", given["component"], 0, problem.n - 1)
    replicas = checks.integer("replicas", given["replicas"], FEWEST_REPLICAS)
    rtol = budget = None
    if given["rtol"] is not None:
        rtol = checks.positive("rtol", given["rtol"])
        budget = checks.integer("max_replicas", given["max_replicas"], FEWEST_REPLICAS)
    confidence, G = checks.confidence_level(given["confidence"]), bounds.optional_G(given["G"])
    tail, seed = (1 - confidence) / 2, seeds.resolve_seed(rng)

    orders = sorted(set(ps))
    if share_already_used(simulator, ordering, epoch, position):
        where = simulator, epoch, position, component, ordering, seed
        if rtol is None or budget is None:
            found = brackets(Cell(*where), orders, replicas, tail, seed)
        else:
            precision = replicas, rtol, budget, tail, seed
            found = {each: bracket_to_precision(Cell(*where), each, *precision) for each in orders}
    else:
        # Nothing is left to estimate, but a run that diverges still has no law to speak of.
        found = dict.fromkeys(
            ps, Bracket.zero(scout(simulator, epoch, position, ordering, seed)[1])
        )

    step_sizes = simulator.schedule.of_epoch(epoch)
    place = {"epoch": epoch, "position": position, "component": component, "ordering": ordering}
    effort = {"replicas": replicas, "rtol": rtol, "max_replicas": budget, "confidence": confidence}

    def result(order: int) -> CouplingDistance:
        bracket = found[order]
        premises = bounds.premises(simulator, step_sizes, bracket.largest_gradient, G)
        bound, sharp = bounds.coupling_bounds(
            simulator, step_sizes[0], premises["G"], position, order
        )
        return CouplingDistance(
            settings={**simulator.settings, "p": order, **place, **effort, "G": G},
            seed=seed,
            step_size=float(step_sizes[0]),
            estimate=bracket.estimate,
            lower=bracket.lower,
            upper=bracket.upper,
            bound=float(bound),
            sharp_bound=float(sharp),
            verdict=bounds.verdict(bracket.lower, bracket.upper, bound),
            lower_method=bracket.lower_method,
            upper_method=bracket.upper_method,
            sampling_error=bracket.sampling_error,
            gap=bracket.gap,
            replicas=bracket.replicas,
            precision_met=None if rtol is None else bracket.error_ratio <= rtol,
            **premises,
        )

    return [result(order) for order in ps]


def coupling_distances(*args: Any, **options: Any) -> list[CouplingDistance]:
    """`coupling_distance` for each p in a list, from shared samples."""
    arguments = inspect.signature(coupling_distance).bind(*args, **options)
    arguments.apply_defaults()
    return _measure(**arguments.arguments)


@measurement(version=2, for_each_p=coupling_distances)
def coupling_distance(
    problem: Problem,
    step_size: StepSize,
    *,
    position: int,
    component: int,
    epoch: int = 0,
    p: int = 2,
    replicas: int = 4096,
    rtol: float | None = None,
    max_replicas: int = 2**18,
    x0: Any = None,
    ordering: str = "reshuffle",
    batch_size: int = 1,
    confidence: float = 0.95,
    G: float | None = None,
    rng: seeds.Rng = None,
) -> CouplingDistance:
    """Bracket W_p(law(x), law(x | `component` comes next)) at a position of an epoch.

    Each end draws `replicas` coupled pairs. With `rtol`, that is only a pilot: sampling goes on
    until the sampling error is at most rtol × estimate, or `max_replicas` are spent in all.
    """
    return _measure(**{**locals(), "p": [p]})[0]
