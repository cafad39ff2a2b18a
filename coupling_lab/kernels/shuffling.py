"""Random orders. Each (seed, replica, epoch) has a SplitMix64 stream of its own.

Saved runs regenerate their orders from the seed, so these streams are part of the stored format.
"""

import numpy as np

from coupling_lab.checks import Integers
from coupling_lab.kernels.compiling import compiled, inlined

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)


@inlined
def _mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def _stream(seed: np.uint64, replica: int, epoch: int) -> np.uint64:
    return _mix(_mix(seed + _GOLDEN * np.uint64(replica)) + _GOLDEN * np.uint64(epoch + 1))


@inlined
def _below(bits: np.uint64, limit: np.uint64, state: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Turn 32 bits into an exactly uniform integer, by Lemire's multiply and reject."""
    product = bits * limit
    if product & _LOW < limit:
        while product & _LOW < (_LOW + np.uint64(1)) % limit:
            state += _GOLDEN
            product = (_mix(state) & _LOW) * limit
    return product >> _HALF, state


@compiled
def draw_orders(
    seed: np.uint64, first_replica: int, epochs: Integers, n: int, replace: bool, out: Integers
) -> None:
    """Fill out[replica, epoch, :] with the first components of an order of range(n)."""
    replicas, _, length = out.shape
    deck = np.arange(n).astype(np.int32)
    one = np.uint64(1)
    for replica in range(replicas):
        for index in range(len(epochs)):
            state = _stream(seed, first_replica + replica, epochs[index])
            bits = np.uint64(0)
            for slot in range(np.uint64(length)):
                if slot & one:
                    bits >>= _HALF
                else:
                    state += _GOLDEN
                    bits = _mix(state)
                if replace:
                    out[replica, index, slot], state = _below(bits & _LOW, np.uint64(n), state)
                else:
                    offset, state = _below(bits & _LOW, np.uint64(n) - slot, state)
                    out[replica, index, slot] = deck[slot + offset]
                    deck[slot + offset] = deck[slot]
            # Only the places of the drawn components have changed.
            if 8 * length < n:
                for slot in range(length):
                    deck[out[replica, index, slot]] = out[replica, index, slot]
                    deck[slot] = slot
            elif not replace:
                for slot in range(n):
                    deck[slot] = slot
