"""A plan of runs for a user's own training loop."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, overload

from coupling_lab import checks, seeds
from coupling_lab.arguments import lists_arguments
from coupling_lab.measurements.bias import IterateBias
from coupling_lab.measurements.distance import CouplingDistance
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.own_loop import estimates
from coupling_lab.own_loop.design import REPEATS, Design
from coupling_lab.own_loop.outputs import Outputs
from coupling_lab.own_loop.running import Train, outputs_of
from coupling_lab.own_loop.runs import OrderRecipe, PairedRun, Runs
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
    drop_last: bool = False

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
            used_in_a_whole_epoch=self.n - self.drop_last * (self.n % self.batch_size),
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

        A store needs a deterministic loop, since one stored run must come out again bit for bit.
        """
        key = astuple(self) if self.drop_last else astuple(self)[:-1]  # as stores hold it
        return outputs_of(train, self, key, store, executor, progress)

    @property
    def _settings(self) -> dict[str, Any]:
        names = "batch_size", *["drop_last"] * self.drop_last, "epoch", "position", "component"
        return {"problem": f"your own loop on {self.n} rows"} | {x: getattr(self, x) for x in names}

    def _finished(
        self, outputs: Outputs, needs_moves: bool = True
    ) -> estimates.FinishedRuns | None:
        if not self.position:
            return None
        return estimates.FinishedRuns(
            outputs, self._design, self._used / self.n, self.position, needs_moves
        )

    def distance(
        self,
        outputs: Iterable[Any],
        p: int = 2,
        *,
        confidence: float = 0.95,
        twins_stay_close: bool = False,
    ) -> CouplingDistance:
        """Bracket W_p(law(output), law(output | the component comes next)).

        With `component=None` it is the mean over the rows of W_p^p, to the power 1/p.

        An array that occurs twice in an output, as a tied weight does, counts once. Both ends move
        out by the repeats' noise, and by the rounding of the outputs' number type.

        Args:
            outputs: one for each run, in the plan's order. All of its numbers form one vector.
            p: 1 for the distance W₁, or 2 for W₂
            confidence: the chance with which the interval holds the truth
            twins_stay_close: declare that no swap can have a far larger effect than those seen, as
                for a convex loss at a stable step with no outliers. The upper end then does not
                allow for twins that jump as far apart as independent runs.
        """
        p, close = checks.one_of("p", p, (1, 2)), checks.flag("twins_stay_close", twins_stay_close)
        options = SampleOptions.checked(self.replicas, confidence, self.seed)
        finished = self._finished(Outputs(outputs, len(self)))
        return estimates.distance(finished, p, close, self._settings, options)

    def bias(self, outputs: Iterable[Any], *, confidence: float = 0.95) -> IterateBias:
        """The value bias E f_next(x) − E F(x).

        With a fixed component r it is that row's own term, E[f_r(x) | r comes next] − E f_r(x),
        whose mean over the rows is the value bias.

        Args:
            outputs: for each run, its losses on all n rows. Subtracting those at the start of the
                last epoch takes out the noise of a random start. One number, the loss on
                `run.component`, gives no upper limit unless the pairs have tried every row.
            confidence: the chance with which the interval holds the truth
        """
        options = SampleOptions.checked(self.replicas, confidence, self.seed)
        losses = Outputs(outputs, len(self))
        if len(self) and losses.d not in (1, self.n):
            raise ValueError(
                f"outputs must be each run's losses on all {self.n:,} rows, or one number, its "
                f"loss on run.component, but each holds {losses.d:,}. For parameters or "
                "predictions, use distance."
            )
        finished = self._finished(losses, needs_moves=losses.d == 1 or self.component is not None)
        return estimates.bias(finished, self.n, self._run, self._settings, options)


@lists_arguments
def paired_runs(
    n: int,
    *,
    position: float,
    component: int | None = None,
    epoch: int = 0,
    batch_size: int = 1,
    drop_last: bool = False,
    replicas: int = 256,
    rng: seeds.Rng = None,
) -> PairedRuns:
    """Plan `replicas` pairs of runs of your own training loop on n rows.

    Train once for each run: start afresh from `run.seed`, and visit the rows of `run.orders`, in
    batches of `batch_size`. Pass the outputs to the plan's `distance` or `bias`. At position 0 the
    answer is exactly zero, and the plan is empty.

    Args:
        n: the number of rows
        component: the row that comes next; with None it varies between pairs
        replicas: the number of pairs
        <shared arguments>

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
    steps = checks.steps_in_an_epoch(n, batch_size, drop_last)
    options = SampleOptions.checked(replicas, 0.95, rng, _NUMBERS_FOR_EACH_PAIR)
    return PairedRuns(
        n=n,
        position=checks.position("position", position, steps, steps - 1),
        component=None if component is None else checks.integer("component", component, 0, n - 1),
        epoch=checks.integer("epoch", epoch, 0),
        batch_size=int(batch_size),
        drop_last=bool(drop_last),
        replicas=options.replicas,
        seed=options.seed,
    )
