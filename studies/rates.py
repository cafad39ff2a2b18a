"""How fast does F − F* fall, after few epochs and after many?

Setting: the breast-cancer example, subsets of its rows, and the piecewise quadratic of Rajput,
Gupta and Papailiopoulos, which attains the rate 1/(nK²).
Method: `convergence` under each of the three step-size rules.
Output: F − F* against the epochs K and against n, with fitted exponents.
"""

from typing import Any

from harness import options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
problem = cl.example("breast-cancer")
subsets = [cl.example("breast-cancer", n=n) for n in (71, 142, 284, 569)]
piecewise = cl.example("piecewise-quadratic", n=100)
few = [2, 4, 8, 16, 32]
many = few[1:4] if args.quick else [32, 64, 128, 256, 512, 1024, 2048]
orderings = ["reshuffle", "replacement", "shuffle_once", "cyclic", "flip_flop"]
cases: dict[str, tuple[Any, str, dict[str, Any]]] = {
    "few_epochs": (problem, "few_epochs", {"epochs": few, "output": "tail_average"}),
    "many_epochs": (problem, "many_epochs", {"epochs": many, "output": "tail_epoch_starts"}),
    "orderings": (problem, "many_epochs", {"epochs": many, "orderings": orderings}),
    "against_n": (subsets, "many_epochs", {"epochs": many[-2:-1]}),
    "piecewise": (piecewise, "many_epochs", {"epochs": many, "l": 1.0}),
    "convex": (problem, "convex", {"epochs": few + many[1:4]}),
}

# Method
how = {"replicas": 32 if args.quick else 128, **shared(args)}
results = {
    name: cl.sweep_results(cl.convergence, each, grid={"rule": [rule]}, **fixed, **how)[0].result
    for name, (each, rule, fixed) in cases.items()
}

# Output
figure, axes = panels(3, 2)
for ax, (name, result) in zip(axes, results.items(), strict=True):
    log_power = 2 if name == "piecewise" else 0
    plots.convergence(result, ax, x="n" if name == "against_n" else "epochs", log_power=log_power)
    ax.set_title(name.replace("_", " "), loc="left", fontsize=10)
    print(name)
    show(result.exponents(log_power))
publish(args, "rates", figure, **{name: result.to_frame() for name, result in results.items()})
