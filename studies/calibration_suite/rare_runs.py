"""Means that rare runs carry: products without noise, steps around 2/L, and two rare rows at once.

Some cases are named, because they are known to be hard. The others are drawn at random.
"""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from sklearn.datasets import load_breast_cancer

import coupling_lab as cl

from .checks import Case, Check
from .data import Data, make
from .runs import exact_run
from .truths import matrices, moments
from .truths.line import Line
from .truths.ones import Ones

RANDOM_SETTINGS = 90


@dataclass(frozen=True, eq=False)
class Squares:
    """Least squares from zero. `reach` is the step size times L."""

    kind: str
    X: np.ndarray
    y: np.ndarray
    reach: float
    ordering: str
    epochs: int

    def __str__(self):
        n, d = self.X.shape
        return f"n = {n}, d = {d}; αL = {self.reach:.3g}; {self.ordering}; K = {self.epochs}"

    @cached_property
    def problem(self):
        return cl.least_squares(self.X, self.y)

    @property
    def step_size(self):
        return self.reach / np.sum(self.X**2, axis=1).max()

    @cached_property
    def exact(self):
        start = np.zeros(self.X.shape[1])
        return matrices.Runs(self.X, self.y, self.step_size, start, self.ordering)


def _check(name, lower, upper, truth):
    # These truths may be tiny, so only what float64 can't resolve in a square is forgiven.
    return Check(name, lower, upper, truth, rounding=1e-28)


def convergence(data, seed, confidence=0.95):
    how = {"epochs": [data.epochs], "orderings": [data.ordering], "rule": data.step_size}
    row = cl.convergence(data.problem, confidence=confidence, rng=seed, **how).table.iloc[0]
    yield _check("F − F*", row.lower, row.upper, data.exact.suboptimality(row.steps))


def loss_curve(data, seed, confidence=0.95):
    how = {"epochs": data.epochs, "at": [(data.epochs - 1, len(data.y))], "ordering": data.ordering}
    result = cl.loss_curve(data.problem, data.step_size, confidence=confidence, rng=seed, **how)
    row = result.table.iloc[0]
    yield _check("F", row.loss_lower, row.loss_upper, data.exact.loss(int(row.step)))


def drift(data, seed, confidence=0.95):
    how = {"positions": [len(data.y)], "x0": 0 * data.X[0], "ordering": data.ordering}
    row = cl.drift(data.problem, data.step_size, confidence=confidence, rng=seed, **how).table.iloc[
        0
    ]
    yield Check("drift", row.lower, row.upper, data.exact.drift(len(data.y)), rounding=1e-12)


def random_squares(number):
    random = np.random.default_rng([number, 3])

    def one_of(*options):
        return options[random.integers(len(options))]

    ordering, d = one_of("reshuffle", "replacement", "replacement"), one_of(1, 2, 3, 5, 10)
    n = int(random.integers(d + 2, 14)) if ordering == "reshuffle" and d < 10 else 12
    n = int(np.exp(random.uniform(3, 7.5))) if ordering == "replacement" else n
    kind = one_of("noiseless", "noiseless", "faint noise", "noisy", "two rare rows")
    X = random.normal(size=(n, d))
    if has_unit_rows := one_of(False, True):
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    noise = {"noiseless": 0.0, "faint noise": 1e-4}.get(kind, 1.0)
    y = X @ random.normal(size=d) + noise * random.normal(size=n)
    reach = one_of(0.1, 0.5, 1.0, 1.8, 2.0, 2.3)
    if has_unit_rows and n > 14:  # past 2/L every step would expand, and the run diverge
        reach = min(reach, 2.0)
    if kind == "two rare rows":  # the long row's step expands, and the others' don't
        y[0], longest = 300.0, np.linalg.norm(X, axis=1).max()
        X[1] *= one_of(2, 3) * longest / np.linalg.norm(X[1])
        reach = one_of(2.3, 3.0) if n < 20 else one_of(3.0, 5.0)
    # Without noise, a long run would only end in rounding.
    epochs = one_of(1, 2, 4, 8) if n < 60 else 1
    return Squares(kind, X, y, reach, ordering, epochs)


def random_case(number, confidence=0.95):
    data, measure = random_squares(number), (convergence, loss_curve, drift)[number % 3]
    checks = partial(measure, data, confidence=confidence)
    return Case(
        f"rare runs, search, {measure.__name__}", data.kind, f"{data}; no. {number}", checks
    )


def _named_squares():
    random = np.random.default_rng(0)
    X, unit = random.normal(size=(30, 2)), random.normal(size=(14, 2))
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    weights = random.normal(size=2)
    for epochs in (1, 2, 8):
        yield convergence, Squares("noiseless", X, X @ weights, 1.0, "replacement", epochs)
    yield convergence, Squares("noiseless, unit rows", unit, unit @ weights, 1.0, "reshuffle", 2)
    X, labels = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    for size in (0.3, 0.4, 0.5):
        reach = size / 30 * np.sum(X**2, axis=1).max()
        yield loss_curve, Squares("breast cancer", X, 2.0 * labels - 1, reach, "replacement", 1)


@cache
def _shrinking():
    """With y = 0 the iterate is the product of the used rows' factors."""
    a = np.random.default_rng(0).uniform(0.05, 1, 400)
    step_size = 1 / a.max() ** 2
    return cl.least_squares(a[:, None], 0 * a), a, step_size, (1 - step_size * a**2) ** 2


def product_loss(seed):
    problem, a, step_size, squares = _shrinking()
    row = cl.loss_curve(problem, step_size, at=[(0, 40)], x0=[1.0], rng=seed).table.iloc[0]
    truth = np.mean(a**2) / 2 * matrices.mean_product(squares, 40)
    yield _check("F", row.loss_lower, row.loss_upper, truth)


def product_distance(position, seed):
    """W_2 is at least the difference of the two laws' root mean squares."""
    problem, a, step_size, squares = _shrinking()
    row = int(a.argmax())
    where = {"position": position, "component": row, "x0": [1.0], "rng": seed}
    result = cl.coupling_distance(problem, step_size, **where)
    plain, given = (matrices.mean_product(s, position) for s in (squares, np.delete(squares, row)))
    least = abs(plain**0.5 - given**0.5)
    yield Check("W_2", 0.0, result.upper, least, basis="upper end only", rounding=0.0)


@cache
def two_rare_rows(n):
    a, y = np.ones(n), make("one outlier", n).y
    a[7] = 10.0
    return Data("an outlier and a long row", Line(a, y, 7))


def two_rows_drift(ordering, seed):
    data, position = two_rare_rows(2000), 1000
    own = {"buffer": cl.buffer_shuffle(500), "a function": own_shuffle}.get(ordering, ordering)
    row = cl.drift(data.problem, 0.5, positions=[position], ordering=own, rng=seed).table.iloc[0]
    start, ordering = data.line.optimum, "reshuffle" if ordering == "a function" else ordering
    truth = exact_run(data, 0.5, start, 1, ordering).square(moments.X, start)[position]
    yield Check("drift", row.lower, row.upper, truth)


def two_rows_convergence(seed):
    data = two_rare_rows(2000)
    how = {"epochs": [1], "orderings": ["reshuffle"], "rule": 0.5, "rng": seed}
    row, run = cl.convergence(data.problem, **how).table.iloc[0], exact_run(data, 0.5, 0.0)
    truth = data.line.suboptimality(run.mean(moments.X)[-1], run.square(moments.X)[-1])
    yield Check("F − F*", row.lower, row.upper, truth)


def two_rows_bias(seed):
    data, run = two_rare_rows(2000), exact_run(two_rare_rows(2000), 0.5, 0.0)
    result = cl.iterate_bias(data.problem, 0.5, position=1000, rng=seed)
    truth = (run.next_loss - moments.mean_loss(data.line, run)[:-1])[1000]
    yield Check("value", result.value_lower, result.value_upper, truth)


def own_shuffle(rng, epoch, n):
    return rng.permutation(n)


def own_ordering_drift(seed):
    data, positions = make("one outlier", 5000), [2500, 5000]
    table = cl.drift(data.problem, 0.5, positions=positions, ordering=own_shuffle, rng=seed).table
    truths = exact_run(data, 0.5, data.line.optimum).square(moments.X, data.line.optimum)
    for row in table.itertuples():
        yield Check(f"position {row.position}", row.lower, row.upper, truths[row.position])


@cache
def _worst_distance(kind, n, step_size, position, momentum):
    """For p = 1 the pairs' cost is convex in y_r, so it is largest at the least or greatest y."""
    y = make(kind, n).y
    exact = Ones(y, np.full((1, n), step_size), momentum=momentum)
    return np.max([exact.shift_and_cost(position, row, 1) for row in (y.argmin(), y.argmax())], 0)


def worst_row(kind, n, step_size, position, momentum, seed):
    where = {"position": position, "component": "worst", "p": 1, "optimizer": cl.sgd(momentum)}
    result = cl.coupling_distance(make(kind, n).problem, step_size, rng=seed, **where)
    least, most = _worst_distance(kind, n, step_size, position, momentum)
    yield Check("W_1", result.lower, result.upper, most, least)


def cases():
    for measure, data in _named_squares():
        yield Case(f"rare runs, {measure.__name__}", data.kind, str(data), partial(measure, data))
    yield Case("rare runs, loss_curve", "a product", "position 40", product_loss)
    for position in (5, 20, 80):
        checks = partial(product_distance, position)
        yield Case("rare runs, distance", "a product", f"position {position}", checks)
    kind = two_rare_rows(2000).kind
    for ordering in ("reshuffle", "replacement", "buffer", "a function"):
        yield Case(
            "rare runs, drift", kind, f"{ordering}, at 1000", partial(two_rows_drift, ordering)
        )
    yield Case("rare runs, convergence", kind, "reshuffle", two_rows_convergence)
    yield Case("rare runs, iterate_bias", kind, "reshuffle", two_rows_bias)
    yield Case("rare runs, drift", "one outlier", "a function", own_ordering_drift)
    for kind, *how in [
        ("clean", 3000, 0.3, 2700, 0.0),
        ("clean", 600, 0.05, 300, 0.5),
        ("lognormal", 1000, 0.9, 500, 0.0),
    ]:
        setting = "n = {}, α = {}, position {}, momentum {}".format(*how)
        yield Case("coupling_distance, worst row", kind, setting, partial(worst_row, kind, *how))
    yield from map(random_case, range(RANDOM_SETTINGS))
