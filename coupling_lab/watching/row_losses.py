"""Each row's loss under a Hugging Face Trainer's model, found without disturbing its training.

A model gives only its batch's mean. So the usual losses are computed from its logits, and one is
kept only while its mean agrees with the Trainer's own on every batch.
"""

import contextlib
import copy
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers

_NO_LABEL = -100
_SUMMING = 1e-4  # the relative error from adding up in another order
_KINDS = "class", "next token", "squared error", "several labels"


@contextlib.contextmanager
def undisturbed(model: Any, device: Any, seed: int) -> Iterator[None]:
    """No dropout and no gradients. The global generators start from `seed`, so masks and
    augmentations repeat, and afterwards they go on as if nothing had been drawn."""
    import torch

    devices, seed = [] if device.type == "cpu" else [device], seeds.derive(seed, "look") % 2**32
    was_training, python, numpy = model.training, random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices, device_type=device.type), torch.no_grad():
        try:
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            torch.default_generator.manual_seed(seed)
            if devices:
                torch.get_device_module(device).manual_seed(seed)
            model.eval()
            yield
        finally:
            model.train(was_training)
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002


def _without_own_generator(collator: Any) -> Any:
    """A masking collator with a seed has one, whose draws belong to the training."""
    collator = copy.copy(collator)
    if hasattr(collator, "data_collator"):  # the Trainer's wrapper, which removes columns
        collator.data_collator = _without_own_generator(collator.data_collator)
    elif hasattr(collator, "create_rng"):
        collator.seed = collator.generator = None
    return collator


def _terms(kind: str, logits: Any, labels: Any, smoothing: float) -> tuple[Any, Any] | None:
    """Each label's loss and whether it counts, or None if this kind doesn't fit the shapes."""
    import torch
    from torch.nn import functional

    if kind in ("squared error", "several labels"):
        if logits.numel() != labels.numel():
            return None
        is_squared = kind == "squared error"
        loss = functional.mse_loss if is_squared else functional.binary_cross_entropy_with_logits
        terms = loss(logits.flatten(), labels.flatten().to(logits.dtype), reduction="none")
        return terms, torch.ones_like(terms)
    is_class = (labels >= 0) & (labels < logits.shape[-1])
    if labels.is_floating_point() or not (is_class | (labels == _NO_LABEL)).all():
        return None
    if logits.ndim == 3 and labels.ndim == 2:
        # Prompt tuning puts tokens without labels in front.
        labels = functional.pad(labels, (logits.shape[1] - labels.shape[1], 0), value=_NO_LABEL)
        if kind == "next token":
            labels = functional.pad(labels[:, 1:], (0, 1), value=_NO_LABEL)
    elif kind == "next token":
        return None
    logits, labels = logits.flatten(end_dim=-2), labels.flatten().long()
    if len(logits) != len(labels):
        return None
    terms = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
    return terms, labels != _NO_LABEL


class RowLosses:
    """From rows to their mean losses and their numbers of labels. Where no kind of loss agrees,
    `disagreement` says so and the losses are NaN."""

    def __init__(self, trainer: Any, loader: Any) -> None:
        self._trainer, self._dataset = trainer, loader.dataset
        self._collator = _without_own_generator(loader.collate_fn)
        self._kinds, self.disagreement = list(_KINDS), ""

    def __call__(self, rows: Integers) -> tuple[Floats, Floats]:
        from torch.utils.data import DataLoader

        size = self._trainer.args.per_device_train_batch_size  # which is known to fit in memory
        loader = DataLoader(self._dataset, size, sampler=rows.tolist(), collate_fn=self._collator)
        sizes = np.diff([*range(0, len(rows), size), len(rows)]).tolist()
        totals, counts = np.hstack(list(map(self._of_batch, loader, sizes)))
        return totals / np.maximum(counts, 1), counts

    def _of_batch(self, batch: Any, size: int) -> Floats:
        import torch

        trainer, unknown = self._trainer, np.array([np.full(size, np.nan), np.ones(size)])
        inputs = trainer._prepare_inputs(batch)
        labels = inputs.get("labels")
        with trainer.compute_loss_context_manager():
            loss, outputs = trainer.compute_loss(trainer.model, inputs, return_outputs=True)
        logits: Any = outputs.get("logits") if isinstance(outputs, Mapping) else outputs[:2][-1]
        if not all(torch.is_tensor(x) and x.shape[:1] == (size,) for x in (logits, labels)):
            self.disagreement = "a batch does not have labels and logits for each of its rows"
            return unknown
        logits, labels, own = logits.float(), labels.to(logits.device), float(loss.mean())
        sums, errors, scale = {}, {}, max(abs(own), 0.1)
        rounding = 2 * torch.finfo(loss.dtype).eps
        for kind in self._kinds:
            if found := _terms(kind, logits, labels, trainer.args.label_smoothing_factor):
                sums[kind] = np.array([x.reshape(size, -1).sum(1).tolist() for x in found], float)
                total, count = sums[kind].sum(axis=1).tolist()
                if not count or not np.isfinite(total):  # no labels, or a run that has diverged
                    return sums[kind]
                if (error := abs(total / count - own) / scale) <= max(rounding, _SUMMING):
                    errors[kind] = max(error, rounding)
        if not errors:
            self.disagreement = f"its loss on a batch, {own:.4g}, is none of the usual ones"
            return unknown
        # An untrained model's loss is much the same whichever token it is asked for.
        self._kinds = list(errors)
        return sums[min(errors, key=errors.__getitem__)]
