"""Blocks of the stored order in a random order, read through a shuffle buffer."""

from dataclasses import dataclass
from typing import Self

from coupling_lab import checks, seeds
from coupling_lab.checks import Integers
from coupling_lab.kernels.shuffling import read_in_blocks
from coupling_lab.orderings.black_box import BlackBox
from coupling_lab.orderings.buffer import BufferShuffle
from coupling_lab.orderings.draws import Orders, random_orders


@dataclass(frozen=True, repr=False)
class BlockShuffle(BlackBox):
    size: int
    buffer: int
    name = "block_shuffle"

    def __repr__(self) -> str:
        return f"{self.name}({self.size}, buffer={self.buffer})"

    def fitted(self, n: int, batch_size: int) -> Self:
        return self

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        size = min(self.size, n)
        count = -(-n // size)
        blocks = random_orders(seeds.derive(seed, "blocks"), replicas, epochs, count, count)
        orders = BufferShuffle(self.buffer).draw(seed, replicas, epochs, n)
        read_in_blocks(blocks, size, orders)
        return orders

    def orders_of(self, seed: int, replica: int, epochs: Integers, n: int) -> list[Integers]:
        return list(self.draw(seed, range(replica, replica + 1), epochs, n)[0])

    def drawn_in(self, epoch: int, n: int) -> int:
        return epoch


def block_shuffle(size: int, buffer: int = 1) -> BlockShuffle:
    """Cut the stored order into blocks of `size` rows, of which the last may be short. Each epoch
    reads the blocks in a fresh random order, through a shuffle buffer of `buffer` rows.

    This is what WebDataset, Hugging Face's streams and tf.data do with shards.

    >>> block_shuffle(100, buffer=1000)
    block_shuffle(100, buffer=1000)
    """
    return BlockShuffle(checks.integer("size", size, 1), checks.integer("buffer", buffer, 1))
