"""Seconds for `shuffle_quality` on 10⁷ labels, beside their entropy by `np.unique`, and its memory.

`megabytes` is the most that it allocates, with the labels themselves.
"""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from timing import best_times

import coupling_lab as cl

ROWS = 10**7


def entropy(labels: np.ndarray) -> float:
    return stats.entropy(np.unique(labels, return_counts=True)[1])


def run() -> pd.DataFrame:
    rows = []
    for classes in (2, 10, 1000, 100_000):
        shuffled = np.random.default_rng(0).integers(classes, size=ROWS)
        for order, labels in {"shuffled": shuffled, "sorted": np.sort(shuffled)}.items():
            quality = partial(cl.shuffle_quality, labels)
            times = best_times({"quality": quality, "entropy": partial(entropy, labels)}, rounds=5)
            tracemalloc.start()
            quality()
            megabytes = (tracemalloc.get_traced_memory()[1] + labels.nbytes) / 1e6
            tracemalloc.stop()
            ratio = times["quality"] / times["entropy"]
            case = {"classes": classes, "order": order}
            rows.append({**case, **times, "ratio": ratio, "megabytes": megabytes})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(run().to_string(index=False, float_format="{:.3g}".format))
