"""What the two ends need of their pairs, whether the library simulates them or a user ran them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from coupling_lab.checks import Floats
from coupling_lab.coupling.mixture import Mixture
from coupling_lab.coupling.pairs import Pairs

T = TypeVar("T")
BATCH_ELEMENTS = 2**21  # numbers in one array of a batch: 16 MB


@dataclass(frozen=True)
class Draw:
    """A request for about `count` pairs, none of which another purpose has had.

    A source that simulates derives their stream from `seed` and `purpose`. One that holds a
    finished sample skips the `spent` pairs that other purposes took.
    """

    purpose: str
    seed: int
    count: int
    spent: int = 0
    fewest_batches: int = 1


class PairSource(Protocol):
    """Pairs with `d` coordinates, whose moves may be wrong by `rounding`.

    Only the source knows how its pairs depend on each other, so it sets the limits of their mean.
    """

    d: int
    mixture: Mixture
    rounding: float

    def map_batches(self, function: Callable[[Pairs], T], draw: Draw) -> Iterator[T]:
        """`function` of each batch of the draw, in order."""

    def summary(self, values: Floats, pairs: Pairs) -> Floats:
        """What `limits` needs of one value for each pair of a batch."""

    def limits(self, summaries: Sequence[Floats], tail: float) -> tuple[float, float, float]:
        """The values' mean, and a lower and an upper limit that each fail with chance `tail`."""
