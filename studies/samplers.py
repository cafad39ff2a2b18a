"""Which sampler should feed a training loop? It needs the `transformers` extra.

Setting: logistic regression with l2 = 0.01 on a data file with two classes, prepared as `analyze`
would, or on the breast-cancer example. The rows keep their stored order, and batches have 16. A
row's "length" is its loss at x*, as when long texts are the hard ones. The last two samplers aim at
the F in which both classes weigh the same.
Method: `compare` with a cosine schedule; `loss_curve` at α = 1; and the epoch error from x* at
α = 0.01, against sampling with replacement.
Output: F − F* at each sampler's best step size, the variance reduction, and the bias's causes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from harness import options, panels, publish, shared, show
from sklearn.utils import compute_sample_weight
from torch.utils.data import DistributedSampler, WeightedRandomSampler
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
by_label = np.argsort(data.y, kind="stable")
sorted_by_label = cl.logistic(data.X[by_label], data.y[by_label], l2=0.01)
rows, lengths = range(plain.n), plain.all_losses(plain.minimizer()[None])[0].tolist()
batch_size, workers = 16, 4
epochs, replicas = 2 if args.quick else 16, 128

shards = cl.block_shuffle(-(-plain.n // 16), buffer=64)
samplers: dict[str, tuple[cl.Problem, Any]] = {
    "plain shuffle": (plain, "reshuffle"),
    "DistributedSampler": (
        plain,
        cl.from_sampler(
            lambda seed: [DistributedSampler(rows, workers, k, seed=seed) for k in range(workers)]
        ),
    ),
    "length grouping": (
        plain,
        cl.from_sampler(lambda seed: LengthGroupedSampler(batch_size, lengths=lengths)),
    ),
    "shards, as stored": (plain, shards),
    "shards, sorted by label": (sorted_by_label, shards),
    "weighted sampler": (
        plain,
        cl.from_sampler(lambda seed: WeightedRandomSampler(class_weights, plain.n)),
    ),
    "weighted loss": (balanced, "reshuffle"),
}


# Method
def ranking(*names: str, metric: Any = "suboptimality") -> pd.DataFrame:
    """They train on the last one's problem. A plain shuffle does not mind how that is stored."""
    methods = {name: samplers[name][1] for name in names}
    how = {"schedule": "cosine", "batch_size": batch_size, "replicas": replicas, **shared(args)}
    problem, grid = samplers[names[-1]][0], {"epochs": [epochs]}
    return cl.sweep(cl.compare, problem, grid=grid, methods=methods, metric=metric, **how)


def run(sampler: str, rng: int) -> dict[str, Any]:
    problem, ordering = samplers[sampler]
    return {"problem": problem, "ordering": ordering, "batch_size": batch_size, "rng": rng}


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


def measure(function: Callable[..., Any]) -> pd.DataFrame:
    table = cl.sweep(function, plain, grid={"sampler": list(samplers)}, **shared(args))
    return table.assign(confidence=0.95)


curves, reductions = map(measure, (causes, reduction))
rankings = [
    ranking("plain shuffle", "DistributedSampler", "length grouping", "shards, as stored"),
    ranking("plain shuffle", "shards, sorted by label").tail(1),
    ranking("weighted sampler", metric=balanced.suboptimality),
    ranking("weighted loss"),
]
errors = pd.concat(rankings).rename(columns={"method": "sampler"})

# Output
figure, axes = panels(2, 2)
for ax, cause in zip(axes[2:], ("composition", "dependence"), strict=True):
    plots.loss_curve(curves, ax, show=cause, hue="sampler", marker="", legend=False)
    ax.set_title(cause, loc="left")
labels = "$F - F^*$, each at its best step size", "epoch error, with replacement / this sampler"
for ax, table, label in zip(axes[:2], (errors, reductions), labels, strict=True):
    # These panels' names and colours are the key to the curves that follow.
    for row, line in zip(table.itertuples(), axes[2].lines, strict=False):
        reach = [[row.value - row.lower], [row.upper - row.value]]
        ax.errorbar(row.value, row.sampler, xerr=reach, fmt="o", color=line.get_color())
    ax.set(xscale="log", xlabel=label)
    ax.invert_yaxis()
publish(args, "samplers", figure, curves=curves, reductions=reductions, errors=errors)
middle = curves[curves["position"] == curves["position"].median()]
for cause in ("composition", "dependence"):
    show(middle, "sampler", "position", cause, f"{cause}_lower", f"{cause}_upper")
print(labels[1])
show(reductions, "sampler", "value", "lower", "upper")
print(labels[0].replace("$", ""))
show(errors.loc[:, "sampler":"verdict"])
