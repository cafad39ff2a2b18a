"""Which sampler should feed a training loop? It needs the `transformers` extra.

Setting: logistic regression with l2 = 0.01 on a data file with two classes, prepared as `analyze`
would, or on the breast-cancer example. The rows keep their stored order, and batches have 16. A
row's "length" is its loss at x*, as when long texts are the hard ones. The last two samplers aim at
the F in which both classes weigh the same.
Method: `loss_curve` at α = 1; the epoch error from x* at α = 0.01, against sampling with
replacement; and F − F* after many epochs at α = 1/(1 + epoch).
Output: the bias's composition and dependence, the variance reduction, and F − F*.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from harness import options, panels, publish, shared, show
from sklearn.utils import compute_sample_weight
from torch.utils.data import DistributedSampler, RandomSampler, WeightedRandomSampler
from transformers.trainer_pt_utils import LengthGroupedSampler

import coupling_lab as cl
from coupling_lab import plots
from coupling_lab.statistics.intervals import mean_estimate

args = options(__doc__, data="optional")

# Setting
data: Any = cl.prepare(cl.read_table(args.data)) if args.data else cl.example("breast-cancer")
class_weights = compute_sample_weight("balanced", data.y)
plain = cl.logistic(data.X, data.y, l2=0.01)
balanced = cl.logistic(data.X, data.y, l2=0.01, sample_weight=class_weights)
rows, lengths = range(plain.n), plain.all_losses(plain.minimizer()[None])[0].tolist()
batch_size, workers, shards, buffer_size = 16, 4, 16, 64
epochs, replicas = (4, 32) if args.quick else (32, 128)


@dataclass
class Shards:
    """Stream the shards in a random order through a shuffle buffer."""

    stored: np.ndarray
    random: np.random.Generator

    def __iter__(self) -> Iterator[int]:
        parts = np.array_split(self.stored, shards)
        stream = np.concatenate([parts[k] for k in self.random.permutation(shards)]).tolist()
        buffer, later = stream[:buffer_size], stream[buffer_size:]
        places = self.random.integers(buffer_size, size=len(later)).tolist()
        for row, place in zip(later, places, strict=True):
            yield buffer[place]
            buffer[place] = row
        yield from self.random.permutation(buffer).tolist()


by_label = np.argsort(data.y, kind="stable")
samplers: dict[str, Callable[[int], Any]] = {
    "plain shuffle": lambda seed: RandomSampler(rows),
    "DistributedSampler": lambda seed: [
        DistributedSampler(rows, workers, rank, seed=seed) for rank in range(workers)
    ],
    "length grouping": lambda seed: LengthGroupedSampler(batch_size, lengths=lengths),
    "shards, as stored": lambda seed: Shards(np.array(rows), np.random.default_rng(seed)),
    "shards, sorted by label": lambda seed: Shards(by_label, np.random.default_rng(seed)),
    "weighted sampler": lambda seed: WeightedRandomSampler(class_weights, plain.n),
    "weighted loss": lambda seed: RandomSampler(rows),
}


# Method
def run(sampler: str, rng: int) -> dict[str, Any]:
    how = {"ordering": cl.from_sampler(samplers[sampler]), "batch_size": batch_size, "rng": rng}
    return {"problem": balanced if sampler == "weighted loss" else plain, **how}


def aim(sampler: str) -> cl.Problem:
    return balanced if sampler.startswith("weighted") else plain


def causes(_: cl.Problem, sampler: str, *, rng: int) -> cl.LossCurve:
    at = [(1, share) for share in np.linspace(0, 0.96, 3 if args.quick else 25)]
    return cl.loss_curve(step_size=1.0, epochs=2, at=at, replicas=replicas, **run(sampler, rng))


def reduction(_: cl.Problem, sampler: str, *, rng: int) -> cl.Estimate:
    """From x*, an epoch's mean gradient is its move over its total step, and all of it is error.

    `variance_reduction` would compare the weighted sampler with the unweighted gradient.
    """
    optimum, errors = aim(sampler).minimizer(), []
    replaced = {"problem": aim(sampler), "ordering": "replacement", "rng": rng + 1}
    for how in (run(sampler, rng), run(sampler, rng) | replaced):
        ends = cl.record(step_size=0.01, x0=optimum, replicas=8 * replicas, **how)
        gradients = (optimum - ends.iterates[:, 0]) / (0.01 * ends.at[0][1])
        errors.append(mean_estimate(np.sum(gradients**2, axis=1), confidence=0.975))
    own, other = errors  # two 97.5% intervals give one of 95%
    return cl.Estimate(other.value / own.value, other.lower / own.upper, other.upper / own.lower)


def final_error(_: cl.Problem, sampler: str, *, rng: int) -> cl.Estimate:
    ends = cl.record(
        step_size=cl.decreasing(1.0), epochs=epochs, replicas=replicas, **run(sampler, rng)
    )
    return mean_estimate(aim(sampler).suboptimality(ends.iterates[:, 0]), confidence=0.95)


def measure(function: Callable[..., Any]) -> pd.DataFrame:
    table = cl.sweep(function, plain, grid={"sampler": list(samplers)}, **shared(args))
    return table.assign(confidence=0.95)


curves, reductions, errors = map(measure, (causes, reduction, final_error))

# Output
figure, axes = panels(2, 2)
for ax, cause in zip(axes, ("composition", "dependence"), strict=False):
    plots.loss_curve(curves, ax, show=cause, hue="sampler", marker="", legend=False)
    ax.set_title(cause, loc="left")
labels = "epoch error, with replacement / this sampler", f"$F - F^*$ after {epochs} epochs"
for ax, table, label in zip(axes[2:], (reductions, errors), labels, strict=True):
    # These panels' names and colours are the key to the curves above.
    for row, line in zip(table.itertuples(), axes[0].lines, strict=False):
        reach = [[row.value - row.lower], [row.upper - row.value]]
        ax.errorbar(row.value, row.sampler, xerr=reach, fmt="o", color=line.get_color())
    ax.set(xscale="log", xlabel=label)
    ax.invert_yaxis()
publish(args, "samplers", figure, curves=curves, reductions=reductions, errors=errors)
middle = curves[curves["position"] == curves["position"].median()]
for cause in ("composition", "dependence"):
    show(middle, "sampler", "position", cause, f"{cause}_lower", f"{cause}_upper")
for title, table in zip(labels, (reductions, errors), strict=True):
    print(title.replace("$", ""))
    show(table, "sampler", "value", "lower", "upper")
