"""On a badly conditioned problem, how many epochs does reshuffling need to gain anything?

Setting: problems A and B of Safran and Shamir (2021), with n = 500 and κ = 200.
Method: `convergence` of the last iterate from (−1/2, −1/400), at the step size log(nK)/(nK).
Output: F − F* against the epochs K, and a comparison with the authors' values.
"""

import pandas as pd
from harness import LEVEL, options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
orderings = ["replacement", "shuffle_once", "reshuffle"]
epochs = [40, 60] if args.quick else [40, 100, 200, 400, 1000]
# From the outputs stored in ItaySafran/SGD_condition_number, each a mean of 100 runs.
published = pd.DataFrame(
    [
        ("A", 40, 2.47e-5, 3.29e-5, 3.21e-5),
        ("A", 1000, 1.94e-6, 8.34e-7, 4.86e-7),
        ("B", 40, 2.74e-5, 2.28e-5, 3.32e-5),
        ("B", 1000, 1.40e-6, 4.01e-7, 2.08e-7),
    ],
    columns=["problem", "epochs", *orderings],
).melt(["problem", "epochs"], var_name="ordering", value_name="published")

# Method
tables = {
    name: cl.sweep(
        cl.convergence,
        cl.example(f"safran-shamir-{name.lower()}"),
        grid={"rule": ["many_epochs"], **LEVEL},
        l=0.25,  # with μ = 1, the rule's 4l·log(nK)/(μnK) is then the authors' step size
        epochs=epochs,
        orderings=orderings,
        x0=[-1 / 2, -1 / 400],
        replicas=128 if args.quick else 512,
        **shared(args),
    )
    for name in "AB"
}
measured = pd.concat(table.assign(problem=name) for name, table in tables.items())
comparison = measured.merge(published).eval("ratio = suboptimality / published")

# Output
figure, axes = panels(2)
for ax, (name, table) in zip(axes, tables.items(), strict=True):
    plots.convergence(table, ax).set_title(f"problem {name}", loc="left", fontsize=10)
publish(args, "safran_shamir", figure, measured=measured, comparison=comparison)
columns = ["problem", "epochs", "ordering", "published", "suboptimality", "lower", "upper", "ratio"]
show(comparison, *columns)
