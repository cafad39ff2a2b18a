"""Choosing a compiled kernel in place of the loop.

A kernel serves the exact types that it was written for, since a subclass may change any method.
"""

import math
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.dense import advance_dense, padded_rows
from coupling_lab.kernels.general import METHOD_CODES, advance_general
from coupling_lab.kernels.scalars import LOSS_CODES
from coupling_lab.kernels.sparse import advance_sparse
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.instances import PiecewiseQuadratic
from coupling_lab.problems.linear import LinearProblem
from coupling_lab.problems.quadratic import QuadraticProblem
from coupling_lab.simulation.loop import Gradients, State, Steps, Tally
from coupling_lab.simulation.stored_gradients import StoredGradients

_NO_ROWS = np.empty((0, 0))


class _LinearLayout:
    """A linear problem's data as the kernels read it, each form made on first use."""

    def __init__(self, X: Any = _NO_ROWS, facts: Floats = _NO_ROWS, *loss: Any) -> None:
        self.X, self.facts, self.loss = X, facts, loss or (0, 0.0, 0.0)

    @cached_property
    def dense(self) -> Floats:
        return padded_rows(self.X, self.facts)

    @cached_property
    def compressed(self) -> tuple[Integers, Integers, Floats, Floats]:
        rows = sparse.csr_array(self.X)
        starts, columns = rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32)
        return starts, columns, rows.data.copy(), self.facts


_NO_LAYOUT = _LinearLayout()
_layouts: WeakKeyDictionary[LinearProblem, _LinearLayout] = WeakKeyDictionary()


def _layout(problem: LinearProblem) -> _LinearLayout:
    if problem not in _layouts:
        facts = np.column_stack([problem.y, problem.squared_rows])
        loss = LOSS_CODES[problem.name], problem.loss.clip, problem.l2
        _layouts[problem] = _LinearLayout(problem.X, facts, *loss)
    return _layouts[problem]


def _frozen(array: Floats) -> Floats:
    """numba compiles again for each mix of writable and read-only arrays, so keep to one."""
    view = array.view()
    view.flags.writeable = False
    return view


def has_kernel(problem: Gradients, optimizer: Optimizer) -> bool:
    if type(problem) is StoredGradients:
        problem = problem.problem
    is_linear = type(problem) is LinearProblem and problem.name in LOSS_CODES
    is_quadratic = type(problem) in (QuadraticProblem, PiecewiseQuadratic)
    return optimizer == PLAIN_SGD and (is_linear or is_quadratic)


def run_kernel(
    problem: Any, optimizer: Optimizer, state: State, steps: Steps, tally: Tally
) -> bool:
    """Do in place what `run_steps` does, if a kernel can. Return whether one did."""
    if not has_kernel(problem, optimizer) or tally.row_gradients is not None:
        return False
    method, stored = "sgd", _NO_ROWS
    if type(problem) is StoredGradients:
        method, stored = "saga" if problem.refreshes else "svrg", problem.table
        problem = problem.problem
    radius = math.inf if problem.radius is None else problem.radius
    observing = tally.largest_gradient is not None
    sums = (_NO_ROWS,) * 2 if tally.iterate_sum is None else (tally.iterate_sum, tally.gradient_sum)
    orders = np.ascontiguousarray(steps.orders, dtype=np.int32)
    run = (state[0], orders, steps.edges, steps.sizes, *sums)
    is_linear = type(problem) is LinearProblem
    layout = _layout(problem) if is_linear else _NO_LAYOUT
    if is_linear and method == "sgd":
        if not problem.is_sparse and steps.edges[-1] - steps.edges[0] == len(steps.sizes):
            squared = advance_dense(layout.dense, *layout.loss, radius, observing, *run)
        else:
            squared = advance_sparse(*layout.compressed, *layout.loss, radius, *run)
    else:
        H, b, extra = np.empty((0, 0, 0)), _NO_ROWS, 0.0
        if not is_linear:
            H, b, extra = problem.H, problem.b, problem.extra_curvature
        model = (_frozen(H), _frozen(b), extra, *layout.compressed, *layout.loss, radius)
        squared = advance_general(*model, METHOD_CODES[method], stored, *run)
    if tally.largest_gradient is not None:
        tally.largest_gradient = max(tally.largest_gradient, math.sqrt(squared))
    return True
