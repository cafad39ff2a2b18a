"""Any built-in optimiser on a linear model or a quadratic, one replica at a time.

It serves what the other kernels leave: quadratics, SVRG and SAGA, and sparse rows under momentum,
under Adam, or where every row's gradient is kept. One of `linear` and `quadratic` is None, and
numba compiles only the other's code.
"""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.arguments import (
    LogbookArrays,
    QuadraticModel,
    SparseModel,
    StateArrays,
    StepArrays,
    StoredTable,
    UpdateRule,
)
from coupling_lab.kernels.compiling import compiled, inlined
from coupling_lab.kernels.flat import add_multiple, dot, set_multiple
from coupling_lab.kernels.rows import add_sparse_row, prefetch_sparse_rows, sparse_dot, weight_of
from coupling_lab.kernels.scalars import loss_slope, squared_gradient
from coupling_lab.kernels.updates import project, update


@inlined
def _set_penalty(gradient: Floats, model: SparseModel, count: int, x: Floats) -> None:
    """To the penalty's part in the sum of `count` gradients."""
    set_multiple(gradient, count * model.terms.l2, x)
    if model.terms.intercept:
        gradient[len(x) - 1] = 0.0


@inlined
def _add_loss(
    gradient: Floats, model: SparseModel, row: np.uint64, x: Floats
) -> tuple[float, float]:
    """Add the gradient of that row's loss. Return its slope and its product."""
    margin = product = sparse_dot(model, row, x)
    if model.terms.intercept:
        margin += x[len(x) - 1]
    slope = loss_slope(model.terms, margin, model.targets_and_squares[row, 0])
    slope *= weight_of(model.sample_weight, row)
    add_sparse_row(gradient, slope, model, row)
    if model.terms.intercept:
        gradient[len(x) - 1] += slope
    return slope, product


@inlined
def _sum_sparse_gradients(
    summed: Floats, model: SparseModel, rows: Integers, x: Floats, observing: bool
) -> float:
    """Each row costs only its non-zeros. If `observing`, return the largest squared norm."""
    v_squared, largest = dot(x[: len(x) - model.terms.intercept], x) if observing else 0.0, 0.0
    _set_penalty(summed, model, len(rows), x)
    for member in range(len(rows)):
        row = np.uint64(rows[member])
        slope, product = _add_loss(summed, model, row, x)
        if observing:
            a_squared = model.targets_and_squares[row, 1]
            squared = squared_gradient(model.terms, slope, a_squared, product, v_squared)
            largest = max(largest, squared)
    return largest


@inlined
def _row_gradient(
    gradient: Floats,
    linear: SparseModel | None,
    quadratic: QuadraticModel | None,
    row: np.uint64,
    x: Floats,
) -> None:
    if linear is not None:
        _set_penalty(gradient, linear, 1, x)
        _add_loss(gradient, linear, row, x)
    if quadratic is not None:
        H, b, extra_curvature = quadratic
        for j in range(len(x)):
            gradient[j] = dot(H[row, j], x) + (extra_curvature * max(x[j], 0.0) - b[row, j])


@inlined
def _advance_replica(
    k: int,
    linear: SparseModel | None,
    quadratic: QuadraticModel | None,
    own_table: StoredTable,
    rule: UpdateRule,
    replica: StateArrays,
    steps: StepArrays,
    logbook: LogbookArrays,
    scratch: Floats,
) -> float:
    x, order, (table, mean, refreshes) = replica.x, steps.orders[k], own_table
    gradient, summed, largest = scratch[0], scratch[1], 0.0
    keeps_rows, last = len(logbook.row_gradients) > 0, steps.edges[-1] - 1
    for step in range(len(steps.sizes)):
        begin, end = steps.edges[step], steps.edges[step + 1]
        if linear is not None:
            near, far = min(end, last), min(end + 1, last)
            prefetch_sparse_rows(linear, order[near], order[far])
        if linear is not None and not (keeps_rows or len(table)):
            squared = _sum_sparse_gradients(summed, linear, order[begin:end], x, logbook.observing)
            largest = max(largest, squared)
        else:
            for slot in range(begin, end):
                row = np.uint64(order[slot])
                _row_gradient(gradient, linear, quadratic, row, x)
                if logbook.observing:
                    largest = max(largest, dot(gradient, gradient))
                if keeps_rows:
                    set_multiple(logbook.row_gradients[k, slot], 1.0, gradient)
                if slot == begin:
                    set_multiple(summed, 1.0, gradient)
                else:
                    add_multiple(summed, 1.0, gradient)
                if len(table):
                    add_multiple(summed, -1.0, table[row])
                    add_multiple(summed, 1.0, mean)

        # SAGA's table changes only after the whole batch has read it.
        for slot in range(begin, end if refreshes else begin):
            row = np.uint64(order[slot])
            if end - begin > 1:  # a single gradient is still at hand
                _row_gradient(gradient, linear, quadratic, row, x)
            add_multiple(mean, 1 / len(table), gradient)
            add_multiple(mean, -1 / len(table), table[row])
            set_multiple(table[row], 1.0, gradient)

        if len(logbook.iterate_sum):
            add_multiple(logbook.iterate_sum[k], logbook.weights[step], x)
            add_multiple(logbook.gradient_sum[k], logbook.weights[step] / (end - begin), summed)
        update(rule, replica, summed, end - begin, step, steps.sizes[step])
        project(x, rule.radius)
    return largest


@compiled
def advance_general(
    linear: SparseModel | None,
    quadratic: QuadraticModel | None,
    stored: StoredTable,
    rule: UpdateRule,
    state: StateArrays,
    steps: StepArrays,
    logbook: LogbookArrays,
) -> float:
    scratch, largest, table = np.empty((2, state.x.shape[1])), 0.0, stored
    if stored.refreshes:  # one table serves in turn, since fresh memory costs more than the steps
        table = StoredTable(np.empty_like(stored.gradients), np.empty_like(stored.mean), True)
    for k in range(len(state.x)):
        if stored.refreshes:
            set_multiple(table.gradients.reshape(-1), 1.0, stored.gradients.reshape(-1))
            set_multiple(table.mean, 1.0, stored.mean)
        replica = StateArrays(state.x[k], state.first_moment[k], state.second_moment[k])
        squared = _advance_replica(
            k, linear, quadratic, table, rule, replica, steps, logbook, scratch
        )
        largest = max(largest, squared)
    return largest
