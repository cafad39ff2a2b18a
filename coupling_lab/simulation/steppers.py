"""One interface to the kernels: turn iterates, orders and step sizes into later iterates."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.dense import advance_dense, padded_rows
from coupling_lab.kernels.general import METHOD_CODES, advance_general
from coupling_lab.kernels.scalars import LOSS_CODES
from coupling_lab.kernels.sparse import advance_sparse
from coupling_lab.parallel import raise_if_stopped
from coupling_lab.problems.base import Problem
from coupling_lab.problems.linear import LinearProblem
from coupling_lab.problems.quadratic import QuadraticProblem

_NO_ROWS = np.empty((0, 0))


@dataclass(frozen=True)
class Sums:
    """Running totals for each replica: of the iterate before each step, and of the gradient
    estimate of each component used."""

    iterates: Floats
    gradients: Floats

    @classmethod
    def like(cls, x: Floats) -> "Sums":
        return cls(np.zeros(x.shape), np.zeros(x.shape))


@dataclass(frozen=True)
class Method:
    """Plain SGD, or SVRG or SAGA with the n gradients that they start with."""

    name: str = "sgd"
    stored: Floats | None = None


PLAIN = Method()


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
_layouts: WeakKeyDictionary[Problem, _LinearLayout] = WeakKeyDictionary()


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


def advance(
    problem: Problem,
    x: Floats,
    orders: Integers,
    edges: Integers,
    step_sizes: Floats,
    sums: Sums | None = None,
    method: Method = PLAIN,
    observing: bool = True,
) -> float:
    """Advance each row of x in place. Step t uses orders[:, edges[t]:edges[t + 1]].

    Return the largest norm of a component's gradient that plain SGD met, if `observing`.
    """
    raise_if_stopped()
    if len(step_sizes) == 0 or len(x) == 0:
        return 0.0
    if not isinstance(problem, LinearProblem | QuadraticProblem):
        return _advance_in_numpy(problem, x, orders, edges, step_sizes, sums, method)
    radius = math.inf if problem.radius is None else problem.radius
    totals = (sums.iterates, sums.gradients) if sums else (_NO_ROWS, _NO_ROWS)
    run = (x, np.ascontiguousarray(orders, dtype=np.int32), edges, step_sizes, *totals)
    layout = _layout(problem) if isinstance(problem, LinearProblem) else _NO_LAYOUT
    if isinstance(problem, LinearProblem) and method.name == "sgd":
        if not problem.is_sparse and edges[-1] - edges[0] == len(step_sizes):
            return math.sqrt(advance_dense(layout.dense, *layout.loss, radius, observing, *run))
        return math.sqrt(advance_sparse(*layout.compressed, *layout.loss, radius, *run))
    H, b, stiffening = np.empty((0, 0, 0)), _NO_ROWS, 0.0
    if isinstance(problem, QuadraticProblem):
        H, b, stiffening = problem.H, problem.b, problem.stiffening
    model = (_frozen(H), _frozen(b), stiffening, *layout.compressed, *layout.loss, radius)
    stored = _NO_ROWS if method.stored is None else method.stored
    return math.sqrt(advance_general(*model, METHOD_CODES[method.name], stored, *run))


def _advance_in_numpy(
    problem: Problem,
    x: Floats,
    orders: Integers,
    edges: Integers,
    step_sizes: Floats,
    sums: Sums | None,
    method: Method,
) -> float:
    largest, replicas = 0.0, np.arange(len(x))
    if method.stored is not None:
        table = np.broadcast_to(method.stored, (len(x), *method.stored.shape))
        table = table.copy() if method.name == "saga" else table
        mean = np.tile(method.stored.mean(axis=0), (len(x), 1))
    with np.errstate(over="ignore", invalid="ignore"):
        for step, step_size in enumerate(step_sizes):
            raise_if_stopped()
            batch = orders[:, edges[step] : edges[step + 1]].T
            estimate, fresh = np.zeros(x.shape), []
            for components in batch:
                gradients = problem.gradient(x, components)
                estimate += gradients
                if method.stored is None:
                    largest = max(largest, float(row_norms(gradients).max()))
                else:
                    estimate += mean - table[replicas, components]
                if method.name == "saga":
                    fresh.append((components, gradients))
            for components, gradients in fresh:
                mean += (gradients - table[replicas, components]) / problem.n
                table[replicas, components] = gradients
            if sums:
                sums.iterates[:] += x
                sums.gradients[:] += estimate
            x[:] = problem.project(x - step_size / len(batch) * estimate)
    return largest
