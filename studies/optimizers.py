"""Does the mechanism survive momentum and Adam?

Setting: the breast-cancer example, half-way through the first epoch, with component 3 next.
Method: `coupling_distance` and `iterate_bias` under four optimisers.
Output: the distance and the value bias against the step size, beside plain SGD's bound.
"""

from harness import LEVEL, options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
problem = cl.example("breast-cancer")
optimizers = [cl.sgd(), cl.sgd(0.9), cl.sgd(0.99), cl.adam()]
step_sizes = [1e-5, 1e-3] if args.quick else [1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1]

# Method
grid = {"optimizer": optimizers, "step_size": step_sizes, **LEVEL}
how = {"position": 0.5, "replicas": 64 if args.quick else 1024, **shared(args)}
distances = cl.sweep(cl.coupling_distance, problem, grid=grid, component=3, p=1, **how)
biases = cl.sweep(cl.iterate_bias, problem, grid=grid, **how)

# Output
figure, (left, right) = panels(2)
plots.ladder(distances, left, show="bound")
limits = biases.rename(columns={"value_lower": "lower", "value_upper": "upper"})
plots.intervals(limits, right, y="value_bias")
publish(args, "optimizers", figure, distances=distances, biases=biases)
show(distances, "optimizer", "step_size", "lower", "upper", "verdict")
show(biases, "optimizer", "step_size", "value_bias", "value_lower", "value_upper")
