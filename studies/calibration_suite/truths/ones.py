"""Closed forms for f_r = ½ (x − y_r)², under any schedule, batches, momentum and uniform ordering.

Everything that such a run computes is linear in the y of its slots. So it has a coefficient for
each slot of each independent draw, and its moments follow from those of a sample from y.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Ones:
    y: np.ndarray
    step_sizes: np.ndarray  # (epochs, steps)
    batch_size: int = 1
    momentum: float = 0.0
    ordering: str = "reshuffle"
    x0: float = 0.0

    def _batch(self, time):
        """The draw that the step reads, and its slots in that draw."""
        epoch, step = divmod(time, self.step_sizes.shape[1])
        slots = np.arange(step * self.batch_size, min((step + 1) * self.batch_size, len(self.y)))
        if self.ordering == "flip_flop":
            return epoch // 2, len(self.y) - 1 - slots if epoch % 2 else slots
        return 0 if self.ordering == "shuffle_once" else epoch, slots

    def _coefficients(self, time, of_x, of_gradients):
        """Of x0 and of each slot's y, in of_x·x_time + Σ of_gradients[t]·g_t. By the chain rule."""
        by_slot, of_velocity = np.zeros((len(self.step_sizes), len(self.y))), 0.0
        for t, step_size in reversed(list(enumerate(self.step_sizes.ravel()[:time]))):
            of_velocity = self.momentum * of_velocity - step_size * of_x
            of_gradient, (draw, slots) = of_velocity + of_gradients[t], self._batch(t)
            by_slot[draw, slots] -= of_gradient / len(slots)
            of_x += of_gradient
        return of_x, by_slot

    def _iterate(self, time):
        return self._coefficients(time, 1.0, np.zeros(time))

    def _mean_square(self, of_x0, by_slot, about):
        n, mean = len(self.y), of_x0 * self.x0 + by_slot.sum() * self.y.mean()
        spread = np.sum(by_slot**2)
        if self.ordering != "replacement":
            spread = np.sum((by_slot - by_slot.mean(axis=1, keepdims=True)) ** 2) * n / (n - 1)
        return (mean - about) ** 2 + self.y.var() * spread

    def drift(self, time):
        return self._mean_square(*self._iterate(time), self.x0)

    def suboptimality(self, time):
        return self._mean_square(*self._iterate(time), self.y.mean()) / 2

    def loss(self, time):
        return self.suboptimality(time) + self.y.var() / 2

    def epoch_error(self):
        weights = self.step_sizes[0] / self.step_sizes[0].sum()
        coefficients = self._coefficients(len(weights), 0.0, weights)
        return self._mean_square(*coefficients, self.x0 - self.y.mean())

    def error_of_the_move(self):
        """Of the second epoch."""
        steps = self.step_sizes.shape[1]
        end, start = self._iterate(2 * steps), self._iterate(steps)
        square = self._mean_square(end[0] - start[0], end[1] - start[1], 0.0)
        return square / self.step_sizes[1].sum() ** 2

    def _swap_effects(self, time):
        """For each slot outside the next batch, and each inside: their coefficients' difference."""
        draw, coming = self._batch(time)
        by_slot = self._iterate(time)[1][draw]
        return np.delete(by_slot, coming)[:, None] - by_slot[coming]

    def value_bias(self, time):
        if self.ordering == "replacement":
            return 0.0
        return self.y.var() * self._swap_effects(time).mean(axis=1).sum() / (len(self.y) - 1)

    def shift_and_cost(self, time, row, p):
        """W_p lies between them. They are equal for p = 1, the least y, and effects of one sign."""
        n, effects, others = len(self.y), self._swap_effects(time), np.delete(self.y, row)
        shift = abs(effects.mean(axis=1).sum() * (self.y[row] - others.mean())) / n
        gaps = np.mean(np.abs(self.y[row] - others) ** p)
        return shift, (np.mean(np.abs(effects) ** p, axis=1).sum() * gaps / n) ** (1 / p)
