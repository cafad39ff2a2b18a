"""One integer seed behind every result, and the independent streams derived from it."""

import functools
import secrets
import zlib

import numpy as np

from coupling_lab import checks

Rng = int | np.random.Generator | np.random.SeedSequence | None


def resolve_seed(rng: Rng) -> int:
    """Return an integer that, passed as `rng`, repeats the result."""
    if rng is None:
        return secrets.randbits(53)
    if isinstance(rng, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(rng).integers(2**53))
    return checks.integer("rng", rng, 0)


@functools.lru_cache(maxsize=64)  # every chunk of a run asks for the same streams
def derive(seed: int, *labels: int | str) -> int:
    """Return the 64-bit seed of the independent stream that `labels` name."""
    words = [zlib.crc32(label.encode()) if isinstance(label, str) else label for label in labels]
    return int(np.random.SeedSequence(seed, spawn_key=words).generate_state(1, np.uint64)[0])
