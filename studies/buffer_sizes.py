"""How large must a shuffle buffer be for my data, in the order in which it is stored?

Setting: a data file, prepared as `analyze` would, with l2 = 0.01. Without one, the breast-cancer
example with its rows sorted by label.
Method: `convergence` after K epochs with buffers of many sizes, and with GraB.
Output: F − F* against the buffer's size, beside reshuffling and sampling with replacement.
"""

import numpy as np
from harness import options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__, data="optional")

# Setting
if args.data:
    problem = cl.prepare(cl.read_table(args.data)).problem(l2=0.01)
else:
    example = cl.example("breast-cancer")
    by_label = np.argsort(example.y, kind="stable")
    problem = cl.logistic(example.X[by_label], example.y[by_label], l2=0.01, radius=10)
shares = [0.03, 0.225, 0.45, 0.58, 0.703, 0.9]
sizes = sorted({1, *(max(round(share * problem.n), 1) for share in shares)})
orderings = [*map(cl.buffer_shuffle, sizes), "replacement", "reshuffle", cl.grab()]

# Method
epochs, replicas = (32, 32) if args.quick else (256, 128)
how = {"orderings": orderings, "replicas": replicas, **shared(args)}
(cell,) = cl.sweep_results(cl.convergence, problem, grid={"epochs": [epochs]}, **how)

# Output
figure, (ax,) = panels()
plots.buffer_sizes(cell.result, ax)
publish(args, "buffer_sizes", figure, table=cell.result.to_frame())
show(cell.result.to_frame(), "ordering", "step_size", "suboptimality", "lower", "upper")
