"""The samplers that feed a training loop: PyTorch's, Hugging Face's, or any iterable of rows."""

# ruff: noqa: NPY002 (the global generator is what some samplers use)

import copy
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Integers
from coupling_lab.orderings.black_box import BlackBox
from coupling_lab.orderings.draws import FIRST_EPOCH

_SEEDS = 2**31  # any library takes such a seed, even with an epoch or a rank added to it
_LONGEST_EPOCH, _LONGEST_ON_FEW_ROWS = 100, 10**6  # times n, and in all: then it may never end
_SEEDS_COMPARED = 16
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
    """A batch sampler does not pass the epoch on, so the samplers inside it are told too."""
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
    for name in ("sampler", "batch_sampler"):
        if (inner := getattr(sampler, name, sampler)) is not sampler:
            _set_epoch(inner, epoch)


def _is_one_row(item: Any) -> bool:
    return not isinstance(item, Iterable) or getattr(item, "ndim", None) == 0


class SamplerOrdering(BlackBox):
    """A replica is one sampler, read epoch after epoch as a training loop reads it."""

    draws_whole_runs = True
    work_of_a_slot = 300
    batch_size = 1

    def __init__(self, make: Callable[[int], Any]) -> None:
        self.make = make

    def __repr__(self) -> str:
        return f"from_sampler({checks.label(self.make)})"

    def fitted(self, n: int, batch_size: int) -> Self:
        batched = copy.copy(self)
        batched.batch_size = batch_size
        fitted = BlackBox.fitted(batched, n, batch_size)
        fitted._check_seeding(n)
        return fitted  # type: ignore[return-value]

    def _check_seeding(self, n: int) -> None:
        def orders(replica: int, epochs: Integers) -> Integers:
            return np.array(self.orders_of(0, replica, epochs, n))

        first, second = orders(0, np.arange(2))[:, None]
        if not np.array_equal(first, orders(0, FIRST_EPOCH)):
            raise ValueError(
                f"ordering {self} gave two orders for one seed, so no result could be repeated. "
                "Build the sampler inside make, and seed its generator with make's argument."
            )
        others = (orders(replica, FIRST_EPOCH) for replica in range(1, _SEEDS_COMPARED))
        if not np.array_equal(first, second) and all(np.array_equal(first, o) for o in others):
            warnings.warn(
                f"ordering {self} ignores its seed, so all replicas get the same orders, and the "
                "result is about those alone. For a mean over orders, pass make's argument on, as "
                "in DistributedSampler(..., seed=seed).",
                stacklevel=2,
            )

    def orders_of(self, seed: int, replica: int, epochs: Integers, n: int) -> list[Integers]:
        # A sampler may keep a generator or a permutation, so the earlier epochs are read too.
        own_seeds = np.random.default_rng(seeds.derive(seed, replica))
        workers: list[Any] = []
        orders = []
        with _seeded_globally(int(own_seeds.integers(_SEEDS))):
            for epoch in range(epochs.max() + 1):
                if not workers or any(isinstance(worker, Iterator) for worker in workers):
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

    def _rows(self, worker: Any, workers: int, n: int) -> Integers:
        most = max(_LONGEST_EPOCH * n, _LONGEST_ON_FEW_ROWS)
        # An array is read at once, which is far faster than item by item.
        items = np.asarray(worker) if hasattr(worker, "ndim") else list(islice(worker, most + 1))
        if len(items) > most:
            raise ValueError(
                f"ordering {self} does not end: an epoch may have at most {most:,} rows here. Cut "
                "an endless sampler into epochs with itertools.islice."
            )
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
    """An ordering from a sampler or batch sampler of PyTorch's kind, or any iterable of rows.

    Each replica calls `make` with a seed of its own, and then reads the sampler once for each
    epoch, after `set_epoch` if it has one. So a list gives the same order in every epoch. An
    iterator, which one epoch uses up, is made again with a new seed. The global generators of
    Python, NumPy and PyTorch are seeded for each replica, and are put back afterwards.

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
