"""Each row's loss under a Trainer's model, from the loader's data and the model's forward pass."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from accelerate.utils.memory import should_reduce_batch_size
from torch.utils.data import DataLoader

from coupling_lab.checks import Floats, Integers
from coupling_lab.watching.losses import Measured, NotOwnLossError
from coupling_lab.watching.no_trace import next_draws, no_trace, seed_generators
from coupling_lab.watching.usual_losses import fused_sums, likeliest_kinds, logits_of, sums_by_row

PASS_YOUR_OWN = "Pass each row's loss as losses="
_MOST_LOGITS = 2**24  # up to so many they take little memory, and are quicker than TRL's head


def require_labels(batch: Any) -> None:
    if not isinstance(batch, Mapping) or "labels" not in batch:
        raise ValueError(
            f"a batch has no labels. {PASS_YOUR_OWN}, as the manual's recipe for preference "
            "training does"
        )


def is_same(one: Any, other: Any) -> bool:
    """Of two tensors, on any devices and in any precision."""
    return one.shape == other.shape and bool(
        torch.isclose(one, other.to(one), rtol=0, atol=0, equal_nan=True).all()
    )


def _shapes(batch: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """Of a lone row's batch, if it can be joined to others like it."""
    if all(torch.is_tensor(x) and x.shape[:1] == (1,) for x in batch.values()):
        return tuple((name, x.shape) for name, x in batch.items())
    return None


class RowLosses:
    """From rows to their mean losses and their numbers of labels.

    Random masks, padding or packing can make a row's loss depend on its batch. With `rows_alone`,
    each row is collated by itself under its own seed, and only rows of one shape share a pass.
    """

    def __init__(self, model: Any, loader: Any, args: Any, batch_size: int) -> None:
        self.model, self._device, self.smoothing = model, args.device, args.label_smoothing_factor
        self._dataset, self._collator, self._size = loader.dataset, loader.collate_fn, batch_size
        self.kind, self.rows_alone = "", False
        self.is_fused = False  # the training uses TRL's head, which builds no logits
        parameters = inspect.signature(model.forward).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self._accepted = None if takes_any else set(parameters)
        base = model.get_base_model() if hasattr(model, "get_base_model") else model  # under PEFT
        self._is_stock = type(base).__module__.startswith("transformers.")
        self._options = {"use_cache": False} if "use_cache" in parameters else {}

    def no_trace(self, key: int, trainer: Any = None) -> AbstractContextManager[None]:
        return no_trace(self.model, self._device, key, self._collator, self._dataset, trainer)

    def __call__(self, rows: Integers) -> Measured:
        while True:
            try:
                with self.no_trace(int(rows[0])):
                    totals, counts = (self._alone if self.rows_alone else self._together)(rows)
                return totals / np.maximum(counts, 1), counts
            except RuntimeError as error:
                if self._size == 1 or not should_reduce_batch_size(error):
                    raise
                self._size //= 2  # out of memory

    def _batches(self, rows: list[int], size: int, **options: Any) -> Iterator[Any]:
        return iter(
            DataLoader(self._dataset, size, sampler=rows, collate_fn=self._collator, **options)
        )

    def _together(self, rows: Integers) -> Floats:
        sizes = np.diff([*range(0, len(rows), self._size), len(rows)]).tolist()
        return np.hstack(list(map(self._of_batch, self._batches(rows.tolist(), self._size), sizes)))

    def _alone(self, rows: Integers) -> Floats:
        sums, batches = np.empty((2, len(rows))), self._batches(rows.tolist(), 1)
        waiting: dict[Any, dict[int, Any]] = defaultdict(dict)

        def run(group: dict[int, Any]) -> None:
            first, *others = parts = list(group.values())
            batch = (
                {name: torch.cat([x[name] for x in parts]) for name in first} if others else first
            )
            with no_trace(self.model, self._device, 0):  # nor may one pass affect the next
                sums[:, list(group)] = self._of_batch(batch, len(group))

        for place, row in enumerate(rows.tolist()):
            seed_generators(row, self._device)
            shapes = _shapes(batch := next(batches))
            waiting[shapes][place] = batch
            if shapes is None or len(waiting[shapes]) == self._size:
                run(waiting.pop(shapes))
        for group in waiting.values():
            run(group)
        return sums

    def _of_batch(self, batch: Any, size: int) -> Floats:
        require_labels(batch)
        batch = send_to_device(dict(batch), self._device)
        inputs = {k: x for k, x in batch.items() if self._accepted is None or k in self._accepted}
        words = self.model.config.get_text_config().vocab_size if self.is_fused else 0
        if is_fused := batch["labels"].numel() * words > _MOST_LOGITS:
            inputs["fused_lm_head"] = True
        elif self._is_stock and self.kind == "next token":
            inputs.pop("labels", None)  # or it would work out the costly loss a second time
        try:
            outputs = self.model(**inputs | self._options)
        except TypeError as error:
            raise ValueError(
                f"the model does not take a batch as it is ({error}). {PASS_YOUR_OWN}"
            ) from error
        for kind in [self.kind] if self.kind else likeliest_kinds(self.model):
            if is_fused:
                sums = fused_sums(outputs)
            else:
                sums = sums_by_row(kind, logits_of(outputs), batch["labels"], self.smoothing)
            if sums is not None and sums.shape[1] == size:
                self.kind = kind
                return sums
        raise NotOwnLossError(
            f"a batch does not have labels and logits for each of its rows. {PASS_YOUR_OWN}"
        )

    def could_be(self, rows: list[int], batch: Mapping[str, Any]) -> bool:
        """Whether these rows make this batch. One that is made at random can't tell."""
        with self.no_trace(0):
            undrawn = next_draws()
            seed_generators(0, self._device)
            own = next(self._batches(rows, len(rows), generator=torch.Generator()))
            if next_draws() != undrawn:
                return True
        shared = [name for name in own if torch.is_tensor(own[name]) and name in batch]
        return all(is_same(own[name], batch[name]) for name in shared)
