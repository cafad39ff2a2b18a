"""Does a network trained with Adam depend as little on the next batch?

Setting: a 64-16-10 tanh network on scikit-learn's digits, with Adam and batches of 32. It needs the
`torch` extra.
Method: `coupling_distance` half-way through the third epoch, from one start; and `loss_curve` along
three epochs, from random starts.
Output: the distance of the parameters and of the next row's loss, and the bias along the run.
"""

import numpy as np
import torch
from harness import LEVEL, options, panels, publish, shared, show
from sklearn.datasets import load_digits

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
X, y = load_digits(return_X_y=True)
X, y = (X[:128], y[:128]) if args.quick else (X, y)
torch.manual_seed(args.seed)
model = torch.nn.Sequential(torch.nn.Linear(64, 16), torch.nn.Tanh(), torch.nn.Linear(16, 10))
problem = cl.from_torch(model, torch.nn.functional.cross_entropy, X / 16, y)
step_sizes = [1e-4, 1e-2] if args.quick else [1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2]
limits = np.repeat([64**-0.5, 16**-0.5], [65 * 16, 17 * 10])  # as PyTorch starts each layer


def random_start(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-limits, limits)


# Method
run = {"optimizer": cl.adam(), "batch_size": 32, "replicas": 32 if args.quick else 256}
grid = {"observe": ["iterate", "loss"], "step_size": step_sizes, **LEVEL}
where = {"epoch": 2, "position": 0.5, "component": 0, "p": 1}
distances = cl.sweep(cl.coupling_distance, problem, grid=grid, **where, **run, **shared(args))
grid = {"step_size": [1e-3, 1e-2], **LEVEL}
curves = cl.sweep(
    cl.loss_curve, problem, grid=grid, epochs=3, x0=random_start, **run, **shared(args)
)

# Output
figure, (left, right) = panels(2)
plots.distance(distances, left)
plots.loss_curve(curves, right, show="bias", hue="step_size")
publish(args, "network", figure, distances=distances, curves=curves)
show(distances, "observe", "step_size", "lower", "upper")
show(
    curves[curves["epoch"] == 2],
    "step_size",
    "position",
    "loss",
    "bias",
    "bias_lower",
    "bias_upper",
)
