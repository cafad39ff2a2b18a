"""How biased are the next component's value and gradient, and where does the bias lead?

Setting: the first epoch of the breast-cancer example, and long runs from x* at a constant step.
Method: `iterate_bias` over step sizes and over positions, and `settled_offset`.
Output: each bias under its chain of bounds, and the settled offset against its prediction αb.
"""

from harness import LEVEL, options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
problem = cl.example("breast-cancer")
step_sizes = [1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, problem.step_limit]
positions = [1, 3, 10, 30, 100, 284, 568]
settling_steps = [0.03, 0.1] if args.quick else [0.001, 0.003, 0.01, 0.03, 0.1]

# Method
how = {"replicas": 64 if args.quick else 8192, **shared(args)}
by_step = cl.sweep(
    cl.iterate_bias, problem, grid={"step_size": step_sizes, **LEVEL}, position=284, **how
)
by_position = cl.sweep(
    cl.iterate_bias, problem, grid={"position": positions, **LEVEL}, step_size=1e-3, **how
)
how["replicas"] = 32 if args.quick else 256
offsets = cl.sweep(cl.settled_offset, problem, grid={"step_size": settling_steps, **LEVEL}, **how)

# Output
figure, axes = panels(3, 2)
for column, kind in enumerate(["value", "gradient"]):
    plots.bias(by_step, axes[column], kind=kind, L=problem.L)
    plots.bias(by_position, axes[3 + column], kind=kind, x="position")
plots.settled_offset(offsets, axes[2])
axes[5].remove()
publish(args, "bias", figure, by_step=by_step, by_position=by_position, offsets=offsets)
for table in (by_step, by_position):
    show(table.filter(regex="step_size|position|^value"))
    show(table.filter(regex="step_size|position|^gradient"))
show(offsets, "step_size", "ratio", "ratio_lower", "ratio_upper", "epochs")
