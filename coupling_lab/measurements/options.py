"""How hard a measurement samples: the arguments that they all share, checked once."""

from dataclasses import dataclass
from typing import Any

from coupling_lab import checks, seeds
from coupling_lab.statistics.intervals import FEWEST_REPLICAS

_COPIES_OF_A_SAMPLE = 4  # its parts, the whole, and the intervals' temporaries


@dataclass(frozen=True)
class SampleOptions:
    replicas: int
    confidence: float
    seed: int

    @classmethod
    def checked(
        cls, replicas: Any, confidence: Any, rng: seeds.Rng, numbers_each: int = 1
    ) -> "SampleOptions":
        """Enough replicas for an interval, and few enough that their numbers fit in memory."""
        count = checks.integer("replicas", replicas, FEWEST_REPLICAS)
        size = 8 * _COPIES_OF_A_SAMPLE * count * numbers_each
        checks.fits_in_memory("the sample", size, "Use fewer replicas.")
        return cls(count, checks.confidence_level(confidence), seeds.resolve_seed(rng))

    @property
    def tail(self) -> float:
        """The chance with which each end of an interval may fail."""
        return (1 - self.confidence) / 2

    @property
    def settings(self) -> dict[str, Any]:
        return {"replicas": self.replicas, "confidence": self.confidence}
