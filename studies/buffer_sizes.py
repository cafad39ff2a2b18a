"""How large must a shuffle buffer be for my data, in the order in which it is stored?

Setting: a data file, prepared as `analyze` would, with l2 = 0.01. Without one, the breast-cancer
example with its rows sorted by label.
Method: `compare` with buffers of many sizes, alone and after a shuffle of 16 blocks.
Output: F − F* against the buffer's size, as a multiple of reshuffling's, each at its best step.
"""

import numpy as np
from harness import options, panels, publish, shared, show

import coupling_lab as cl

args = options(__doc__, data="optional")

# Setting
if args.data:
    problem = cl.prepare(cl.read_table(args.data)).problem(l2=0.01)
else:
    example = cl.example("breast-cancer")
    by_label = np.argsort(example.y, kind="stable")
    problem = cl.logistic(example.X[by_label], example.y[by_label], l2=0.01, radius=10)
shares = [0.225] if args.quick else [0.03, 0.1, 0.225, 0.45, 0.7, 0.9]
sizes = sorted({1, *(max(round(share * problem.n), 1) for share in shares)})
block = -(-problem.n // 16)
kinds = {
    "buffer alone": [cl.buffer_shuffle(size) for size in sizes],
    f"blocks of {block} rows, then the buffer": [cl.block_shuffle(block, size) for size in sizes],
}
methods = ["reshuffle", *(ordering for orderings in kinds.values() for ordering in orderings)]

# Method
epochs, replicas = (8, 32) if args.quick else (32, 256)
how = {"methods": methods, "metric": "suboptimality", "replicas": replicas, **shared(args)}
table = cl.sweep(cl.compare, problem, grid={"epochs": [epochs]}, **how)

# Output
figure, (ax,) = panels()
for kind, orderings in kinds.items():
    rows = table.set_index("method").loc[[repr(ordering) for ordering in orderings]]
    ax.plot(sizes, rows["ratio"], "o-", label=kind)
    ax.fill_between(sizes, rows["ratio_lower"], rows["ratio_upper"], alpha=0.25)
ax.axhline(1, color="k", linestyle=":")
ax.set(xscale="log", yscale="log", xlabel="rows in the buffer")
ax.set_ylabel("$F - F^*$, as a multiple of reshuffling's")
ax.legend()
publish(args, "buffer_sizes", figure, table=table)
show(table.loc[:, "method":"verdict"])
