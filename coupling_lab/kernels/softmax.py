"""Softmax's minibatch gradients, from CSR rows.

A replica's weights are copied into a (features, classes) table that is padded to a multiple of
twelve classes: three vectors side by side hide each one's wait for its last sum.
"""

import math
from typing import Any

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.arguments import SoftmaxModel, SoftmaxRows
from coupling_lab.kernels.compiling import compiled, inlined
from coupling_lab.kernels.rows import weight_of
from coupling_lab.kernels.vectors import fma, load, spread, store

_GROUP = 12


@inlined
def _score(X: SoftmaxRows, row: Any, weights: Floats, scores: Floats) -> None:
    starts, columns, values = X
    for first in range(0, len(scores), _GROUP):
        low = middle = high = spread(0.0)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            value, at = values[entry], columns[entry] * len(scores) + first
            low = fma(value, load(weights, at), low)
            middle = fma(value, load(weights, at + 4), middle)
            high = fma(value, load(weights, at + 8), high)
        store(scores, first, low)
        store(scores, first + 4, middle)
        store(scores, first + 8, high)


@inlined
def _into_slopes(scores: Floats, classes: int, label: Any, factor: float) -> None:
    """factor·(p − onehot). The label's entry is minus the others' sum, which keeps its digits."""
    top, others = -math.inf, 0.0
    for c in range(classes):
        top = max(top, scores[c])
    for c in range(classes):
        scores[c] = math.exp(scores[c] - top)
        others += 0.0 if c == label else scores[c]
    factor /= others + scores[label]
    scores[label] = -others
    for c in range(classes):
        scores[c] *= factor


@inlined
def _add_row(X: SoftmaxRows, row: Any, slopes: Floats, total: Floats) -> None:
    starts, columns, values = X
    for first in range(0, len(slopes), _GROUP):
        low, middle, high = load(slopes, first), load(slopes, first + 4), load(slopes, first + 8)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            value, at = values[entry], columns[entry] * len(slopes) + first
            store(total, at, fma(value, low, load(total, at)))
            store(total, at + 4, fma(value, middle, load(total, at + 4)))
            store(total, at + 8, fma(value, high, load(total, at + 8)))


@compiled
def softmax_gradients(model: SoftmaxModel, x: Floats, rows: Integers, gradients: Floats) -> None:
    """Fill `gradients`, which like x is (m, features, classes). The rows are not checked."""
    (X, labels, sample_weight, l2, penalised), (_, features, classes) = model, x.shape
    slopes = np.zeros(-(-classes // _GROUP) * _GROUP)
    weights, total = np.zeros((features, len(slopes))), np.zeros((features, len(slopes)))
    for k in range(len(x)):
        for j in range(features):
            for c in range(classes):
                weights[j, c] = x[k, j, c]
        total[:] = 0.0
        for row in rows[k]:
            _score(X, row, weights, slopes)
            _into_slopes(
                slopes, classes, labels[row], weight_of(sample_weight, row) / rows.shape[1]
            )
            _add_row(X, row, slopes, total)
        for j in range(features):
            for c in range(classes):
                gradients[k, j, c] = total[j, c] + l2 * weights[j, c]
        for c in range(classes if penalised < features else 0):
            gradients[k, penalised, c] = total[penalised, c]


@compiled
def advance_softmax(
    model: SoftmaxModel, x: Floats, orders: Integers, edges: Integers, step_sizes: Floats
) -> None:
    """Advance x, which is (m, features, classes), in place by plain SGD with no projection."""
    (X, labels, sample_weight, l2, penalised), (_, features, classes) = model, x.shape
    weights = np.zeros((features, -(-classes // _GROUP) * _GROUP))
    slopes = np.zeros((np.diff(edges).max(), weights.shape[1]))
    for k in range(len(x)):
        for j in range(features):
            for c in range(classes):
                weights[j, c] = x[k, j, c]
        for step, step_size in enumerate(step_sizes):
            rows = orders[k, edges[step] : edges[step + 1]]
            for member, row in enumerate(rows):
                _score(X, row, weights, slopes[member])
                factor = -step_size * weight_of(sample_weight, row) / len(rows)
                _into_slopes(slopes[member], classes, labels[row], factor)
            if l2:
                for at in range(0, penalised * weights.shape[1], 4):
                    store(weights, at, (1 - step_size * l2) * load(weights, at))
            for member, row in enumerate(rows):
                _add_row(X, row, slopes[member], weights)
        for j in range(features):
            for c in range(classes):
                x[k, j, c] = weights[j, c]
