"""Choosing a compiled kernel, or JAX's trace of the loop, in place of the loop.

A kernel serves the exact types that it was written for, since a subclass may change any method.
"""

import math

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.kernels.arguments import StepArrays
from coupling_lab.kernels.dense import advance_dense
from coupling_lab.kernels.dense_batches import advance_dense_batches
from coupling_lab.kernels.general import advance_general
from coupling_lab.kernels.softmax import advance_softmax
from coupling_lab.kernels.sparse import advance_sparse
from coupling_lab.kernels.updates import ADAM, PLAIN
from coupling_lab.optimizers.adam import Adam
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD, SGD
from coupling_lab.problems.instances import PiecewiseQuadratic
from coupling_lab.problems.losses.linear import LinearProblem
from coupling_lab.problems.losses.softmax import SoftmaxProblem
from coupling_lab.problems.models.jax_model import JaxProblem
from coupling_lab.problems.quadratic import QuadraticProblem
from coupling_lab.simulation import packing
from coupling_lab.simulation.loop import Gradients, Logbook, State, Steps
from coupling_lab.simulation.stored_gradients import StoredGradients
from coupling_lab.simulation.tracing import run_traced


def has_kernel(source: Gradients, optimizer: Optimizer) -> bool:
    problem = source.problem if type(source) is StoredGradients else source
    is_linear = type(problem) is LinearProblem and type(problem.loss) in packing.LOSS_CODES
    is_quadratic = type(problem) in (QuadraticProblem, PiecewiseQuadratic)
    return type(optimizer) in (SGD, Adam) and (is_linear or is_quadratic)


def run_kernel(
    source: Gradients, optimizer: Optimizer, state: State, steps: Steps, logbook: Logbook
) -> bool:
    """Do in place what `run_steps` does, if a kernel can. Return whether one did."""
    if type(source) is SoftmaxProblem and optimizer == PLAIN_SGD:
        return _run_softmax(source, state[0], steps, logbook)
    if type(source) is JaxProblem and type(optimizer) in (SGD, Adam):
        return run_traced(source, optimizer, state, steps, logbook)
    if not has_kernel(source, optimizer):
        return False
    written = (*state, logbook.iterate_sum, logbook.gradient_sum, logbook.row_gradients)
    if not all(array is None or array.flags.carray for array in written):  # read as flat memory
        return False
    if type(optimizer) is Adam and np.ptp(state[-1]):  # kernels count steps once for all replicas
        return False
    looks_at_rows = logbook.largest_gradient is not None or logbook.row_gradients is not None
    if type(source) is StoredGradients and looks_at_rows:  # kernels would note them uncorrected
        return False
    if len(steps.sizes):
        squared = _advance(source, optimizer, state, steps, logbook)
        if logbook.largest_gradient is not None:
            logbook.largest_gradient = max(logbook.largest_gradient, math.sqrt(squared))
    return True


def _advance(
    source: Gradients, optimizer: Optimizer, state: State, steps: Steps, logbook: Logbook
) -> float:
    """Run the fastest kernel that applies. Return the largest squared gradient norm, if asked."""
    problem = source.problem if type(source) is StoredGradients else source
    assert isinstance(problem, LinearProblem | QuadraticProblem)
    rule, stored = packing.rule(optimizer, state, problem.radius), packing.stored(source)
    orders = np.ascontiguousarray(steps.orders, dtype=np.int32)
    moving = packing.state(state)
    run = StepArrays(orders, steps.edges, steps.sizes), packing.logbook(logbook, steps)
    if rule.kind == ADAM:  # its count of steps, which the rule has read
        state[-1][:] += len(steps.sizes)

    if isinstance(problem, QuadraticProblem):
        return advance_general(None, packing.quadratic(problem), stored, rule, moving, *run)
    is_plain = problem is source and rule.kind == PLAIN and logbook.row_gradients is None
    if problem is source and not problem.is_sparse:
        if is_plain and steps.edges[-1] - steps.edges[0] == len(steps.sizes):  # one row a step
            return advance_dense(packing.dense(problem), rule.radius, moving.x, *run)
        return advance_dense_batches(packing.dense(problem), rule, moving, *run)
    if is_plain:
        return advance_sparse(packing.sparse(problem), rule.radius, moving.x, *run)
    return advance_general(packing.sparse(problem), None, stored, rule, moving, *run)


def _run_softmax(problem: SoftmaxProblem, x: Floats, steps: Steps, logbook: Logbook) -> bool:
    """Its kernel neither projects nor keeps a logbook."""
    notes = logbook.largest_gradient, logbook.iterate_sum, logbook.row_gradients
    is_noting = any(note is not None for note in notes)
    if is_noting or problem.radius is not None or not x.flags.carray or not len(steps.sizes):
        return False
    orders = np.ascontiguousarray(steps.orders, dtype=np.int32)
    matrices = x.reshape(len(x), -1, len(problem.classes))
    advance_softmax(problem.for_kernels(), matrices, orders, steps.edges, steps.sizes)
    return True
