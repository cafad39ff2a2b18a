"""How much of reshuffling's variance reduction does a short last batch cost?

Setting: the first 545 to 560 rows of the breast-cancer example in batches of 16, from x*. The last
batch is kept or dropped, or its step or its loss is scaled by its share of a full batch. Plain SGD
has α = 0.03, and momentum 0.9 a tenth of that, so that both travel equally far.
Method: `variance_reduction`, which for momentum measures the move of a second epoch, and F − F*
after many epochs.
Output: the reduction beside its closed form for small steps, and F − F*, against the last batch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from harness import options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots
from coupling_lab.statistics.intervals import mean_estimate

args = options(__doc__)

# Setting
example: Any = cl.example("breast-cancer")
batch_size, steps = 16, 35
sizes = [1, 16] if args.quick else [1, 2, 4, 8, 12, 15, 16]
problems = {
    size: cl.logistic(example.X[:n], example.y[:n], l2=example.l2)
    for size in sizes
    for n in [(steps - 1) * batch_size + size]
}
epochs, replicas = (20, 32) if args.quick else (200, 128)


@dataclass(frozen=True)
class ScaledLoss:
    """Momentum in which the step size scales the new gradient, and not the whole velocity."""

    momentum: float

    def init(self, x: Any) -> tuple[Any]:
        return (np.zeros(x.shape),)

    def step(self, x: Any, gradient: Any, state: Any, step_size: float) -> tuple[Any, tuple[Any]]:
        velocity = self.momentum * state[0] + step_size * gradient
        return x - velocity, (velocity,)


def run(problem: cl.Problem, last: str, momentum: float, epochs: int) -> dict[str, Any]:
    step_size: Any = 0.03 * (1 - momentum)
    if last.endswith("scaled"):
        rows = np.minimum(batch_size, problem.n - batch_size * np.arange(steps))
        step_size = np.tile(step_size * rows / batch_size, (epochs, 1))
    optimizer = ScaledLoss(momentum) if last == "loss scaled" else cl.sgd(momentum)
    batches = {"batch_size": batch_size, "drop_last": last == "dropped"}
    return {"step_size": step_size, "optimizer": optimizer, **batches}


def closed_form(size: int, last: str) -> float:
    """Σw² over n/(n−1) Σ(w − 1/n)², where w is each row's weight in the epoch's mean gradient."""
    if last.endswith("scaled") or size == batch_size:
        return np.inf
    w = np.append(np.ones((steps - 1) * batch_size), [(last == "kept") * batch_size / size] * size)
    return w @ w / (len(w) * w.var(ddof=1))


# Method
def reduction(problem: cl.Problem, last: str, momentum: float, *, rng: int) -> cl.Estimate:
    """The epoch error with replacement over SGDo's. Two 97.5% intervals give one of 95%."""
    how = {"methods": ["sgdo", "sgd"], "replicas": 16 * replicas, "confidence": 0.975, "rng": rng}
    result = cl.variance_reduction(problem, **run(problem, last, momentum, 1), **how)
    sgdo, sgd = result.table.itertuples()
    return cl.Estimate(sgd.error / sgdo.error, sgd.lower / sgdo.upper, sgd.upper / sgdo.lower)


def settled(
    problem: cl.Problem, last: str, momentum: float, ordering: str = "reshuffle", *, rng: int
) -> cl.Estimate:
    how = {"x0": problem.minimizer(), "epochs": epochs, "replicas": replicas, "rng": rng}
    ends = cl.record(problem, ordering=ordering, **run(problem, last, momentum, epochs), **how)
    return mean_estimate(problem.suboptimality(ends.iterates[:, 0]), confidence=0.95)


def measure(function: Any, lasts: list[str], **fixed: Any) -> pd.DataFrame:
    grid = {"momentum": [0.0, 0.9], "last": lasts}
    table = cl.sweep(function, problems, grid=grid, **fixed, **shared(args))
    return table.rename(columns={"problem": "size"}).astype({"size": int}).assign(confidence=0.95)


lasts = ["kept", "dropped", "step scaled", "loss scaled"]
reductions, gaps = measure(reduction, lasts), measure(settled, lasts)
reductions["closed_form"] = list(map(closed_form, reductions["size"], reductions["last"]))
reductions["closed_form"] = reductions["closed_form"].where(reductions["momentum"] == 0)
replaced = measure(settled, ["dropped"], ordering="replacement").assign(last="with replacement")
gaps = pd.concat([gaps, replaced], ignore_index=True)

# Output
figure, axes = panels(2, 2)
for k, (momentum, rows) in enumerate(reductions.groupby("momentum")):
    top, bottom = axes[k], axes[2 + k]
    top.set(xlabel="rows in the last batch", ylabel="epoch error, with replacement / reshuffled")
    bottom.set(xlabel="rows in the last batch", ylabel=f"$F - F^*$ after {epochs} epochs")
    for last, label in () if momentum else (("kept", "closed form"), ("dropped", None)):
        short = range(1, batch_size)
        top.plot(short, [closed_form(s, last) for s in short], "k:", label=label, zorder=3)
    for ax, table, first in ((top, rows, 0), (bottom, gaps[gaps["momentum"] == momentum], 2)):
        plots.intervals(table, ax, x="size", y="value", hue="last", legend=ax is axes[first])
        ax.set(xscale="linear", xticks=[1, 4, 8, 12, 16])
        ax.set_title(f"momentum {momentum}" if momentum else "plain SGD", loc="left")
for pair in (axes[:2], axes[2:]):
    limits = np.array([ax.get_ylim() for ax in pair])
    for ax in pair:
        ax.set_ylim(limits.min(), limits.max())
publish(args, "last_batch", figure, reductions=reductions, gaps=gaps)
show(reductions, "momentum", "last", "size", "value", "lower", "upper", "closed_form")
show(gaps, "momentum", "last", "size", "value", "lower", "upper")
