"""What the orders of a user's ordering are like, read from a few runs of it.

A row's *excess* in some epochs is how often it came, less the mean of that over the rows. Chance
gives other epochs and other runs an unrelated excess. Where rows are favoured, they share it.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.base import Ordering
from coupling_lab.orderings.black_box import BlackBox
from coupling_lab.orderings.draws import Orders
from coupling_lab.orderings.sampler import SamplerOrdering
from coupling_lab.parallel import map_in_order
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk, chunks
from coupling_lab.unmet import OTHER_OBJECTIVE, Unmet

_RUNS, _SEED = 32, 0
_EPOCHS_REPEATED = 3  # a state that leaks between runs shows in the second
_MOST_PADDING = 64  # rows, or a batch if that is more: one for each further worker
# Standard scores of a sum of products, which chance passes in under one call of 10,000. Products of
# all pairs depend on each other, so their sum can have the long tail of a χ².
_SEPARATE, _ALL_PAIRS = 4.5, 12.0


class _Seen(NamedTuple):
    digests: Integers  # (runs, epochs), of each order
    excesses: Floats  # (runs, 2, rows), in two halves of the later epochs


def _epochs(simulation: Simulation, replicas: range, count: int) -> Iterator[Orders]:
    walk = Walk(simulation, _SEED, replicas)
    walk.slots_in_a_block = 0  # each epoch is drawn only when it is asked for
    for epoch in range(count):
        walk.skip_to(epoch)
        yield walk.orders()


def _require_separate_runs(simulation: Simulation, ordering: BlackBox) -> None:
    """A run's orders must be the same again, also if another run is drawn between its epochs."""
    count = min(simulation.epochs, _EPOCHS_REPEATED)
    alone = list(_epochs(simulation, range(1), count))
    again, other = (_epochs(simulation, range(k, k + 1), count) for k in (0, 1))
    if not all(np.array_equal(a, b) for a, b, _ in zip(alone, again, other, strict=True)):
        raise ValueError(
            f"ordering {ordering} gave two orders for one seed, so its runs are not separate, or "
            f"can't be repeated. {ordering.seeding_advice}"
        )


def _excess(simulation: Simulation, order: Integers) -> Floats:
    """Padding does not count: a few rows that come again at the end, in an epoch that has all."""
    n, extra = simulation.problem.n, len(order) - simulation.problem.n
    if 0 < extra < min(max(simulation.batch_size, _MOST_PADDING), n):
        before_the_end = order[: -max(extra, simulation.batch_size)]
        if np.bincount(order, minlength=n).all() and np.bincount(before_the_end).max(initial=0) < 2:
            return np.zeros(n)
    used = order[: simulation.edges[-1]]
    return np.bincount(used, minlength=n) - len(used) / n


def _look(simulation: Simulation, epochs: int) -> _Seen:
    """The earlier half of a long run is left out of the excesses, since a warm-up fades."""
    first = epochs // 2 if epochs >= 4 else 0

    def look(chunk: range) -> _Seen:
        digests = np.zeros((len(chunk), epochs), dtype=np.int64)
        excesses = np.zeros((len(chunk), 2, simulation.problem.n), dtype=np.float32)
        for epoch, orders in enumerate(_epochs(simulation, chunk, epochs)):
            for run, order in enumerate(orders):
                digests[run, epoch] = zlib.crc32(order.tobytes())
                if epoch >= first:
                    half = 2 * (epoch - first) // (epochs - first)
                    excesses[run, half] += _excess(simulation, order)
        return _Seen(digests, excesses)

    looks = map_in_order(look, chunks(simulation, _RUNS))
    return _Seen(*map(np.concatenate, zip(*looks, strict=True)))


def _is_beyond_chance(products: Floats, score: float) -> bool:
    return bool(products.sum() > score * np.linalg.norm(products))


def _favours_rows(seen: _Seen) -> bool:
    earlier, later = seen.excesses.swapaxes(0, 1)
    if (seen.excesses == seen.excesses[0]).all():  # so only one run's epochs can be compared
        products = earlier[0] * later[0]
        is_repeated = earlier.any() and (products > 0).all(where=earlier[0] != 0)
        is_one_epoch = earlier.any() and seen.digests.shape[1] == 1
        return bool(is_repeated or is_one_epoch or _is_beyond_chance(products, _SEPARATE))
    whole = earlier + later
    between_runs = (whole @ whole.T)[np.triu_indices(_RUNS, 1)]
    within_runs = np.vecdot(earlier, later)  # each may keep a random subset of its own
    return _is_beyond_chance(between_runs, _ALL_PAIRS) or _is_beyond_chance(within_runs, _SEPARATE)


def same_orders(ordering: Ordering, when: str) -> Unmet:
    reason = f"{ordering} gave every run the same orders{when}, so the result is about those alone"
    return Unmet("same orders", reason)


def _sameness(simulation: Simulation, digests: Integers) -> Unmet | None:
    ordering, is_shared = simulation.ordering, (digests == digests[0]).all(axis=0)
    if is_shared[min(1, simulation.epochs - 1) :].all():
        return same_orders(ordering, "" if is_shared[0] else " after the first epoch")
    if simulation.epochs > 1 and (digests == digests[:, :1]).all():
        reason = f"{ordering} repeats a run's first order in every epoch, as shuffle_once does"
        return Unmet("repeated order", reason)
    return None


def _overlap(simulation: Simulation, ordering: SamplerOrdering) -> Unmet | None:
    """Workers that each shuffle their rows, but have not split them among each other."""
    order, workers = next(_epochs(simulation, range(1), 1))[0], ordering.count_workers()
    repeats = len(order) - len(np.unique(order))
    within = sum(len(own) - len(np.unique(own)) for own in order.reshape(-1, workers).T)
    if within or repeats < max(workers, simulation.batch_size):  # with replacement, or padding
        return None
    reason = (
        f"{repeats:,} of the {len(order):,} rows in an epoch of {ordering} come again on another "
        "worker. To split one shuffle, the workers need the same seed and a rank each"
    )
    return Unmet("workers", reason)


def inspect_orders(simulation: Simulation) -> tuple[Unmet, ...]:
    """Nothing for a built-in ordering, whose law is known."""
    ordering = simulation.ordering
    if not isinstance(ordering, BlackBox):
        return ()
    _require_separate_runs(simulation, ordering)
    # A sampler can always go on. A function may have orders only for the run's own epochs.
    epochs = max(simulation.epochs, 2 if isinstance(ordering, SamplerOrdering) else 1)
    seen = _look(simulation, epochs)
    found = [_sameness(simulation, seen.digests[:, : simulation.epochs])]
    if isinstance(ordering, SamplerOrdering):
        found.append(_overlap(simulation, ordering))
    if _favours_rows(seen):
        reason = (
            f"{ordering} uses some rows more often than others, and that does not average away. "
            "So the run minimises another objective than F, and its error need not fall to zero"
        )
        found.append(Unmet(OTHER_OBJECTIVE, reason))
    return tuple(filter(None, found))
