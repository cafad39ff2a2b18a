"""How much does reshuffling reduce the variance of an epoch that starts at x*?

Setting: the breast-cancer example, for one epoch from x*.
Method: `variance_reduction` for SGDo and for SGD with replacement, and `shuffling_variance`.
Output: both against the step size, under their bounds.
"""

from harness import LEVEL, options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
problem = cl.example("breast-cancer")
step_sizes = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1, 3, problem.step_limit]
grid = {"step_size": step_sizes[::2] if args.quick else step_sizes, **LEVEL}

# Method
how = {"grid": grid, "replicas": 64 if args.quick else 2048, **shared(args)}
errors = cl.sweep(cl.variance_reduction, problem, methods=["sgdo", "sgd"], **how)
shuffling = cl.sweep(cl.shuffling_variance, problem, **how)

# Output
figure, (left, right) = panels(2)
plots.epoch_error(errors, left, L=problem.L, fit_below=1e-3)
plots.shuffling_variance(shuffling, right, L=problem.L)
publish(args, "variance_at_optimum", figure, errors=errors, shuffling=shuffling)
show(errors, "step_size", "method", "error", "lower", "upper", "bound", "verdict")
show(shuffling, "step_size", "estimate", "lower", "upper", "bound", "verdict")
print(f"σ*²/n = {shuffling['sigma_squared'].iloc[0] / problem.n:.3g}")
