"""How much sampling a report can afford. It follows from the problem's size, never from a clock.

Work is counted in multiples of one entry of a dense row in a kernel, about a quarter of a
nanosecond. The factors are rough ratios of measured times.
"""

import math

import numpy as np

from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.base import Problem
from coupling_lab.problems.losses.features import FeatureProblem
from coupling_lab.problems.models.base import ModelProblem
from coupling_lab.simulation.accelerators import has_kernel

WORK_FOR_A_SETTING = 5e8  # an epoch of all the replicas of one distance, without their twins
WORK_FOR_A_RUN = 2.5e8  # all the epochs of one replica in the longest run
WORK_FOR_A_TUNED_RUN = 1.2e7  # the same for the five orders, whose tuning takes a hundred samples
WORK_FOR_A_SEARCH = 2e10  # pairs for every row, at one step size
WORK_FOR_A_QUICK_EPOCH = 5e7  # beyond it, a quick run skips what takes a thousand epochs
LARGEST_GRADIENT_TABLE = 2e6  # n × d, which SVRG and SAGA pay in every epoch

_ROW, _SPARSE_ENTRY, _STATEFUL_STEP = 20, 10, 6  # in a kernel; the last for each coordinate
_NUMPY_PASS, _MATRIX_PRODUCT = 20, 4  # for each coordinate
_NUMPY_CALL, _MODEL_CALL = 4e3, 6e4  # one step's overhead, shared by 32 replicas
_COORDINATE_OF_A_REPLICA = (
    500  # copying, checking and comparing its iterate, however sparse the rows
)


def work_of_an_epoch(problem: Problem, optimizer: Optimizer, steps: int) -> float:
    """For one replica."""
    n, d, is_plain = problem.n, problem.d, optimizer == PLAIN_SGD
    if isinstance(problem, FeatureProblem):
        entries = problem.X.size * d / problem.X.shape[1]  # once for each class
    else:
        entries = n * d
    if not has_kernel(problem, optimizer):
        is_model = isinstance(problem, ModelProblem)
        uses_products = is_model or isinstance(problem, FeatureProblem)
        gradients = entries * (_MATRIX_PRODUCT if uses_products else _NUMPY_PASS)
        step = _NUMPY_PASS * d * (1 if is_plain else 3) + (_MODEL_CALL if is_model else _NUMPY_CALL)
    elif isinstance(problem, FeatureProblem):
        gradients = entries * (_SPARSE_ENTRY if problem.is_sparse else 1)
        step = 0 if is_plain else _STATEFUL_STEP * d
    else:  # a quadratic, with a matrix for each row
        gradients, step = entries * d * _MATRIX_PRODUCT, _STATEFUL_STEP * d
    return gradients + _ROW * n + step * steps + _COORDINATE_OF_A_REPLICA * d


def power_of_two(affordable: float, least: int, most: int) -> int:
    return int(np.clip(2.0 ** math.floor(math.log2(affordable)), least, most))
