"""Does the acceleration survive a loss with a kink, or an optimum on the boundary?

Setting: the breast-cancer data with l2 = 0.01. The logistic loss is the control; one case swaps it
for the hinge, and one shrinks the radius until x* lies on the boundary.
Method: `convergence` of the last iterate, at the step size 2 log(nK)/(μnK).
Output: F − F* against the epochs K, with fitted exponents.
"""

from typing import Any

from harness import options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
smooth: Any = cl.example("breast-cancer")
problems = {
    "smooth": smooth,
    "hinge": cl.hinge(smooth.X, smooth.y, l2=smooth.l2, radius=smooth.radius),
    "boundary": cl.logistic(smooth.X, smooth.y, l2=smooth.l2, radius=3.0),
}
epochs = [4, 8, 16] if args.quick else [32, 64, 128, 256, 512, 1024, 2048]

# Method
how = {"epochs": epochs, "replicas": 32 if args.quick else 256, **shared(args)}
results = {
    name: cl.sweep_results(cl.convergence, problem, grid={"rule": ["many_epochs"]}, **how)[0].result
    for name, problem in problems.items()
}

# Output
figure, axes = panels(3)
for ax, (name, result) in zip(axes, results.items(), strict=True):
    plots.convergence(result, ax).set_title(name, loc="left", fontsize=10)
    print(name, *result.unmet, sep="\n  unmet: ")
    show(result.exponents())
    for ordering, rows in result.table.groupby("ordering"):
        late = rows.tail(3)[["epochs", "suboptimality", "lower", "upper"]].to_numpy()
        gap, fit = cl.Estimate(*late[-1, 1:]), cl.fit_exponent(*late.T)
        print(f"{ordering}: final F − F* {gap:.3g}; exponent over the last three K {fit:.2f}")
publish(args, "limits", figure, **{name: result.to_frame() for name, result in results.items()})
