"""The built-in parts of a run, as the named tuples that kernels take."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from coupling_lab.checks import Floats
from coupling_lab.kernels import scalars, updates
from coupling_lab.kernels.arguments import (
    DenseModel,
    LinearTerms,
    LogbookArrays,
    QuadraticModel,
    SparseModel,
    StateArrays,
    StoredTable,
    UpdateRule,
)
from coupling_lab.kernels.rows import padded_rows
from coupling_lab.optimizers.adam import Adam
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import SGD
from coupling_lab.problems.losses.absolute import AbsoluteLoss
from coupling_lab.problems.losses.features import squared_lengths
from coupling_lab.problems.losses.hinge import HingeLoss
from coupling_lab.problems.losses.huber import HuberLoss
from coupling_lab.problems.losses.least_squares import SquaredLoss
from coupling_lab.problems.losses.linear import LinearProblem
from coupling_lab.problems.losses.logistic import LogisticLoss
from coupling_lab.problems.quadratic import QuadraticProblem
from coupling_lab.simulation.loop import Gradients, Logbook, State, Steps
from coupling_lab.simulation.stored_gradients import StoredGradients

LOSS_CODES: dict[type, int] = {
    LogisticLoss: scalars.LOGISTIC,
    SquaredLoss: scalars.CLIPPED_RESIDUAL,
    HuberLoss: scalars.CLIPPED_RESIDUAL,
    HingeLoss: scalars.HINGE,
    AbsoluteLoss: scalars.ABSOLUTE,
}
_NO_SUM, _NO_GRADIENTS = np.empty((0, 0)), np.empty((0, 0, 0))
_NO_TABLE = StoredTable(np.empty((0, 0)), np.empty(0), False)
# Each copy of a problem's data is made on first use, and lives as long as the problem.
_dense_models: WeakKeyDictionary[LinearProblem, DenseModel] = WeakKeyDictionary()
_sparse_models: WeakKeyDictionary[LinearProblem, SparseModel] = WeakKeyDictionary()


def _shared_parts(problem: LinearProblem, X: Any) -> tuple[Floats, Floats, LinearTerms]:
    loss, weights = problem.loss, problem.sample_weight
    terms = LinearTerms(LOSS_CODES[type(loss)], loss.clip, problem.l2, problem.intercept)
    targets_and_squares = np.column_stack([problem.y, squared_lengths(X)])
    return targets_and_squares, np.array([] if weights is None else weights), terms


def dense(problem: LinearProblem) -> DenseModel:
    if problem not in _dense_models:
        targets_and_squares, weights, terms = _shared_parts(problem, X := problem.X)
        _dense_models[problem] = DenseModel(padded_rows(X, targets_and_squares), weights, terms)
    return _dense_models[problem]


def sparse(problem: LinearProblem) -> SparseModel:
    if problem not in _sparse_models:
        shared = _shared_parts(problem, X := problem.X)
        X = csr_array(X)
        rows = X.indptr.astype(np.uint32), X.indices.astype(np.uint32), X.data.copy()
        _sparse_models[problem] = SparseModel(*rows, *shared)
    return _sparse_models[problem]


def quadratic(problem: QuadraticProblem) -> QuadraticModel:
    return QuadraticModel(problem.H, problem.b, problem.extra_curvature)


def stored(source: Gradients) -> StoredTable:
    if isinstance(source, StoredGradients):
        table = np.ascontiguousarray(source.table)
        return StoredTable(table, table.mean(axis=0), source.refreshes)
    return _NO_TABLE


def rule(optimizer: Optimizer, state: State, radius: float | None) -> UpdateRule:
    radius = math.inf if radius is None else radius
    if isinstance(optimizer, Adam):
        settings = *optimizer.betas, optimizer.eps, optimizer.weight_decay
        return UpdateRule(updates.ADAM, radius, *settings, float(state[-1][0, 0]))
    assert isinstance(optimizer, SGD)
    if not optimizer.momentum:
        return UpdateRule(updates.PLAIN, radius)
    kind = updates.NESTEROV if optimizer.nesterov else updates.MOMENTUM
    return UpdateRule(kind, radius, optimizer.momentum)


def state(parts: State) -> StateArrays:
    absent = np.empty((len(parts[0]), 0))
    return StateArrays(*(*parts, absent, absent)[:3])


def logbook(wanted: Logbook, steps: Steps) -> LogbookArrays:
    return LogbookArrays(
        wanted.largest_gradient is not None,
        wanted.weights(steps),
        _NO_SUM if wanted.iterate_sum is None else wanted.iterate_sum,
        _NO_SUM if wanted.gradient_sum is None else wanted.gradient_sum,
        _NO_GRADIENTS if wanted.row_gradients is None else wanted.row_gradients,
    )
