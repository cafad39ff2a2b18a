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
def _scaled(bits: np.uint64, limit: int) -> np.uint64:
    return (bits & _LOW) * (np.uint64(limit) & _LOW)


@inlined
def _draw_offsets(stream: np.uint64, n: int, shrink: int, offsets: Integers) -> None:
    """Make offsets[slot] exactly uniform below n − shrink·slot, by Lemire's multiply and reject.

    The first loop has no branch, so it vectorises. The second repairs the rare rejections.
    """
    words, suspects = offsets.view(np.uint64), np.int64(0)
    for pair in range(len(words)):
        bits, limit = _mix(stream + _GOLDEN * np.uint64(pair + 1)), n - 2 * shrink * pair
        first, second = _scaled(bits, limit), _scaled(bits >> _HALF, limit - shrink)
        words[pair] = first >> _HALF | second & ~_LOW
        suspects |= (np.int64(first & _LOW) - limit) | (np.int64(second & _LOW) - limit + shrink)
    if suspects >= 0:
        return
    for slot in range(min(len(offsets), n)):
        bits, limit = _mix(stream + _GOLDEN * np.uint64(slot // 2 + 1)), n - shrink * slot
        product = _scaled(bits >> np.uint64(32 * (slot % 2)), limit)
        while product & _LOW < limit and product & _LOW < 2**32 % limit:
            bits = _mix(bits + _GOLDEN * np.uint64(slot + 1))
            product = _scaled(bits, limit)
        offsets[slot] = product >> _HALF


@compiled
def draw_orders(
    seed: np.uint64, first_replica: int, epochs: Integers, n: int, replace: bool, out: Integers
) -> None:
    """Fill out[replica, epoch, :] with the first components of an order of range(n)."""
    replicas, _, length = out.shape
    deck = np.arange(n).astype(np.int32)
    offsets = np.empty(length + length % 2, np.uint32)
    for replica in range(replicas):
        for index in range(len(epochs)):
            stream = _stream(seed, first_replica + replica, epochs[index])
            _draw_offsets(stream, n, 0 if replace else 1, offsets)
            order = out[replica, index]
            if replace:
                for slot in range(length):
                    order[slot] = offsets[slot]
                continue
            for slot in range(length):
                place = np.uint64(slot) + offsets[slot]
                order[slot] = deck[place]
                deck[place] = deck[slot]
            # Only the first slots and the drawn components' own places have changed.
            if 8 * length < n:
                for slot in range(length):
                    deck[order[slot]] = order[slot]
                    deck[slot] = slot
            else:
                for slot in range(n):
                    deck[slot] = slot


@compiled
def draw_buffered(
    seed: np.uint64,
    first_replica: int,
    epochs: Integers,
    size: int,
    placed: Integers,
    out: Integers,
) -> None:
    """Fill out[replica, epoch, :] from a shuffle buffer. placed[replica] is (epoch, slot, row):
    that row is held back until that slot."""
    n = out.shape[2]
    buffer = np.empty(size, np.int32)
    for replica in range(len(out)):
        for index in range(len(epochs)):
            stream = _stream(seed, first_replica + replica, epochs[index])
            row = placed[replica, 2] if placed[replica, 0] == epochs[index] else -1
            kept = row if row < size else -1  # the place of that row, while it is in the buffer
            for place in range(size):
                buffer[place] = place
            for slot in range(n):
                held = min(size, n - slot)
                uniform = (_mix(stream + _GOLDEN * np.uint64(slot + 1)) >> np.uint64(11)) * 2.0**-53
                if kept < 0:
                    place = int(uniform * held)
                elif slot == placed[replica, 1] or held == 1:
                    place, kept = kept, -1
                else:
                    place = int(uniform * (held - 1))
                    place += place >= kept
                out[replica, index, slot] = buffer[place]
                buffer[place] = slot + size if slot + size < n else buffer[held - 1]
                if slot + size == row or (slot + size >= n and kept == held - 1):
                    kept = place


@compiled
def read_in_blocks(blocks: Integers, size: int, orders: Integers) -> None:
    """Turn orders[replica, epoch, :] from places in a stream into rows. The stream reads the
    stored rows `size` at a time, in the order blocks[replica, epoch, :]."""
    replicas, epochs, n = orders.shape
    stream = np.empty(n, np.int32)
    for replica in range(replicas):
        for index in range(epochs):
            place = 0
            for block in blocks[replica, index]:
                for row in range(block * size, min(block * size + size, n)):
                    stream[place] = row
                    place += 1
            order = orders[replica, index]
            for slot in range(n):
                order[slot] = stream[order[slot]]
