"""Why not just compare two independent samples of iterates?

Setting: the breast-cancer example, and 8 of its rows, for which every order can be listed.
Method: W_2 between independent samples, with and without replacement, beside `coupling_distance`
and, on 8 rows, `exact_distance`. With replacement the true distance is 0.
Output: each of them in units of αG.
"""

from typing import Any

import numpy as np
import pandas as pd
from harness import options, panels, publish, shared, show
from matplotlib.axes import Axes

import coupling_lab as cl
from coupling_lab import plots
from coupling_lab.statistics.intervals import mean_estimate

args = options(__doc__)

# Setting
problems = {"full": cl.example("breast-cancer"), "small": cl.example("breast-cancer", n=8)}
grid = {"step_size": [1e-4, 1e-2] if args.quick else [1e-4, 1e-3, 1e-2, 0.1, 1.0]}
component, points, repeats = 3, 64 if args.quick else 1000, 8


# Method
def independent_transport(
    problem: cl.Problem, step_size: float, *, position: int, ordering: str, rng: int
) -> cl.Estimate:
    """The mean over repeats of W_2 between a plain and a conditioned sample."""
    how: dict[str, Any] = {"replicas": points, "ordering": ordering, "at": [(0, position)]}
    random = np.random.default_rng(rng)

    def cloud(given: tuple[int, int, int] | None) -> np.ndarray:
        return cl.record(problem, step_size, given=given, rng=random, **how).iterates[:, 0]

    given = (0, position, component)
    distances = [cl.wasserstein(cloud(None), cloud(given)) for _ in range(repeats)]
    return mean_estimate(np.array(distances), confidence=0.95)


def measure(problem: cl.Problem) -> pd.DataFrame:
    how = {"grid": grid, "position": problem.n // 2, **shared(args)}
    coupled = cl.sweep(cl.coupling_distance, problem, component=component, replicas=points, **how)
    parts = {"coupled": coupled.rename(columns={"estimate": "value"})}
    for ordering in ("reshuffle", "replacement"):
        parts[ordering] = cl.sweep(independent_transport, problem, ordering=ordering, **how)
    if problem.n <= 8:
        parts["exact"] = cl.sweep(cl.exact_distance, problem, component=component, **how)
    table = pd.concat(parts, names=["method"]).reset_index("method").reset_index(drop=True)
    scaled = table[["value", "lower", "upper"]].div(table["step_size"] * problem.G, axis=0)
    return table[["method", "step_size"]].join(scaled)


tables = {name: measure(problem) for name, problem in problems.items()}


# Output
def draw(table: pd.DataFrame, ax: Axes, n: int) -> None:
    rows = dict(list(table.groupby("method")))
    ax.set_ylabel(r"$W_2$ / ($\alpha G$)")
    ax.set_title(f"n = {n}, position {n // 2}, samples of {points} points", loc="left", fontsize=10)
    ax.axhline(2, color="k", label=r"$2\alpha G$")
    if "exact" in rows:
        ax.plot("step_size", "value", "k:", data=rows["exact"], label="exact", zorder=3)
    plots.intervals(rows["coupled"], ax, label="coupled: holds the true distance", legend=False)
    replaced = "independent, with replacement"
    plots.intervals(rows["replacement"], ax, y="value", label=replaced, legend=False)
    plots.intervals(rows["reshuffle"], ax, y="value", label="independent, reshuffled", marker="s")


figure, axes = panels(2)
for ax, (name, table) in zip(axes, tables.items(), strict=True):
    draw(table, ax, problems[name].n)
    show(table)
publish(args, "estimator", figure, **tables)
