"""The check on a measurement's number of replicas."""

from typing import Any

from coupling_lab import checks
from coupling_lab.intervals import FEWEST_REPLICAS

_COPIES_OF_A_SAMPLE = 4  # its parts, the whole, and the intervals' temporaries


def replica_count(replicas: Any, numbers_each: int = 1) -> int:
    """Enough replicas for an interval, and few enough that their numbers fit in memory."""
    count = checks.integer("replicas", replicas, FEWEST_REPLICAS)
    size = 8 * _COPIES_OF_A_SAMPLE * count * numbers_each
    checks.fits_in_memory("the sample", size, "Use fewer replicas.")
    return count
