"""What happens to the next row's bias, and to the final error, if the order is used again?

Setting: four epochs at α = 0.002 under reshuffling, shuffle-once and flip-flop. The rows are
½‖x − a_r‖² for 500 points a_r, whose bias has a closed form, and then 500 breast-cancer rows.
Method: `iterate_bias`, from x*. Then `compare` on the breast-cancer rows, from zero, with more
orderings and for three lengths of the run.
Output: the value bias along the run, beside the closed forms; and F − F* against the step size.
"""

import numpy as np
import pandas as pd
from harness import LEVEL, options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
n, step_size, epochs = (20, 0.05, 2) if args.quick else (500, 0.002, 4)
points = np.random.default_rng(args.seed).normal(size=(n, 2))
problems = {
    "quadratic": cl.quadratic(np.tile(np.eye(2), (n, 1, 1)), points),
    "logistic": cl.example("breast-cancer", n=n),
}
orderings = ["reshuffle", "shuffle_once", "flip_flop"]
positions = np.linspace(0, n - 1, 3 if args.quick else 6).round().astype(int).tolist()


def closed_form(ordering: str, epoch: int, position: int) -> float:
    """V (Σc − n c_i)/(n − 1), where V is the points' variance, c_j the weight in the iterate of
    slot j of the current permutation, and i the next slot."""
    slots = np.arange(n)
    visits = {
        "reshuffle": slots,
        "shuffle_once": np.tile(slots, epoch + 1),
        "flip_flop": np.append(slots, slots[::-1]) if epoch % 2 else slots,
    }[ordering]
    now = len(visits) - n + position
    c = np.bincount(visits[:now], step_size * (1 - step_size) ** np.arange(now)[::-1], n)
    return points.var(axis=0).sum() * (c.sum() - n * c[visits[now]]) / (n - 1)


# Method
where = {"ordering": orderings, "epoch": list(range(epochs)), "position": positions}
how = {"step_size": step_size, "replicas": 128 if args.quick else 1024, **shared(args)}
tables = {
    name: cl.sweep(cl.iterate_bias, problem, grid=where | LEVEL, x0=problem.minimizer(), **how)
    for name, problem in problems.items()
}
quadratic = tables["quadratic"]
quadratic["closed_form"] = quadratic[list(where)].apply(lambda row: closed_form(*row), axis=1)
covered = quadratic["closed_form"].between(quadratic["value_lower"], quadratic["value_upper"])
methods = orderings + ([] if args.quick else ["cyclic", "replacement", cl.grab()])
comparisons = cl.sweep_results(
    cl.compare,
    problems["logistic"],
    grid={"epochs": [4] if args.quick else [4, 16, 64]},
    methods=methods,
    metric="suboptimality",
    replicas=32 if args.quick else 128,
    **shared(args),
)

# Output
figure, axes = panels(3, 3)
time = np.arange(epochs * n)
for (name, table), row in zip(tables.items(), (axes[:3], axes[3:6]), strict=True):
    for ax, ordering in zip(row, orderings, strict=True):
        rows = table[table["ordering"] == ordering]
        elapsed, bias = rows["epoch"] + rows["position"] / n, rows["value_bias"]
        errors = bias - rows["value_lower"], rows["value_upper"] - bias
        ax.axhline(0, color="k", linestyle=":")
        ax.errorbar(
            elapsed, bias, errors, fmt="." if table is quadratic else ".-", label="measured"
        )
        if table is quadratic:
            exact = [closed_form(ordering, *divmod(step, n)) for step in time]
            ax.plot(time / n, exact, "k", linewidth=0.8, label="closed form")
        ax.set(xlabel="epochs elapsed", ylabel="value bias")
        ax.set_title(f"{name}, {ordering.replace('_', '-')}", loc="left")
        ax.ticklabel_format(scilimits=(-2, 3), useMathText=True)
        ax.sharey(row[0])
        ax.autoscale()
    show(table.filter([*where, "closed_form", "value_bias", "value_lower", "value_upper"]))
axes[0].legend()
ranking = pd.concat(
    cell.result.table.assign(epochs=cell.result.settings["epochs"]) for cell in comparisons
)
for ax, cell in zip(axes[6:], comparisons, strict=False):
    plots.comparison(cell.result, ax, legend=ax is axes[6])
    ax.set_title(f"logistic, {cell.result.settings['epochs']} epochs", loc="left")
    print(cell.result, end="\n\n")
publish(args, "orderings", figure, ranking=ranking, **tables)
print(f"{covered.sum()} of {len(covered)} intervals hold the closed form")
