"""The rows' losses under a Trainer, by the user's function or by ours, and the checks on them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.watching.comparison import Comparison
from coupling_lab.watching.losses import Losses, Measured, evaluate
from coupling_lab.watching.no_trace import Buffers, with_buffers
from coupling_lab.watching.processes import exchanged
from coupling_lab.watching.row_losses import RowLosses, require_labels

_FEW_ROWS = 16  # are not shared out, so that each process makes the same checks
_ROWS_REPEATED = 4
# How far two passes may differ, as a share of the loss. A GPU may add in another order each time.
_ROUNDING_ON_CPU, _ROUNDING_ELSEWHERE = 1e-5, 1e-3


class TrainerLosses:
    def __init__(self, trainer: Any, given: Losses | None, loader: Any, batch_size: int) -> None:
        self._trainer, self.given = trainer, given
        self.found = RowLosses(trainer.model, loader, trainer.args, batch_size)
        self._first_rows = np.arange(min(len(loader.dataset), _FEW_ROWS))

    def _on_this_process(self, rows: Integers) -> Floats:
        if self.given is None:
            return np.array(evaluate(self.found, rows))
        with self.found.no_trace(int(rows[0]), self._trainer):
            return np.array(evaluate(self.given, rows))

    def __call__(self, rows: Integers) -> Measured:
        args, is_few = self._trainer.args, len(rows) <= _FEW_ROWS
        own = rows if is_few else np.array_split(rows, args.world_size)[args.process_index]
        shares = exchanged(self._on_this_process(own) if len(own) else np.empty((2, 0)))
        losses, weights = shares[0] if is_few else np.hstack(shares)
        return losses, weights

    def repeater(self) -> Callable[[], bool]:
        """Evaluates a few rows. Returns a test of whether they still give the same, everywhere."""

        def few() -> Floats:
            # How rows may share a batch is not known yet.
            was_alone, self.found.rows_alone = self.found.rows_alone, True
            losses = self._on_this_process(self._first_rows[:_ROWS_REPEATED])[0]
            self.found.rows_alone = was_alone
            return losses

        first, is_on_cpu = few(), self._trainer.args.device.type == "cpu"
        size = np.abs(first).max(where=np.isfinite(first), initial=0.0)
        rounding = size * (_ROUNDING_ON_CPU if is_on_cpu else _ROUNDING_ELSEWHERE)
        return lambda: all(exchanged(np.allclose(few(), first, 0, rounding, equal_nan=True)))

    def fingerprint(self, buffers: Buffers) -> Floats:
        """A few rows' losses, which tell whether a saved watch was of this model and data. The
        `buffers` take the place of the model's own."""
        with with_buffers(buffers):
            return np.array(self(self._first_rows))

    def comparison(self, rows: list[int], batch: Any) -> Comparison:
        require_labels(batch)
        if not self.found.could_be(rows, batch):
            raise ValueError("a batch did not hold the rows that the loader's sampler drew for it")
        return Comparison(self.found, batch)

    def compare(self, comparison: Comparison, loss: Any, items: Any) -> None:
        """The first comparison settles the kind of loss, and the later ones must agree."""
        trainer, found = self._trainer, self.found
        accumulated = trainer.current_gradient_accumulation_steps
        items = None if comparison.heard_nothing else items
        kinds = comparison.agreeing_kinds(loss, accumulated, items, trainer.args.world_size)
        if not found.kind:
            found.kind, found.is_fused = next(iter(kinds), ""), comparison.is_fused
        elif kinds and found.kind not in kinds:
            raise ValueError(f"the Trainer's loss changed from {found.kind} to {kinds[0]}")
