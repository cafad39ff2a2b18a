"""The kinds of data that every interval is tried on."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse

import coupling_lab as cl

from .truths.line import Line

ONES = ("clean", "lognormal", "one outlier")
KINDS = (*ONES, "long row", "one-hot")
# The last two kinds have no noise at x*, or none that hides. These are their versions from x*.
KINDS_FOR_OPTIMUM = (*KINDS, "quiet long row", "one-hot, ridge")
STEPS = {"small": 1e-3, "1/(2L)": 0.5}  # αL


@dataclass(frozen=True, eq=False)
class Data:
    """Least squares whose moments are those of `line`."""

    kind: str
    line: Line

    @property
    def n(self):
        return self.line.n

    @property
    def X(self):
        return self.line.a[:, None] if self.line.copies == 1 else np.eye(self.n)

    @property
    def y(self):
        return self.line.y if self.line.copies == 1 else np.ones(self.n)

    @property
    def zero(self):
        return np.zeros(self.line.copies)

    @cached_property
    def problem(self):
        X = self.X if self.line.copies == 1 else sparse.csr_matrix(self.X)
        return cl.least_squares(X, self.y, l2=self.line.l2)


@cache
def make(kind, n):
    random, special, a = np.random.default_rng(0), n // 3, np.ones(n)
    if kind.startswith("one-hot"):
        column = np.eye(1, n, special)[0]
        return Data(kind, Line(column, column, special, 1 / n if "ridge" in kind else 0.0, n))
    y = random.normal(size=n)
    if kind == "lognormal":
        y = np.exp(1.5 * y)
        special = int(y.argmax())
    elif kind == "one outlier":
        y[special] = 300.0
    elif kind == "two values":
        y = (-1.0) ** np.arange(n)
    elif kind == "long row":  # its gradient is zero at x = 0
        y = np.ones(n)
        a[special], y[special] = 10.0, 0.0
    elif kind == "quiet long row":  # its gradient is zero at x* = 0
        y -= np.delete(y, special).mean()
        a[special], y[special] = 10.0, 0.0
    elif kind != "clean":
        raise ValueError(f"unknown kind of data: {kind!r}")
    return Data(kind, Line(a, y, special))
