"""How close does reshuffling come to SVRG and SAGA, which store gradients?

Setting: the breast-cancer example at α = 0.003. SVRG and SAGA start with fresh gradients.
Method: the epoch error from points between x* and 0, and from the epoch starts of one run; and
`drift` within an epoch from x*.
Output: the four methods' epoch errors, and the drift under its bound.
"""

from harness import LEVEL, options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
problem = cl.example("breast-cancer")
grid = {"step_size": [3e-3], **LEVEL}
epochs = list(range(0, 201, 100 if args.quick else 20))

# Method
how = {"replicas": 32 if args.quick else 1024, **shared(args)}
by_distance = cl.sweep(cl.variance_by_distance, problem, grid=grid, **how)
by_epoch = cl.sweep(cl.variance_along_run, problem, grid=grid, epochs=epochs, **how)
drift = cl.sweep(cl.drift, problem, grid={**grid, "ordering": ["reshuffle", "replacement"]}, **how)

# Output
figure, (left, middle, right) = panels(3)
plots.epoch_error(by_distance, left, x="distance")
plots.epoch_error(by_epoch, middle, x="epoch")
plots.drift(drift, right)
publish(args, "stored_gradients", figure, by_distance=by_distance, by_epoch=by_epoch, drift=drift)
show(by_distance, "distance", "method", "error", "lower", "upper", "gradients", "memory")
show(by_epoch, "epoch", "distance", "method", "error", "lower", "upper")
show(drift, "ordering", "position", "drift", "lower", "upper", "bound", "verdict")
