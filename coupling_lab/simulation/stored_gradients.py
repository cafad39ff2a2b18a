"""SVRG and SAGA. They know which rows made a gradient, so they stand in for the problem."""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.base import Problem


class StoredGradients:
    """Corrects each row's gradient by the one in `table`. SAGA `refreshes` that; SVRG does not.

    An instance serves one chunk of replicas, for one call of the loop.
    """

    def __init__(self, problem: Problem, table: Floats, refreshes: bool) -> None:
        self.problem, self.table, self.refreshes = problem, table, refreshes
        self._tables: Floats | None = None  # one for each replica, which the kernel never needs

    def project(self, x: Floats) -> Floats:
        return self.problem.project(x)

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        if self._tables is None:
            shared = np.broadcast_to(self.table, (len(x), *self.table.shape))
            self._tables = shared.copy() if self.refreshes else shared
            self._means = np.tile(self.table.mean(axis=0), (len(x), 1))
        replicas = np.arange(len(x))
        fresh = [self.problem.gradient(x, column) for column in rows.T]
        estimate = np.mean(fresh - self._tables[replicas, rows.T], axis=0) + self._means
        if self.refreshes:
            for column, gradients in zip(rows.T, fresh, strict=True):
                self._means += (gradients - self._tables[replicas, column]) / self.problem.n
                self._tables[replicas, column] = gradients
        return estimate
