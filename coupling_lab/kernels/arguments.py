"""What the kernels take. Compiled code reads named tuples of arrays and numbers, and no objects.

An empty array stands for one that is not wanted.
"""

from typing import NamedTuple

from coupling_lab.checks import Floats, Integers


class LinearTerms(NamedTuple):
    """A linear model apart from its data. `loss` is one of the codes in `scalars`.

    An intercept is the last coordinate of x. The kernels' rows have no entry for it, so a row's
    *product* a·v and its ‖a‖² leave it out, and its margin is that product plus the intercept.
    """

    loss: int
    clip: float
    l2: float
    intercept: bool


class DenseModel(NamedTuple):
    rows: Floats  # from `padded_rows`
    sample_weight: Floats
    terms: LinearTerms


class SparseModel(NamedTuple):
    """Row r has the entries from starts[r] up to starts[r + 1]."""

    starts: Integers
    columns: Integers
    values: Floats
    targets_and_squares: Floats  # (n, 2): each row's target and ‖a‖², in one cache line
    sample_weight: Floats
    terms: LinearTerms


# Where each row starts, the columns and the values. Intercepts have their column of ones here.
SoftmaxRows = tuple[Integers, Integers, Floats]
# Then the labels, the rows' weights, l2, and the number of columns that it holds for. The loop
# passes this at every step, and numba is slow to read a named tuple.
SoftmaxModel = tuple[SoftmaxRows, Integers, Floats, float, int]


class QuadraticModel(NamedTuple):
    H: Floats
    b: Floats
    extra_curvature: float  # along each coordinate where it is positive


class StoredTable(NamedTuple):
    """The n gradients that SVRG and SAGA start with."""

    gradients: Floats
    mean: Floats
    refreshes: bool


class UpdateRule(NamedTuple):
    """An optimiser, and the projection that follows it. `kind` is one of the codes in `updates`."""

    kind: int
    radius: float
    beta1: float = 0.0  # also SGD's momentum
    beta2: float = 0.0
    eps: float = 0.0
    weight_decay: float = 0.0
    steps_taken: float = 0.0  # before this call


class StateArrays(NamedTuple):
    x: Floats
    first_moment: Floats  # also SGD's velocity
    second_moment: Floats


class StepArrays(NamedTuple):
    """As the loop's `Steps`."""

    orders: Integers
    edges: Integers
    sizes: Floats


class LogbookArrays(NamedTuple):
    """As the loop's `Logbook`. If `observing`, a kernel returns its largest gradient, squared."""

    observing: bool
    weights: Floats  # of each step, in the two sums
    iterate_sum: Floats
    gradient_sum: Floats
    row_gradients: Floats
