"""A plan of runs for a user's own training loop."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, overload

from coupling_lab import checks, seeds
from coupling_lab.coupling.mixture import Mixture
from coupling_lab.measurements.bias_result import IterateBias
from coupling_lab.measurements.distance_result import CouplingDistance
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.own_loop import estimates
from coupling_lab.own_loop.design import REPEATS, Design
from coupling_lab.own_loop.outputs import Outputs
from coupling_lab.own_loop.running import Train, outputs_of
from coupling_lab.own_loop.runs import OrderRecipe, PairedRun, Runs
from coupling_lab.own_loop.source import FinishedPairs
from coupling_lab.storage.atomic import PathLike
from coupling_lab.storage.saveable import Saveable
from coupling_lab.storage.saving import FileFormatError, save

DESIGN_VERSION = 1  # must rise whenever a seed's runs change
_MOST_ROWS = 2**31 - 1  # orders are drawn as int32
_NUMBERS_FOR_EACH_PAIR = 4


@dataclass(frozen=True)
class PairedRuns(Sequence[PairedRun], Saveable):
    """The runs that `paired_runs` asks for: `replicas` pairs of twins, and then a few repeats."""

    n: int
    position: int
    component: int | None
    epoch: int
    batch_size: int
    replicas: int
    seed: int
    version: int = field(default=DESIGN_VERSION, repr=False)

    def __post_init__(self) -> None:
        if self.version != DESIGN_VERSION:
            raise FileFormatError(
                f"this plan has version {self.version}, but this library draws those of version "
                f"{DESIGN_VERSION}, whose runs differ. Use the coupling-lab that saved it."
            )

    @cached_property
    def _design(self) -> Design:
        place = self.n, self.position, self.component, self.batch_size
        return Design.drawn(*place, self.replicas, self.seed)

    @property
    def _used(self) -> int:
        return self.position * self.batch_size

    def _run(self, index: int) -> PairedRun:
        design = self._design
        original = design.original(index)
        pair = original // 2
        component, displaced = int(design.components[pair]), int(design.displaced[pair])
        recipe = OrderRecipe(
            n=self.n,
            epoch=self.epoch,
            used=self._used,
            stream=seeds.derive(self.seed, "orders"),
            pair=pair,
            slot=int(design.slots[pair]),
            displaced=displaced,
            row_in_slot=component if original == design.twins(pair)[1] else displaced,
        )
        return PairedRun(index, int(design.run_seeds[pair]), component, recipe)

    def __len__(self) -> int:
        return 2 * self.replicas + REPEATS if self.position else 0

    @overload
    def __getitem__(self, index: int) -> PairedRun: ...
    @overload
    def __getitem__(self, index: slice) -> Runs: ...
    def __getitem__(self, index: int | slice) -> PairedRun | Runs:
        return Runs(self._run, range(len(self)))[index]

    def save(self, path: PathLike) -> None:
        """Write the plan to a small file that `load` reads."""
        save(self, path)

    def map(
        self,
        train: Train,
        *,
        store: PathLike | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> list[Any]:
        """`[train(run) for run in plan]`, with tensors as NumPy arrays. The options are `sweep`'s.

        If a run fails, the others still finish and are stored, and then its error is raised.
        """
        return outputs_of(train, self, astuple(self), store, executor, progress)

    @property
    def _settings(self) -> dict[str, Any]:
        names = "batch_size", "epoch", "position", "component"
        return {"problem": f"your own loop on {self.n} rows"} | {x: getattr(self, x) for x in names}

    def _source(self, outputs: Outputs, power: int) -> FinishedPairs | None:
        if not self.position:
            return None
        mixture = Mixture(self._used, self.n)
        return FinishedPairs(outputs, self._design, mixture, self.position, power)

    def distance(
        self, outputs: Iterable[Any], p: int = 2, *, confidence: float = 0.95
    ) -> CouplingDistance:
        """Bracket W_p(law(output), law(output | the component comes next)).

        With `component=None` it is the mean over the rows of W_p^p, to the power 1/p. `outputs` has
        one entry for each run, in the plan's order. All of an entry's numbers form one vector.
        """
        p = checks.one_of("p", p, (1, 2))
        options = SampleOptions.checked(self.replicas, confidence, self.seed)
        source = self._source(Outputs(outputs, len(self)), p)
        return estimates.distance(source, p, self._settings, options)

    def bias(self, outputs: Iterable[Any], *, confidence: float = 0.95) -> IterateBias:
        """The value bias E f_next(x) − E F(x), from each run's loss on `run.component`.

        With a fixed component r it is that row's own term, E[f_r(x) | r comes next] − E f_r(x),
        whose mean over the rows is the value bias.
        """
        options = SampleOptions.checked(self.replicas, confidence, self.seed)
        losses = Outputs(outputs, len(self))
        if losses.d > 1:
            raise ValueError(
                "outputs must be one number for each run, its loss on run.component, but each "
                f"holds {losses.d:,}. For parameters or predictions, use distance."
            )
        return estimates.bias(self._source(losses, 1), self._settings, options)


def paired_runs(
    n: int,
    *,
    position: float,
    component: int | None = None,
    epoch: int = 0,
    batch_size: int = 1,
    replicas: int = 256,
    rng: seeds.Rng = None,
) -> PairedRuns:
    """Plan `replicas` pairs of runs of your own training loop on n rows.

    Train once for each run: start afresh from `run.seed`, and visit the rows of `run.orders`, in
    batches of `batch_size`. Pass the outputs to the plan's `distance` or `bias`. `position` counts
    the batches done in the last epoch, or is a fraction of it. At position 0 the answer is exactly
    zero, and the plan is empty.

    >>> import numpy as np
    >>> y = np.linspace(-1, 1, 100)
    >>> def train(run):
    ...     x = 0.0
    ...     for row in np.concatenate(run.orders):
    ...         x -= 0.01 * (x - y[row])
    ...     return x
    >>> plan = paired_runs(100, position=50, component=0, rng=0)
    >>> result = plan.distance([train(run) for run in plan], p=1)
    >>> result.lower < (1 - 0.99**50) / 99 < result.upper
    True
    """
    n = checks.integer("n", n, 2, _MOST_ROWS)
    batch_size = checks.integer("batch_size", batch_size, 1, n)
    steps = -(-n // batch_size)
    options = SampleOptions.checked(replicas, 0.95, rng, _NUMBERS_FOR_EACH_PAIR)
    return PairedRuns(
        n=n,
        position=checks.position("position", position, steps, steps - 1),
        component=None if component is None else checks.integer("component", component, 0, n - 1),
        epoch=checks.integer("epoch", epoch, 0),
        batch_size=batch_size,
        replicas=options.replicas,
        seed=options.seed,
    )
