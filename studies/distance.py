"""How far does knowing the next component move the iterate, as the step size varies?

Setting: the breast-cancer example, at position 284 of the first epoch, with component 3 next.
Method: `coupling_distance` for p = 1 and 2, at step sizes up to 2/L.
Output: the distance under both bounds, on log axes and as a share of the bound.
"""

from harness import LEVEL, options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
problem = cl.example("breast-cancer")
step_sizes = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1, 3, problem.step_limit]

# Method
table = cl.sweep(
    cl.coupling_distance,
    problem,
    grid={"step_size": step_sizes[::2] if args.quick else step_sizes, "p": [1, 2], **LEVEL},
    position=284,
    component=3,
    replicas=64 if args.quick else 1024,
    **shared(args),
)

# Output
figure, (left, right) = panels(2)
plots.distance(table, left, L=problem.L)
plots.distance(table, right, L=problem.L, relative=True)
publish(args, "distance", figure, table=table)
show(table, "step_size", "p", "estimate", "lower", "upper", "sharp_bound", "bound", "verdict")
