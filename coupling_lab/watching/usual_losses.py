"""The usual kinds of loss, row by row from a model's logits. A model gives only their mean."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from coupling_lab.checks import Floats

_NO_LABEL = -100
_LOGITS_AT_ONCE = 2**22  # the loss needs two copies of them in float32


def likeliest_kinds(model: Any) -> list[str]:
    config = getattr(model, "config", None)
    is_causal = hasattr(model, "can_generate") and model.can_generate()
    is_causal = is_causal and not getattr(config, "is_encoder_decoder", False)
    has_several = getattr(config, "num_labels", 1) > 1
    has_several = has_several and getattr(config, "problem_type", None) != "regression"
    of_classes = ["next token", "class"] if is_causal else ["class", "next token"]
    of_numbers = ["several labels", "squared error"]
    return of_classes + (of_numbers if has_several else of_numbers[::-1])


def logits_of(outputs: Any) -> Any:
    if isinstance(outputs, Mapping):
        return outputs.get("logits")
    if isinstance(outputs, tuple | list):
        return next((each for each in outputs if torch.is_tensor(each) and each.ndim), None)
    return getattr(outputs, "logits", outputs)


def _terms(kind: str, logits: Any, labels: Any, smoothing: float) -> tuple[Any, Any] | None:
    """Each label's loss and whether it counts."""
    if kind in ("squared error", "several labels"):
        if logits.numel() != labels.numel():
            return None
        is_squared = kind == "squared error"
        loss = functional.mse_loss if is_squared else functional.binary_cross_entropy_with_logits
        terms = loss(logits.flatten().float(), labels.flatten().float(), reduction="none")
        return terms, torch.ones_like(terms)
    is_class = (labels >= 0) & (labels < logits.shape[-1])
    if (
        labels.is_floating_point()
        or logits.ndim < 2
        or not (is_class | (labels == _NO_LABEL)).all()
    ):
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
    size = max(_LOGITS_AT_ONCE // logits.shape[-1], 1)
    # Small results that were kept apart would pin each part's freed memory in the heap.
    terms = logits.new_empty(len(labels), dtype=torch.float32)
    for part, own, out in zip(*(x.split(size) for x in (logits, labels, terms)), strict=True):
        out.copy_(
            functional.cross_entropy(part.float(), own, reduction="none", label_smoothing=smoothing)
        )
    return terms, labels != _NO_LABEL


def _by_row(terms: Any, counts: Any, rows: int) -> Floats:
    return np.array([each.reshape(rows, -1).sum(1).tolist() for each in (terms, counts)], float)


def fused_sums(outputs: Any) -> Floats | None:
    """TRL's head gives each label's log-probability, and builds no logits."""
    if getattr(outputs, "log_probs", None) is None:
        return None
    return _by_row(-outputs.log_probs, outputs.label_mask, len(outputs.log_probs))


def sums_by_row(kind: str, logits: Any, labels: Any, smoothing: float) -> Floats | None:
    """Each row's total loss and number of labels, or None if this kind doesn't fit the shapes."""
    if not all(torch.is_tensor(x) and x.ndim for x in (logits, labels)) or len(logits) != len(
        labels
    ):
        return None
    found = _terms(kind, logits, labels.to(logits.device), smoothing)
    return None if found is None else _by_row(*found, len(labels))
