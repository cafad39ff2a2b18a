"""From a problem to a finished report."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from coupling_lab import checks, seeds
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.optimizers.user import as_optimizer
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.progress import Stage, inside, tracked
from coupling_lab.report import bias, coupling, order, rate, variance, writing  # noqa: F401 (topics)
from coupling_lab.report.findings import Report, summarise
from coupling_lab.report.folder import PAGE, check_destination, replacing_report
from coupling_lab.report.measurer import Measurer
from coupling_lab.report.settings import ReportOptions, choose_settings, one_start
from coupling_lab.report.subject import Subject, without_empty_columns
from coupling_lab.report.topics import TITLES, TOPICS, Section
from coupling_lab.simulation.setup import Start
from coupling_lab.storage.atomic import PathLike, as_path
from coupling_lab.storage.store import Store
from coupling_lab.sweeps.evaluation import connect, require_executor

_PERCENT, _PERCENT_FOR_DRAWING = 100, 15


class _Part(Stage):
    """A stage that counts as `parts` of the bar's parts, and never falls back."""

    def __init__(self, parts: int) -> None:
        super().__init__("", total=1)
        self.parts, self.furthest = parts, 0.0

    def fraction(self) -> float:
        self.furthest = max(self.furthest, super().fraction())
        return self.parts * self.furthest


@contextmanager
def _part_of(bar: Stage, title: str, parts: int) -> Iterator[None]:
    part, bar.title = _Part(parts), title
    bar.running.append(part)
    with inside(part):
        yield
    bar.running.remove(part)
    bar.advance(parts)


def _measure(measurer: Measurer, bar: Stage) -> tuple[dict[str, Section], dict[str, str]]:
    """The sections, and the reason for each topic that has none."""
    with _part_of(bar, "Looking for x*", 0):
        reasons = {key: why for key in TITLES if (why := TOPICS[key].why_left_out(measurer))}
    topics = {key: TOPICS[key] for key in TITLES if key not in reasons}
    scale = (_PERCENT - _PERCENT_FOR_DRAWING) / sum(topic.share for topic in topics.values())
    sections = {}
    for key, topic in topics.items():
        with _part_of(bar, TITLES[key], round(scale * topic.share)):
            try:
                sections[key] = topic.run(measurer)
            except ValueError as error:
                reasons[key] = str(error)
    if not sections.keys() & {"ladder", "distance"}:
        raise ValueError(f"no distance could be measured: {reasons['distance']}")
    return sections, reasons


def analyze(
    problem: Problem | Subject,
    out: PathLike,
    *,
    name: str | None = None,
    optimizer: Optimizer = PLAIN_SGD,
    batch_size: int = 1,
    drop_last: bool = False,
    x0: Start = None,
    step_sizes: Sequence[float] | None = None,
    position: float | None = None,
    component: int | None = None,
    replicas: int | None = None,
    quick: bool = False,
    seed: int = 0,
    rng: seeds.Rng = None,
    store: PathLike | None = None,
    scheduler: str | None = None,
    executor: object = None,
    progress: bool | None = None,
) -> Report:
    """Write the report of `coupling-lab analyze` for any problem, into the folder `out`.

    A topic that does not apply is left out, with its reason.

    The opening's answers and the loss curve are at reshuffling's best step size, or the nearest
    one measured. Most checks are quoted at the largest step size with α·L·steps ≤ 0.2, counting an
    epoch's steps, or for Adam with α ≤ 1e-3. Step sizes shrink by 1 − β under momentum β, and
    Adam's run from 1e-5 to 0.1. Where L is unknown a stand-in sets them, but enters no bound. The
    rate is the last iterate's at α = 2 log(nK)/(μnK), capped at 2/L, or with μ = 0 the mean
    iterate's under the convex rule.

    name        for the page's title.
    optimizer, batch_size, drop_last, x0   the run to measure, as in the measurements.
    step_sizes  for the figures against α. By default, round numbers from 1e-4 or less, then 2/L.
    position    steps already taken in the first epoch, or a fraction of it. By default, half.
    component   the row to measure besides the worst. By default, that with the median ‖∇fᵣ − ∇F‖.
    replicas    for that row's distance and for each bias, at least 32. The rest scale with it.
    quick       few replicas and short runs, to try things out.
    seed, rng   with the same seed and versions, the tables repeat. `rng` takes the seed's place.
    store, executor, progress   as in `sweep`.
    scheduler   the address of a Dask cluster, in place of an `executor`.

    >>> import coupling_lab as cl
    >>> report = cl.analyze(cl.example(), "report", optimizer=cl.adam())  # doctest: +SKIP
    >>> report.to_frame()  # doctest: +SKIP
    """
    if not isinstance(problem, Subject):
        require_problem(problem)
        problem = Subject(problem, repr(problem))
    subject, folder = replace(problem, name=name or problem.name), as_path("out", out)
    check_destination(folder, subject.path)
    if scheduler is not None and executor is not None:
        raise ValueError("scheduler and executor both say where to measure: give only one")
    require_executor(executor)
    if store is not None:
        Store(store).require_writable()

    start = one_start(subject.problem, x0)
    checked = as_optimizer(optimizer, start, 1e-3)  # refuses a faulty one before any work
    options = ReportOptions(
        step_sizes=step_sizes,
        position=position,
        component=component,
        batch_size=batch_size,
        drop_last=drop_last,
        optimizer=checked if optimizer is None else optimizer,
        x0=x0 if x0 is None or callable(x0) else start,
        replicas=replicas,
        seed=checks.integer("seed", seed, 0) if rng is None else seeds.resolve_seed(rng),
        quick=quick,
    )
    if x0 is None and checks.is_built_in(options.optimizer):
        subject = without_empty_columns(subject)
    settings = choose_settings(subject, options)

    cluster = nullcontext(executor) if scheduler is None else connect(scheduler)
    with cluster as client, tracked("Starting", _PERCENT, progress) as bar:
        measurer = Measurer(subject, options, settings, store, client)
        sections, reasons = _measure(measurer, bar)
        report = summarise(folder / PAGE, measurer, sections, reasons)
        places = {"out": folder, "store": store, "scheduler": scheduler}
        with _part_of(bar, "Drawing", _PERCENT - bar.done), replacing_report(folder) as staging:
            writing.write_report(staging, measurer, sections, report, places)
    return report
