"""How far does the worst row move the iterate, and where does the proof lose the rest?

Setting: the breast-cancer example, half-way through the first epoch, from zero and from x*.
Method: `coupling_distance` with component="worst" and p = 1, at step sizes up to 2/L.
Output: the interval, its prediction, the local bound, the sharp bound and 2αG.
"""

from harness import LEVEL, options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
problem = cl.example("breast-cancer")
starts = {"zero": None, "optimum": problem.minimizer()}
step_sizes = [1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1, 3, problem.step_limit]

# Method
grid = {"step_size": step_sizes[::3] if args.quick else step_sizes, **LEVEL}
how = {"position": 0.5, "component": "worst", "p": 1, "replicas": 64 if args.quick else 1024}
tables = {
    name: cl.sweep(cl.coupling_distance, problem, grid=grid, x0=x0, **how, **shared(args))
    for name, x0 in starts.items()
}

# Output
figure, (left, right) = panels(2)
plots.ladder(tables["zero"], left).set_title("from zero", loc="left")
plots.ladder(tables["optimum"], right, relative=True).set_title(r"from $x^*$, relative", loc="left")
publish(args, "ladder", figure, **tables)
for table in tables.values():
    show(table, "step_size", "component", "lower", "upper", "prediction", "local_bound", "bound")
