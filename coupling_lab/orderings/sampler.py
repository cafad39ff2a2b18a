"""The samplers that feed a training loop: PyTorch's, Hugging Face's, or any iterable of rows."""

# ruff: noqa: NPY002 (the global generator is what some samplers use)

import copy
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Integers
from coupling_lab.orderings.black_box import BlackBox

_SEEDS = 2**31  # any library takes such a seed, even with an epoch or a rank added to it
_LONGEST_EPOCH, _LONGEST_ON_FEW_ROWS = 100, 10**6  # times n, and in all: then it may never end
_WRAPPED = "sampler", "batch_sampler", "dataset", "datasets"  # where PyTorch keeps what it wraps
_global_generators = threading.RLock()  # all threads share them, so one draws at a time


@contextmanager
def _seeded_globally(seed: int) -> Iterator[None]:
    """Seed Python's, NumPy's and PyTorch's global generators, and afterwards put them back."""
    with _global_generators:
        torch = getattr(sys.modules.get("torch"), "default_generator", None)
        states = random.getstate(), np.random.get_state(legacy=False), torch and torch.get_state()
        try:
            # All three are Mersenne Twisters, which one seed would make alike.
            random.seed(seed)
            np.random.seed(seed + 1)
            if torch:
                torch.manual_seed(seed + 2)
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            if torch:
                torch.set_state(states[2])


def _set_epoch(sampler: Any, epoch: int) -> None:
    """Loaders and batch samplers don't pass the epoch on, so what they wrap is told too. One that
    does pass it on has the last word."""
    for name in _WRAPPED:
        wrapped = getattr(sampler, name, None)
        for inner in wrapped if name == "datasets" and isinstance(wrapped, list) else [wrapped]:
            if inner is not None and inner is not sampler:
                _set_epoch(inner, epoch)
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)


def _is_one_epoch(worker: Any) -> bool:
    """Whether it can't give another order when it is read again."""
    is_plain = isinstance(worker, Iterator | Sequence) or hasattr(worker, "ndim")
    return is_plain and not hasattr(worker, "set_epoch")


def _is_one_row(item: Any) -> bool:
    return not isinstance(item, Iterable) or getattr(item, "ndim", None) == 0


class SamplerOrdering(BlackBox):
    """A replica is one sampler, read epoch after epoch as a training loop reads it."""

    draws_whole_runs = True
    work_of_a_slot = 300
    batch_size = 1
    seeding_advice = "Build the sampler inside make, and seed its generator with make's argument."

    def __init__(self, make: Callable[[int], Any]) -> None:
        self.make = make

    def __repr__(self) -> str:
        return f"from_sampler({checks.label(self.make)})"

    def fitted(self, n: int, batch_size: int) -> Self:
        batched = copy.copy(self)
        batched.batch_size = batch_size
        return BlackBox.fitted(batched, n, batch_size)  # type: ignore[return-value]

    def count_workers(self) -> int:
        with _seeded_globally(0):
            return len(self._workers(self.make(0)))

    def orders_of(self, seed: int, replica: int, epochs: Integers, n: int) -> list[Integers]:
        # A sampler may keep a generator or a permutation, so the earlier epochs are read too.
        own_seeds = np.random.default_rng(seeds.derive(seed, replica))
        workers: list[Any] = []
        orders = []
        with _seeded_globally(int(own_seeds.integers(_SEEDS))):
            for epoch in range(epochs.max() + 1):
                if not workers or any(map(_is_one_epoch, workers)):
                    workers = self._workers(self.make(int(own_seeds.integers(_SEEDS))))
                orders.append(self._order(workers, epoch, n))
        return [orders[epoch] for epoch in epochs]

    def _workers(self, made: Any) -> list[Any]:
        if _is_one_row(made):
            raise TypeError(
                f"make must return a sampler, or a list with one for each worker, not {made!r}"
            )
        if not isinstance(made, list | tuple) or not made or _is_one_row(made[0]):
            return [made]
        # Plain lists of rows may be workers or batches, and only batch_size can tell.
        is_plain = isinstance(made[0], list | tuple) or hasattr(made[0], "ndim")
        could_be_batches = is_plain and len(made) > 1 and len(made[0]) and _is_one_row(made[0][0])
        are_batches = could_be_batches and len(made[0]) == self.batch_size
        # Samplers' rows may also be taken one at a time.
        are_workers = self.batch_size % len(made) == 0 or (self.batch_size == 1 and not is_plain)
        if are_batches and are_workers:
            raise ValueError(
                f"ordering {self} gave {len(made)} lists of {self.batch_size} rows, which could be "
                "batches or workers. Return one list of rows: np.concatenate(batches), or "
                "np.column_stack(workers).ravel()."
            )
        if not are_batches and not are_workers:
            raise ValueError(
                f"batch_size is the whole step's, and the {len(made)} workers of {self} can't "
                f"share {self.batch_size} equally. Multiply one worker's batch by {len(made)}."
                + (f" If they are batches, pass batch_size={len(made[0])}." if is_plain else "")
            )
        return [made] if are_batches else list(made)

    def _order(self, workers: list[Any], epoch: int, n: int) -> Integers:
        """The workers' rows, interleaved, so that each step takes its share from every worker."""
        shares = []
        for worker in workers:
            _set_epoch(worker, epoch)
            shares.append(self._rows(worker, len(workers), n))
        if len(lengths := {len(share) for share in shares}) > 1:
            raise ValueError(
                f"ordering {self} has workers with {min(lengths)} and with {max(lengths)} rows. "
                "They step together, so pad or cut them to one length, as DistributedSampler does."
            )
        order = np.stack(shares, axis=1).reshape(len(shares) * len(shares[0]), *shares[0].shape[1:])
        return self.checked(order, n).astype(np.int32)

    def _only_column(self, item: Any) -> Any:
        """A loader gives a batch as a list or a dict of columns."""
        if isinstance(item, Mapping):
            columns = list(item.values())
        elif isinstance(item, list | tuple) and item and not _is_one_row(item[0]):
            columns = list(item)
        else:
            return item
        if len(columns) != 1:
            raise ValueError(
                f"ordering {self} gives {len(columns)} columns, and must give only the rows' "
                "numbers. Use a loader over TensorDataset(torch.arange(n)), or select the column "
                "that holds them."
            )
        return columns[0]

    def _rows(self, worker: Any, workers: int, n: int) -> Integers:
        most = max(_LONGEST_EPOCH * n, _LONGEST_ON_FEW_ROWS)
        # An array is read at once, which is far faster than item by item.
        items: Any = (
            np.asarray(worker) if hasattr(worker, "ndim") else list(islice(worker, most + 1))
        )
        if len(items) > most:
            raise ValueError(
                f"ordering {self} does not end: an epoch may have at most {most:,} rows here. Cut "
                "an endless sampler into epochs with itertools.islice."
            )
        if len(items) and not _is_one_row(items[0]):
            items = [self._only_column(item) for item in items]
        if not len(items) or _is_one_row(items[0]):
            return np.asarray(items)
        sizes = [workers * len(batch) for batch in items]
        if set(sizes[:-1]) - {self.batch_size} or not 0 < sizes[-1] <= self.batch_size:
            is_even = len(set(sizes[:-1])) <= 1 and 0 < sizes[-1] <= sizes[0]
            raise ValueError(
                f"batch_size is {self.batch_size}, but the batches of {self} give steps of "
                + (
                    f"{sizes[0]} rows. Pass batch_size={sizes[0]}."
                    if is_even
                    else f"{min(sizes)} to {max(sizes)} rows. Only an epoch's last may be short. "
                    "For batches of varying size, watch your own loop with watch()."
                )
            )
        return np.concatenate(items)


def from_sampler(make: Callable[[int], Any]) -> SamplerOrdering:
    """An ordering from a sampler or a loader of PyTorch's kind, or any iterable of row numbers.

    Each replica calls `make` with a seed of its own, and then reads the sampler once for each
    epoch, after `set_epoch` on it and on whatever it wraps. An array, a list, a range or an
    iterator is one epoch's order, so `make` is called again, with a new seed. The global generators
    of Python, NumPy and PyTorch are seeded for each replica, and are put back afterwards.

    A batch sampler's batches must have `batch_size` rows, except an epoch's last. Workers draw from
    a global generator one after another, so those that must agree on a shuffle need the seed.

    An epoch may be longer or shorter than n, but all must be equally long.

    Args:
        make: a function of an integer seed. It returns a sampler, or a list with one for each
            worker. Workers' rows are interleaved, so `batch_size` is that of all of them together.

    >>> import coupling_lab as cl
    >>> workers = cl.from_sampler(lambda seed: [range(0, 6), range(10, 16)])
    >>> cl.record(cl.example(), 0.1, ordering=workers, batch_size=4, replicas=1).orders()[0, 0, :4]
    array([ 0, 10,  1, 11], dtype=int32)
    """
    if not callable(make):
        raise TypeError(
            "make must be a function of a seed that returns a sampler, such as "
            f"lambda seed: RandomSampler(dataset), not {checks.label(make)[:60]}"
        )
    checks.takes("make", make, "seed")
    return SamplerOrdering(make)
