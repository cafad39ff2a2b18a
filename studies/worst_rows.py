"""The worst row's W₁ over αG against αL on three data sets, in one column of a paper."""

from matplotlib import rcParams
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.preprocessing import normalize, scale

import coupling_lab as cl

data = {"cancer": load_breast_cancer(), "wine": load_wine(), "digits": load_digits()}
sums = {k: cl.logistic(normalize(scale(d.data)), d.target == 1, l2=0.01) for k, d in data.items()}
grid = {"step_size": [1e-4, 1e-3, 1e-2, 0.1, 1, 7], "component": ["worst"]}
table = cl.sweep(cl.coupling_distance, sums, grid=grid, position=0.5, p=1, replicas=256, rng=0)
rcParams.update(cl.plots.PAPER)
cl.plots.save(cl.plots.ladder(table, x="step_size_times_L", relative=True, show="bound"), "worst")
