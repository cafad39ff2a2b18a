"""Why does Adam's training loss climb within each epoch, and drop at the next?

Setting: Liu and Ma's problem. Component r is a(x_j − c)² + b, with n = d = 10,000; Adam at step
0.06 and batches of 100, from x = 3.
Method: `loss_curve` under four orderings and two values of β₂.
Output: the sawtooth, and the mean loss of the tenth epoch's last ten batches beside theirs.
"""

import numpy as np
import pandas as pd
from harness import options, panels, publish, show
from scipy import sparse

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting. The published values are single runs, from qiliuchn/training-loss-pattern.
PUBLISHED = {
    "reshuffle": {0.999: 0.9207, 0.8: 1.8775},
    "shuffle_once": {0.999: 0.8960, 0.8: 1.5033},
    "back_and_forth": {0.999: 0.9086, 0.8: 2.1811},
    "replacement": {0.999: 0.9007, 0.8: 1.6589},
}
n, random = 1000 if args.quick else 10_000, np.random.default_rng(args.seed)
(a, b), c = random.uniform(0.5, 1, (2, n)), random.uniform(-1, 1, n)
rows = sparse.csr_array((np.sqrt(2 * a), (np.arange(n), random.integers(n, size=n))), shape=(n, n))
problem = cl.least_squares(rows, np.sqrt(2 * a) * c)  # without b, whose mean is added below


def back_and_forth(rng: np.random.Generator, epoch: int, n: int) -> np.ndarray:
    """One order, reversed for each new epoch. The components were drawn at random, so the stored
    order serves."""
    return np.arange(n)[:: (-1) ** epoch]


# Method
def curve(name: str, beta2: float, at: list[tuple[int, int]]) -> cl.LossCurve:
    ordering = back_and_forth if name == "back_and_forth" else name
    run = {"optimizer": cl.adam((0.9, beta2)), "ordering": ordering, "x0": np.full(n, 3.0)}
    sizes = {"epochs": 10, "batch_size": n // 100, "replicas": 32}
    return cl.loss_curve(problem, 0.06, at=at, rng=args.seed, **run, **sizes)


last_ten, records = [(9, position) for position in range(90, 100)], []
for name, values in PUBLISHED.items():
    for beta2, published in values.items():
        # The mean of the limits errs on the wide side, however the ten points are correlated.
        means = curve(name, beta2, last_ten).to_frame().filter(like="next_loss").mean() + b.mean()
        records.append({"ordering": name, "beta2": beta2, "published": published, **means})
comparison = pd.DataFrame(records).eval("difference = next_loss - published")
later = [(epoch, position) for epoch in range(4, 10) for position in range(0, 100, 9)]
teeth = {beta2: curve("reshuffle", beta2, later) for beta2 in (0.999, 0.8)}

# Output
figure, axes = panels(2)
for ax, (beta2, result) in zip(axes, teeth.items(), strict=True):
    table = result.to_frame()
    table[table.filter(regex="^(next_)?loss").columns] += b.mean()
    plots.loss_curve(table, ax).set_title(rf"reshuffled, $\beta_2$ = {beta2}", loc="left")
publish(args, "sawtooth", figure, comparison=comparison, curve=table)
show(comparison)
show(
    table[table["epoch"] == 9], "position", "next_loss", "loss", "bias", "bias_lower", "bias_upper"
)
