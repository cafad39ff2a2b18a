"""The family of problems whose moments are known exactly, and what it gives in closed form."""

from dataclasses import dataclass

import numpy as np

# A bias is a small difference of large moments, so these are kept to more digits than a run has.
Real = np.longdouble


@dataclass(frozen=True, eq=False)
class Line:
    """f_r(x) = ½ (a_r x − y_r)² + ½ l2 x² for a number x. Only the `special` row may have a
    length |a_r| of its own; the others have a = 1, or a = y = 0.

    With one-hot rows every coordinate is such a problem, and `copies` counts them. They
    are alike unless the ordering depends on the stored order, as a cycle or a buffer does. Even
    then, without l2 they are alike at each epoch's end.
    """

    a: np.ndarray
    y: np.ndarray
    special: int
    l2: float = 0.0
    copies: int = 1

    @property
    def n(self):
        return len(self.y)

    @property
    def curvatures(self):
        return self.a.astype(Real) ** 2 + self.l2

    @property
    def pulls(self):
        """The gradient of row r is curvatures[r] × x − pulls[r]."""
        return self.a.astype(Real) * self.y

    @property
    def ordinary(self):
        return np.arange(self.n) != self.special

    @property
    def optimum(self):
        return self.pulls.sum() / self.curvatures.sum()

    def gradients(self, x):
        return self.curvatures * x - self.pulls

    def suboptimality(self, mean, square):
        """E F(x) − F*, from E x and E x²."""
        distance = square - 2 * mean * self.optimum + self.optimum**2
        return self.copies * self.curvatures.mean() * distance / 2


def output_weights(output, n, epochs):
    """An output of `convergence`, as weights on the iterates x_0 … x_nK."""
    chosen, half = np.zeros(n * epochs + 1), n * (epochs // 2)
    places = {
        "last": slice(-1, None),
        "average": slice(0, -1),
        "tail_average": slice(half, -1),
        "tail_epoch_starts": slice(half, -1, n),
    }
    chosen[places[output]] = 1.0
    return chosen.astype(Real) / chosen.sum()


def shuffling_variance(line, step_size, positions):
    """Given the next row, the gradients used so far are a uniform subset of the others."""
    n, g, i = line.n, line.gradients(line.optimum), np.asarray(positions)[:, None]
    mean = -g / (n - 1)
    variance = (np.sum(g**2) - g**2) / (n - 1) - mean**2
    squares = (i * mean) ** 2 + variance * i * (n - 1 - i) / (n - 2)
    return line.copies * step_size * np.mean(line.curvatures * squares, axis=1).max() / 2


def predicted_offset(line, step_size):
    h = line.curvatures
    return -step_size / 2 * np.sum(h * line.gradients(line.optimum)) / h.sum()


def shift_and_cost(y, step_size, position, p, momentum=0.0):
    """For f_r = ½ (x − y_r)² and every r: the shift of the mean, and the pairs' cost.

    W_p lies between them. For p = 1, plain SGD and the least or greatest y_r, every pair moves
    the same way, so they are equal.
    """
    n, x, velocity, responses = len(y), 0.0, 0.0, []
    for step in range(position):
        velocity = momentum * velocity + x - (step == 0)
        x -= step_size * velocity
        responses.append(x)
    shift = abs(np.sum(responses)) * np.abs(y - y.mean()) / (n - 1)
    gaps = np.sum(np.abs(y[:, None] - y) ** p, axis=1) / (n - 1)
    return shift, (np.sum(np.abs(responses) ** p) * gaps / n) ** (1 / p)


def one_hot_distance(n, step_size, position, p):
    """With y = 1, x/α marks the rows used. The share i/n of the law that has used r must move
    by at least α√2, and a swap moves it no further."""
    return (position / n) ** (1 / p) * step_size * np.sqrt(2)
