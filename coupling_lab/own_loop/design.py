"""Which pairs a plan holds: their rows, slots, weights and seeds, and the order of their runs.

A saved plan is drawn again from its seed, so these draws are part of the stored format. They use
only streams that stay fixed across versions of NumPy, which those of its Generator need not.
"""

from dataclasses import dataclass

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.draws import taking_turns

REPEATS = 8  # 1.5% more runs at the default size
# The share of the slots' law that falls off as each power of the lag. The uniform half keeps every
# weight below 2. 1/lag gives equal effort to every length of memory, and 1/lag² adds to the last
# few slots, which are all that a large step remembers.
_SHARE_BY_POWER = {0: 0.5, 1: 0.3, 2: 0.2}


def _words(seed: int, purpose: str, count: int) -> Integers:
    return np.random.SeedSequence(seeds.derive(seed, purpose)).generate_state(count, np.uint64)


def _uniforms(seed: int, purpose: str, count: int) -> Floats:
    return (_words(seed, purpose, count) >> np.uint64(11)) * 2.0**-53


def _spread(seed: int, purpose: str, count: int, choices: int, length: int) -> Integers:
    return taking_turns(seeds.derive(seed, purpose), count, choices, length)


def _slots(seed: int, count: int, position: int, batch_size: int) -> tuple[Integers, Floats]:
    """One slot from each of `count` equally likely strata, in random order, and its weight."""
    lags = np.arange(position, 0, -1.0)
    chances = np.sum(
        [share * lags**-power / np.sum(lags**-power) for power, share in _SHARE_BY_POWER.items()], 0
    )
    levels = (
        _spread(seed, "strata", count, count, count) + _uniforms(seed, "steps", count)
    ) / count
    steps = np.searchsorted(np.cumsum(chances)[:-1], levels, side="right")
    in_batch = (_uniforms(seed, "places", count) * batch_size).astype(np.int64)
    return steps * batch_size + in_batch, 1 / (position * chances[steps])


def _rows(seed: int, count: int, n: int, component: int | None) -> tuple[Integers, Integers]:
    """Each pair's component, and the other row that it displaces."""
    ranks = _spread(seed, "displaced", count, n - 1, n - 1)
    if component is not None:
        return np.full(count, component), ranks + (ranks >= component)
    components = _spread(seed, "components", count, n, n - n % 2)
    displaced = ranks + (ranks >= components)
    displaced[:-1:2] = components[1::2]  # the couples that the lower end needs
    return components, displaced


@dataclass(frozen=True)
class Design:
    """Pair k is runs 2k and 2k + 1 of the plan. After the pairs come the repeats.

    Which twin comes first is random, so a difference between the machines that run the even and the
    odd places can't look like an effect of the swap.
    """

    components: Integers
    displaced: Integers
    slots: Integers
    weights: Floats
    run_seeds: Integers
    using_comes_second: Integers
    repeated: Integers  # the runs that are done again
    pairs_in_a_family: int  # neighbours that share a row

    @classmethod
    def drawn(
        cls, n: int, position: int, component: int | None, batch_size: int, count: int, seed: int
    ) -> "Design":
        words = _words(seed, "runs", count)
        # Run 0 is among the repeats: it is the one run that a kept model still starts afresh.
        repeated = np.arange(REPEATS) * (2 * count // REPEATS) + np.arange(REPEATS) % 2
        return cls(
            *_rows(seed, count, n, component),
            *_slots(seed, count, position, batch_size),
            run_seeds=(words >> np.uint64(33)).astype(np.int64),
            using_comes_second=(words & np.uint64(1)).astype(np.int64),
            repeated=repeated,
            pairs_in_a_family=2 if component is None else 1,
        )

    @property
    def pairs(self) -> int:
        return len(self.slots)

    def twins(self, pair: int) -> tuple[int, int]:
        """The places in the plan of the run that avoids the component, and of the one using it."""
        second = int(self.using_comes_second[pair])
        return 2 * pair + 1 - second, 2 * pair + second

    def original(self, index: int) -> int:
        """The run that a repeat repeats. Any other run is its own original."""
        return index if index < 2 * self.pairs else int(self.repeated[index - 2 * self.pairs])
