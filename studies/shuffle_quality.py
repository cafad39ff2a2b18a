"""Does the labels' ratio tell which shuffles train well, and do the usual scores?

Setting: a data file with two classes, or else the breast-cancer example. It is stored at random, by
label, or along its first principal component, and read through eight shuffles. The models are a
logistic regression, and a tanh network with Adam, which needs the `torch` extra.
Method: each of the 24 cases trains for 4 epochs in batches of 32, at the best step size of a grid,
and is then measured on fresh runs. Each score is a mean over the case's orders.
Output: the final loss against each score, with their rank correlation.
"""

from itertools import product

import numpy as np
import pandas as pd
import torch
from harness import options, publish, show
from scipy import sparse, stats

import coupling_lab as cl
from coupling_lab import plots
from coupling_lab.statistics.intervals import mean_estimate

args = options(__doc__, data="optional")
random = np.random.default_rng(args.seed)

# Setting
data = cl.prepare(cl.read_table(args.data)) if args.data else cl.example("breast-cancer")
X, y = data.X.toarray() if sparse.issparse(data.X) else data.X, (data.y > 0).astype(int)
n, batch_size = len(y), 32
component = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, 0]
rows = random.permutation(n)
storages = {
    "by label": rows[np.argsort(y[rows], kind="stable")],
    "at random": rows,
    "by a feature": np.argsort(component),
}


def readers(rng, epoch, n):
    """Four readers take turns by the row, each on shards from a random order of 16."""
    shards = np.array_split(np.arange(n), 16)
    stream = np.concatenate([rng.permutation(shards[k]) for k in rng.permutation(16)])
    return stream[np.argsort(np.arange(n) % -(-n // 4), kind="stable")]


shuffles = ["reshuffle", cl.block_shuffle(n // 32, buffer=n // 4), cl.buffer_shuffle(n // 10)]
shuffles += [cl.buffer_shuffle(n // 2), cl.block_shuffle(4), cl.block_shuffle(n // 32)]
shuffles += [cl.block_shuffle(n // 100, buffer=n // 8), readers]
torch.manual_seed(args.seed)
layers = torch.nn.Linear(X.shape[1], 16), torch.nn.Tanh(), torch.nn.Linear(16, 2)
models = {
    "linear": (lambda X, y: cl.logistic(X, 2 * y - 1, l2=1e-3, intercept=True), cl.sgd(), 8.0),
    "network": (
        lambda X, y: cl.from_torch(
            torch.nn.Sequential(*layers), torch.nn.functional.cross_entropy, X, y
        ),
        cl.adam(),
        0.16,
    ),
}
epochs, replicas, halvings = (1, 32, [3]) if args.quick else (4, 128, range(9))
if args.quick:
    shuffles, storages = shuffles[:3], dict(list(storages.items())[:2])


# Method
def final_losses(problem, step_size, **how):
    run = cl.record(problem, step_size, epochs=epochs, batch_size=batch_size, rng=random, **how)
    return problem.value(run.iterates[:, 0])


def entropy(values):
    return stats.entropy(np.unique(values, return_counts=True)[1])


def scores(stored, ordering):
    """The ratio is at the span of 8 batches, if the data has it. Diversity is an entropy too."""
    problem = cl.least_squares(np.ones((n, 1)), y)
    orders = cl.record(problem, 0.1, ordering=ordering, replicas=32, rng=random).orders()[:, 0]
    labels, places = y[stored], np.argsort(orders)
    batches = labels[orders[:, : n - n % batch_size]].reshape(-1, batch_size)
    table = cl.shuffle_quality(labels, ordering=ordering, rng=random).table
    return {
        "labels' ratio": table.query("span <= 256")["ratio"].iloc[-1],
        "diversity of a batch": np.mean([entropy(batch) for batch in batches]),
        "entropy of the jumps": np.mean([entropy(np.diff(order)) for order in orders]),
        "Kendall's tau": np.mean([stats.kendalltau(*two)[0] for two in places.reshape(-1, 2, n)]),
    }


cases = []
for (storage, stored), ordering in product(storages.items(), shuffles):
    scored = scores(stored, ordering)
    for model, (make, optimizer, largest_step) in models.items():
        problem, how = make(X[stored], y[stored]), {"ordering": ordering, "optimizer": optimizer}
        steps = [largest_step / 2**k for k in halvings]
        tuning = {"replicas": replicas if model == "linear" else 24, **how}  # a network costs more
        best = min(steps, key=lambda step: final_losses(problem, step, **tuning).mean())
        loss = mean_estimate(final_losses(problem, best, replicas=replicas, **how), 0.95)
        names = {"stored": storage, "shuffle": getattr(ordering, "__name__", str(ordering))}
        cases.append({"model": model, **names, "step_size": best, **loss.columns("loss"), **scored})
cases = pd.DataFrame(cases)

# Output
figure, axes = plots.panels(4, 2, size=(3.0, 2.8))
correlations = []
for ax, (model, score) in zip(axes, product(models, scored), strict=True):
    own = cases[cases["model"] == model]
    for (storage, part), marker in zip(own.groupby("stored", sort=False), "os^", strict=False):
        margins = part["loss"] - part["loss_lower"], part["loss_upper"] - part["loss"]
        ax.errorbar(part[score], part["loss"], margins, fmt=marker, label=f"stored {storage}")
    points = own[[score, "loss"]].to_numpy()
    rank = stats.spearmanr(points)[0]
    resampled = [stats.spearmanr(random.choice(points, len(own)))[0] for _ in range(8 * replicas)]
    lower, upper = np.nanquantile(resampled, [0.025, 0.975])  # a bootstrap over the cases
    correlations.append(
        {"model": model, "score": score, "rank": rank, "lower": lower, "upper": upper}
    )
    ax.set(xlabel=score, ylabel=f"final loss, {model}", title=f"rank correlation {rank:.2f}")
    ax.set_xscale("log" if score == "labels' ratio" else "linear")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
correlations = pd.DataFrame(correlations)
publish(args, "shuffle_quality", figure, cases=cases, correlations=correlations)
show(cases)
show(correlations)
