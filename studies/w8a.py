"""How small is the shuffling variance of w8a, beside the variance σ*² with replacement?

Setting: that of Mishchenko, Khaled and Richtárik (2020): the LIBSVM file w8a, unscaled, with the
logistic loss and batches of 64.
Method: `shuffling_variance`, and repeats of the authors' protocol, which takes the largest mean of
10 permutations over all positions. The largest of noisy means is too large on average.
Output: both against the step size, and their logarithms.
"""

import numpy as np
from harness import options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots
from coupling_lab.measurements.shuffling_variance import plug_in_shuffling_variance
from coupling_lab.statistics.intervals import mean_estimate

args = options(__doc__, data="required")

# Setting
problem = cl.logistic(*cl.read_data(args.data), l2=0.00296442)
grid = {"step_size": np.logspace(-4, 0, 2 if args.quick else 5) / problem.L}
batch_size, repeats = 64, 4 if args.quick else 16


# Method
def protocol(problem: cl.Problem, step_size: float, *, rng: int) -> dict[str, float]:
    """The mean over repeats of the protocol's answer, and the range of single answers."""
    random = np.random.default_rng(rng)
    answers = [
        plug_in_shuffling_variance(problem, step_size, batch_size=batch_size, rng=random)
        for _ in range(repeats)
    ]
    mean = mean_estimate(np.array(answers), confidence=0.95)
    limits = {"lower": mean.lower, "upper": mean.upper}
    return {"estimate": mean.value, **limits, "least": min(answers), "most": max(answers)}


how = {"grid": grid, **shared(args)}
replicas = 32 if args.quick else 1024
measured = cl.sweep(cl.shuffling_variance, problem, batch_size=batch_size, replicas=replicas, **how)
repeated = cl.sweep(protocol, problem, **how)

# Output
figure, (ax,) = panels()
plots.shuffling_variance(measured, ax)
plots.intervals(repeated, ax, y="estimate", label="10-permutation protocol", marker="^")
publish(args, "w8a", figure, measured=measured, protocol=repeated)
for name, table in (("shuffling variance", measured), ("protocol", repeated)):
    logs = np.log(table.filter(["estimate", "lower", "upper", "least", "most", "sigma_squared"]))
    print(f"Natural logarithms, {name}:")
    show(logs.map("{:.3f}".format).assign(step_size_times_L=table["step_size"] * problem.L))
