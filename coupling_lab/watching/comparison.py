"""Whether the loss that a look computes is the one that the Trainer trains on.

A subclass may hang state on `compute_loss`, so a look never calls it. Instead, a real training step
is overheard now and then, and its loss is compared with what its own logits give.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from coupling_lab.watching.row_losses import PASS_YOUR_OWN, RowLosses, is_same
from coupling_lab.watching.usual_losses import fused_sums, likeliest_kinds, logits_of, sums_by_row

_SUMMING = 1e-4  # the relative error from adding up in another order


@contextlib.contextmanager
def overheard(model: Any, hear: Callable[..., None]) -> Iterator[None]:
    """`hear` gets each call's arguments, keywords and outputs, and never from within a graph."""

    def hook(_: Any, *call: Any) -> None:
        if not torch.compiler.is_compiling():
            hear(*call)

    def around_the_graph(*args: Any, **kwargs: Any) -> Any:
        outputs = compiled(*args, **kwargs)
        hook(model, args, kwargs, outputs)
        return outputs

    with contextlib.ExitStack() as stack:
        if compiled := vars(model).get("_compiled_call_impl"):  # model.compile() traces hooks too
            stack.callback(vars(model).update, _compiled_call_impl=compiled)
            vars(model)["_compiled_call_impl"] = around_the_graph
        else:
            stack.enter_context(model.register_forward_hook(hook, with_kwargs=True))
        yield


class Comparison:
    """Of one batch."""

    def __init__(self, losses: RowLosses, batch: Mapping[str, Any]) -> None:
        self._losses = losses
        self._batch = {name: x.clone() for name, x in batch.items() if torch.is_tensor(x)}
        self._heard: list[tuple[str, float, float]] = []  # a kind, its total loss and its labels
        self._rounding, self._is_altered = _SUMMING, False
        self._had_logits = False

    @torch.no_grad()
    def hear(self, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any) -> None:
        for given in (*args, *kwargs.values()):
            if torch.is_tensor(given) and given.numel() > 1:
                self._is_altered |= not any(is_same(given, x) for x in self._batch.values())
        logits, labels = logits_of(outputs), self._batch["labels"]
        if torch.is_tensor(logits):
            self._had_logits = True
            self._rounding = max(self._rounding, 2 * torch.finfo(logits.dtype).eps)
            for kind in likeliest_kinds(self._losses.model):
                if (sums := sums_by_row(kind, logits, labels, self._losses.smoothing)) is not None:
                    self._heard.append((kind, float(sums[0].sum()), float(sums[1].sum())))
        elif (sums := fused_sums(outputs)) is not None:
            self._heard.append(("next token", float(sums[0].sum()), float(sums[1].sum())))

    @property
    def is_fused(self) -> bool:
        return bool(self._heard) and not self._had_logits

    @property
    def heard_nothing(self) -> bool:
        return not self._heard

    def agreeing_kinds(self, loss: Any, accumulated: int, items: Any, processes: int) -> list[str]:
        """Those that give the `loss` of training_step. It is a mean, perhaps divided among the
        `accumulated` batches, or else a total over the `items` of the whole step."""
        if self._is_altered:
            raise ValueError(
                f"the Trainer alters a batch before the model gets it. {PASS_YOUR_OWN}"
            )
        own, kinds = loss.item(), []
        rounding = max(self._rounding, 2 * torch.finfo(loss.dtype).eps)
        of_step = [] if items is None else [float(items), float(items) / processes]
        for kind, total, count in self._heard:
            errors = (
                abs(own * divisor - total) for divisor in (count, count * accumulated, *of_step)
            )
            is_silent = not count or not math.isfinite(total + own)  # no labels, or it has diverged
            if is_silent or min(errors) <= rounding * max(abs(total), 0.1 * count):
                kinds.append(kind)
        if self._heard and not kinds:
            raise ValueError(
                f"the Trainer's loss on a batch, {own:.4g}, is none of the usual ones. "
                f"{PASS_YOUR_OWN}"
            )
        return kinds
