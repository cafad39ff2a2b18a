"""Confidence limits from independent batches of pairs that depend on each other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.intervals import mean_limits

FEWEST_BATCHES = 16  # Student's quantile is then within a tenth of the normal one


@dataclass(frozen=True)
class End:
    """A bound on W_p as measured, its confidence limit, and the method that gave it."""

    value: float
    limit: float
    method: str


def summary(scores: Floats) -> Floats:
    """What is kept of one batch's scores."""
    return np.array([scores.mean(), scores.min(), scores.max(), len(scores)])


def unseen_share(summaries: Iterable[Floats], tail: float) -> float:
    """Evenly spread batches can agree by chance. An event too rare to have been seen at all, and
    as large as any that was, would move the mean by this much."""
    _, least, most, sizes = np.transpose(list(summaries))
    return float((most.max() - least.min()) * -np.log(tail) / sizes.sum())


def batch_limits(summaries: Sequence[Floats] | Floats, tail: float) -> tuple[float, float, float]:
    mean, lower, upper = mean_limits(np.array(summaries)[:, 0], tail)
    unseen = unseen_share(summaries, tail)
    return float(mean), float(min(lower, mean - unseen)), float(max(upper, mean + unseen))
