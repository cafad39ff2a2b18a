"""Which method is better, with each at its own best step size."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, replace
from numbers import Real
from typing import Any

import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.errors import DivergenceError
from coupling_lab.measurements.final_error import Quantity, final_error
from coupling_lab.measurements.methods import Method, Metric, Shape, as_quantity, named_methods
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.tuning import Tuning
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.orderings.reshuffle import Reshuffle
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import UNKNOWN, Estimate, TableResult
from coupling_lab.sampling import effort
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import OrderingLike, Start
from coupling_lab.statistics import ratios
from coupling_lab.theory.premises import sampling_assumptions, why_no_limit
from coupling_lab.unmet import Unmet, as_cell

# A look is one sample of each method. A refinement costs about ten such samples more.
_WORK_OF_A_FIRST_LOOK, _WORK_OF_A_LAST_LOOK = 5e8, 1e10  # about a quarter of a second, and five
_FEWEST_BY_DEFAULT, _MOST_BY_DEFAULT = 64, 1024
_GROWTH, _MOST_LOOKS = 4, 4  # each look halves the margins
_DIGITS_OF_A_VALUE, _DIGITS_OF_A_RATIO = 7, 12  # at most; a verdict may rest on the last of them
_DIVERGED = Estimate(math.inf, math.inf, math.inf)
_RUNS_OFF = Unmet(
    "best step", "the error still falls where the range of step sizes ends, so none is the best"
)
_BACKWARDS = Unmet(
    "metric",
    "the metric rises in training at a small step, but lower is taken to be better. In place of an "
    "accuracy, pass the error rate",
)


def _with_limits(estimate: Estimate, most_digits: int, unit: str = "") -> str:
    """With the digits that tell the limits apart, which for a loss may be many."""
    width = (estimate.upper - estimate.lower) / abs(estimate.value) if estimate.value else 1.0
    digits = 3 if width >= 1 else 2 - math.floor(math.log10(width or 1e-16))
    digits = min(digits, most_digits)
    value, lower, upper = (f"{end:.{digits}g}".replace("inf", "∞") for end in astuple(estimate))
    return value + unit + f" ({lower} to {upper})" * (lower != upper)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(TableResult):
    """One row of `table` for each method. The first is the baseline, and lower values are better.

    `value` is the metric's mean over `replicas` fresh runs at `step_size`, and `lower` and `upper`
    are its limits at that step. `ratio` and `difference` compare it with the baseline's. Their
    limits also hold with both methods at their true best steps, which the tuning may have missed
    by a little. A negative metric has no ratio. A method that diverges has an infinite value.

    `tuning` has a row for each step tried. Those values chose the step, so the least is too low.
    """

    tuning: pd.DataFrame

    def sentences(self) -> list[str]:
        """The answer for each method."""
        rows: list[Any] = list(self.table.itertuples())
        return [self._sentence(row, rows[0]) for row in rows]

    def _sentence(self, row: Any, baseline: Any) -> str:
        name, base, metric = row.method, baseline.method, self.settings["metric"]
        claim = {
            "baseline": f"{name} is the baseline.",
            "unclear": f"It is unclear how {name} compares with {base}.",
            "as good": f"{name} is as good as {base}.",
        }.get(row.verdict, f"{name} is {row.verdict} than {base}.")
        where = f"At {'its tuned' if row.tuned else 'the given'} step size, {row.step_size:.3g},"
        if row.value == math.inf:
            where = "At every step size tried," if row.tuned else where
            return f"{claim} {where} it diverges."
        if row is baseline or not 0 < row.ratio < math.inf:
            amount = _with_limits(Estimate(row.value, row.lower, row.upper), _DIGITS_OF_A_VALUE)
        else:
            ratio = Estimate(row.ratio, row.ratio_lower, row.ratio_upper)
            amount = _with_limits(ratio, _DIGITS_OF_A_RATIO, " times the baseline's")
        return f"{claim} {where} its {metric} is {amount}."

    def _lines(self) -> list[str]:
        return self.sentences()


class _Entry:
    """One method's latest look. `at_best` has limits that also hold at its true best step."""

    def __init__(
        self, method: Method, quantity: Quantity, options: SampleOptions, may_be_backwards: bool
    ) -> None:
        self.method, self.quantity, self.seed = method, quantity, options.seed
        self.may_be_backwards = may_be_backwards  # as a user's own metric, such as an accuracy
        own = replace(options, seed=seeds.derive(options.seed, "tuning"))
        self.tuning = Tuning(method, quantity, own) if method.step_size is None else None

    def look(self, options: SampleOptions) -> None:
        self.error = self.at_best = _DIVERGED
        self.step_size, self.replicas, self.unmet = math.nan, 0, tuple[Unmet, ...]()
        if self.tuning is None:
            with suppress(DivergenceError):
                self._measure(self.method.step_size, 0.0, options)
            return
        while (slack := self.tuning.refine(options)) is not None:
            try:
                self._measure(2.0**self.tuning.best, slack, options)
                self.unmet += (_RUNS_OFF,) * self.tuning.runs_off
                is_backwards = self.may_be_backwards and self.tuning.training_raises_it
                self.unmet += (_BACKWARDS,) * is_backwards
                return
            except DivergenceError:
                self.tuning.lose(self.tuning.best)
        self.step_size = math.nan

    def _measure(self, step_size: Any, slack: float, options: SampleOptions) -> None:
        simulation = self.method.at(step_size)
        is_number = isinstance(step_size, Real)
        self.step_size = float(step_size) if is_number else simulation.schedule.largest
        fresh = replace(options, seed=seeds.derive(self.seed, "fresh", options.replicas))
        error, _, _, replicas = final_error(simulation, self.method.output, self.quantity, fresh)
        self.unmet = simulation.ordering_unmet + why_no_limit(error.upper)
        lower = error.value - math.hypot(error.value - error.lower, slack)
        self.at_best = replace(error, lower=max(lower, 0.0) if error.lower >= 0 else lower)
        self.error, self.replicas = error, replicas


def _verdict(relative: Estimate, within: float | None) -> str:
    factor = 1 + (within or 0.0)
    if within and 1 / factor <= relative.lower and relative.upper <= factor:
        return "as good"
    if relative.upper < 1 / factor:
        return "better"
    return "worse" if relative.lower > factor else "unclear"


def _against(own: Estimate, base: Estimate, within: float | None) -> dict[str, Any]:
    if _DIVERGED in (own, base):
        verdict = "unclear" if own == base else "worse" if own == _DIVERGED else "better"
        ratio = difference = UNKNOWN
    else:
        ratio, difference = ratios.ratio(own, base), ratios.difference(own, base)
        relative = ratio
        if math.isnan(ratio.value):  # the difference then counts as a share of the larger size
            size = max(abs(own.value), abs(base.value))
            relative = Estimate(*(1 + end / size if size else 1.0 for end in astuple(difference)))
        verdict = _verdict(relative, within)
    return {**ratio.columns("ratio"), "verdict": verdict, **difference.columns("difference")}


def _rows(entries: Mapping[str, _Entry], within: float | None) -> list[dict[str, Any]]:
    baseline = next(iter(entries.values()))
    itself = {**Estimate(1.0, 1.0, 1.0).columns("ratio"), "verdict": "baseline"}
    itself |= Estimate(0.0, 0.0, 0.0).columns("difference")
    return [
        {
            "method": name,
            "step_size": entry.step_size,
            **asdict(entry.error),
            **(itself if entry is baseline else _against(entry.at_best, baseline.at_best, within)),
            "tuned": entry.tuning is not None,
            "replicas": entry.replicas,
            "unmet": as_cell(entry.unmet),
        }
        for name, entry in entries.items()
    ]


def _affordable(methods: Mapping[str, Method], work: float) -> int:
    runs = (method.example for method in methods.values())
    return min(effort.affordable_runs(run, run.epochs * run.steps, work) for run in runs)


def _looks(options: SampleOptions, affordable: int) -> list[SampleOptions]:
    """Any look may end the call, so they share the chance of a miss. There are at least two."""
    sizes = [options.replicas * _GROWTH**k for k in range(_MOST_LOOKS)]
    sizes = sizes[:2] + [size for size in sizes[2:] if size <= affordable]
    confidence = 1 - (1 - options.confidence) / len(sizes)
    return [replace(options, replicas=size, confidence=confidence) for size in sizes]


@measurement(version=1)
def compare(
    problem: Problem,
    methods: Sequence[Any] | Mapping[str, Any],
    *,
    epochs: int,
    metric: Metric = "loss",
    within: float | None = None,
    schedule: Shape = "constant",
    step_size: StepSize | None = None,
    output: str = "last",
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = Reshuffle.name,
    batch_size: int = 1,
    drop_last: bool = False,
    replicas: int | None = None,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> Comparison:
    """Tune each method's step size, measure it on fresh runs, and compare it with the first.

    Args:
        methods: a list, or a dict with names. Each is an ordering, or a dict with any of ordering,
            optimizer, batch_size, drop_last, schedule, output and step_size. What it leaves out
            comes from the keywords of those names.
        metric: "loss", "suboptimality", "squared_gradient", another problem whose F is a held-out
            loss, or a function from iterates (runs, d) to one number for each. Lower is better.
        within: with 0.1, a ratio within a factor of 1.1 is "as good", and "better" and "worse"
            mean beyond that factor. While it is unclear, more runs are drawn: 4 times as many,
            and up to 64 times where runs are cheap.
        schedule: "constant", "cosine", "linear", or a function of the share of the run that has
            passed. Its value multiplies the step size.
        step_size: None to tune it. Otherwise a number, or any schedule that `record` takes.
        output: the "last" iterate, or "average", "tail_average" or "tail_epoch_starts"
        replicas: the runs in one sample, of which tuning takes about ten. By default 64 to 1024,
            the more the cheaper a run is.
        <shared arguments>

    >>> import coupling_lab as cl
    >>> methods = ["reshuffle", "replacement"]
    >>> result = cl.compare(cl.example(), methods, epochs=4, replicas=32, rng=0)
    >>> list(result.table["verdict"])
    ['baseline', 'worse']
    """
    require_problem(problem)
    epochs = checks.integer("epochs", epochs, 1)
    within = None if within is None else checks.positive("within", within)
    shared = {"ordering": ordering, "optimizer": optimizer, "batch_size": batch_size}
    shared |= {"drop_last": drop_last, "schedule": schedule, "output": output}
    named = named_methods(methods, problem, epochs, x0, shared | {"step_size": step_size})
    first = next(iter(named.values())).example
    metric_name, quantity = as_quantity(metric, problem, first.x0)
    if replicas is None:
        affordable = _affordable(named, _WORK_OF_A_FIRST_LOOK)
        replicas = min(max(affordable, _FEWEST_BY_DEFAULT), _MOST_BY_DEFAULT)
    options = SampleOptions.checked(replicas, confidence, rng)

    entries = {}
    for name, method in named.items():
        own = replace(options, seed=seeds.derive(options.seed, name))
        entries[name] = _Entry(method, quantity, own, may_be_backwards=callable(metric))
    wanted = list(entries)
    for look in _looks(options, _affordable(named, _WORK_OF_A_LAST_LOOK)) if within else [options]:
        for name in wanted:
            entries[name].look(look)
        rows = _rows(entries, within)
        wanted = [row["method"] for row in rows if row["verdict"] in ("baseline", "unclear")]
        if len(wanted) == 1:
            break

    tried = [
        (name, 2.0**level, *each)
        for name, entry in entries.items()
        for level, each in sorted(entry.tuning.tried.items() if entry.tuning else [])
    ]
    assumed = (each for method in named.values() for each in sampling_assumptions(method.example))
    parts = tuple(method.settings for method in named.values())
    settings: dict[str, Any] = {"problem": repr(problem), "methods": tuple(named), "parts": parts}
    settings |= {"epochs": epochs, "metric": metric_name, "within": within}
    settings |= {key: part for key, part in parts[0].items() if all(p[key] == part for p in parts)}
    settings |= {"x0": None if x0 is None else first.settings["x0"], **options.settings}
    return Comparison(
        settings=settings,
        seed=options.seed,
        table=pd.DataFrame(rows),
        tuning=pd.DataFrame(tried, columns=["method", "step_size", "value", "replicas"]),
        unmet=tuple(
            Unmet(each.kind, f"for {name}, {each.reason}")
            for name, entry in entries.items()
            for each in entry.unmet
        ),
        assumed=tuple(dict.fromkeys(assumed)),
    )
