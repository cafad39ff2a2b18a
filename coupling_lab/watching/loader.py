"""The rows that a PyTorch data loader feeds to the training, and whether its sampler is uniform."""

import copy
from collections import deque
from collections.abc import Iterator
from typing import Any

_HIDDEN = "trainer's loader does not show which rows a step uses"


class _Tap:
    """Stands in for a loader's batch sampler. Each pass over it notes its batches in a queue of its
    own, since a loader draws ahead of the steps, and a callback may make a pass too."""

    tapped: Any
    newest: deque[Any] | None

    def __init__(self, tapped: Any) -> None:
        vars(self).update(tapped=tapped, newest=None)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.tapped.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "tapped"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.tapped, name, value)

    def __len__(self) -> int:
        return len(self.tapped)

    def __iter__(self) -> Iterator[Any]:
        drawn = vars(self)["newest"] = deque[Any]()

        def note(batch: Any) -> Any:
            drawn.append(copy.copy(batch) if isinstance(batch, list) else batch)
            return batch

        return map(note, self.tapped)


class Feed:
    """Follows the training's own pass over a loader. Where in doubt, it raises."""

    def __init__(self, loader: Any) -> None:
        base = getattr(loader, "base_dataloader", loader)  # inside Accelerate's wrapper
        for is_hidden, cause in [
            (getattr(base, "batch_sampler", None) is None, "it has no batch sampler"),
            (not getattr(base, "in_order", True), "dataloader_in_order is off"),
            (type(loader).__name__ == "DataLoaderDispatcher", "dispatch_batches is on"),
            (hasattr(base, "state_dict"), "a stateful loader bypasses its sampler"),
        ]:
            if is_hidden:
                raise ValueError(f"{_HIDDEN}: {cause}")
        self._tap, self._has_one_pass = _Tap(base.batch_sampler), base.persistent_workers
        self._drawn: deque[Any] | None = None
        self.batches_in_an_epoch = len(self._tap)
        vars(base)["batch_sampler"] = self._tap  # a DataLoader refuses plain assignment

    def begin_epoch(self) -> None:
        self._drawn = None

    def fetched(self, taken: int, returned: int) -> None:
        """The Trainer has just `taken` batches from its pass, and `returned` some to train on."""
        newest, vars(self._tap)["newest"] = self._tap.newest, None
        if self._drawn is None:  # nothing else has run since that pass began
            self._drawn = newest
        elif newest is not None and self._has_one_pass:
            raise ValueError(f"{_HIDDEN}: another pass has restarted its persistent workers")
        if taken != returned:
            raise ValueError(f"{_HIDDEN}: get_batch_samples took {taken} batches, for {returned}")

    @property
    def is_followed(self) -> bool:
        return bool(self._drawn)

    def require_rows(self) -> deque[Any]:
        """The batches that have been drawn, and not yet trained on."""
        if not self._drawn:
            raise ValueError(f"{_HIDDEN}: a batch came from elsewhere, as from a rebuilt loader")
        return self._drawn

    def next_rows(self) -> list[int]:
        return [int(row) for row in self.require_rows().popleft()]

    def why_not_uniform(self) -> str:
        """Grouping by length leaves no pattern in the rows' numbers, so the sampler must tell."""
        from accelerate.data_loader import SeedableRandomSampler
        from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

        sampler: Any = self._tap
        while type(sampler) is _Tap or hasattr(sampler, "batch_sampler"):
            sampler = sampler.tapped if type(sampler) is _Tap else sampler.batch_sampler
        if type(sampler).__iter__ is BatchSampler.__iter__:  # a subclass may only add attributes
            sampler = sampler.sampler
        if getattr(sampler, "replacement", False):
            return "the sampler draws with replacement"
        if type(sampler) in (RandomSampler, SeedableRandomSampler, DistributedSampler):
            return ""
        return f"the rows come from a {type(sampler).__name__}, and not from a plain shuffle"
