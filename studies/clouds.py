"""Why does the next row barely move the iterate, and why can't independent samples show it?

Setting: the breast-cancer example at α = 0.001, half-way through the first epoch, with row 3 next.
Method: `record` with and without `given=`, under one seed, so that the runs are coupled.
Output: the two clouds, joined by the coupling, and by the best matching of independent runs.
"""

import numpy as np
import pandas as pd
from harness import options, panels, publish, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
problem, step_size, position, row = cl.example("breast-cancer"), 1e-3, 284, 3

# Method
replicas = 256 if args.quick else 4096
run, conditioned = (
    cl.record(problem, step_size, at=[(0, position)], given=given, replicas=replicas, rng=args.seed)
    for given in (None, (0, position, row))
)
x, y = run.iterates[:, 0], conditioned.iterates[:, 0]
lengths = np.linalg.norm(y - x, axis=1)
summary = {
    "coincide": np.mean(lengths == 0),
    "coupled": lengths.mean(),
    "shift": np.linalg.norm(np.mean(y - x, axis=0)),
    "radius": np.sqrt(x.var(axis=0).sum()),
}

# Output
figure, (left, right) = panels(2)
plots.clouds(run, conditioned, left)
plots.clouds(run, conditioned, right, independent=True)
left.set_title("Coupled: the same run, or one swap apart", y=1.06)
right.set_title("Independent: even the best match is far", y=1.06)
left.text(summary["shift"], 0.95, " the two means", transform=left.get_xaxis_transform())
limits = np.array([ax.axis() for ax in (left, right)])
for ax in (left, right):  # one scale, so that lengths compare
    ax.axis(tuple(np.where([True, False] * 2, limits.min(axis=0), limits.max(axis=0))))
publish(args, "clouds", figure, summary=pd.DataFrame([summary]))
show(pd.DataFrame([summary]))
