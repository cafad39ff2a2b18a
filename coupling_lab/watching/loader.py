"""The rows that a PyTorch data loader hands out, and whether its sampler is a uniform one."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any


class Tap:
    """Stands in for a loader's batch sampler. A loader draws ahead of the steps, so this epoch's
    batches wait in `drawn` until a step takes them."""

    def __init__(self, loader: Any) -> None:
        base = getattr(loader, "base_dataloader", loader)  # inside Accelerate's wrapper
        for is_hidden, cause in [
            (getattr(base, "batch_sampler", None) is None, "it has no batch sampler"),
            (not getattr(base, "in_order", True), "dataloader_in_order is off"),
            (type(loader).__name__ == "DataLoaderDispatcher", "dispatch_batches is on"),
        ]:
            if is_hidden:
                raise ValueError(f"trainer's loader does not show which rows a step uses: {cause}")
        self._tapped = base.batch_sampler
        self.drawn: deque[list[int]] = deque()
        vars(base)["batch_sampler"] = self  # a DataLoader refuses plain assignment

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_tapped"), name)

    def __len__(self) -> int:
        return len(self._tapped)

    def __iter__(self) -> Iterator[Iterable[int]]:
        self.drawn.clear()
        return map(self._note, self._tapped)

    def _note(self, batch: Iterable[int]) -> Iterable[int]:
        self.drawn.append([int(row) for row in batch])
        return batch

    def why_not_uniform(self) -> str:
        """Grouping by length leaves no pattern in the rows' numbers, so the sampler must tell."""
        from accelerate.data_loader import SeedableRandomSampler
        from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

        sampler = self._tapped
        while hasattr(sampler, "batch_sampler"):
            sampler = sampler.batch_sampler
        if type(sampler) is BatchSampler:
            sampler = sampler.sampler
        if getattr(sampler, "replacement", False):
            return "order: the sampler draws with replacement"
        if type(sampler) in (RandomSampler, SeedableRandomSampler, DistributedSampler):
            return ""
        return f"order: it comes from a {type(sampler).__name__}, and not from a plain shuffle"
