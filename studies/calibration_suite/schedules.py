"""Every measurement on a column of ones, under schedules, batches, momentum and orderings.

Some settings are named, because they are known to be hard. The others are drawn at random, so that
the search needs no list of cases.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

import coupling_lab as cl

from .checks import Case, Check
from .data import ONES, make
from .pairs import ENCLOSES, OVERLAPS, basis_of
from .truths.ones import Ones

RANDOM_SETTINGS = 160


@dataclass(frozen=True)
class Setting:
    """`steps` lists (time, step size): each holds from that time on."""

    kind: str
    n: int
    steps: tuple[tuple[int, float], ...]
    epoch: int = 0
    position: int = 0
    batch_size: int = 1
    drop_last: bool = False
    momentum: float = 0.0
    ordering: str = "reshuffle"
    confidence: float = 0.95

    def __str__(self):
        steps = ", ".join(f"{size:.2g} from {time}" for time, size in self.steps)
        words = [f"n = {self.n}", f"b = {self.batch_size}", f"α = {steps}", self.ordering]
        words += ["drop_last"] * self.drop_last + [f"momentum {self.momentum}"] * bool(
            self.momentum
        )
        return "; ".join([*words, f"at ({self.epoch}, {self.position})"])

    @property
    def data(self):
        return make(self.kind, self.n)

    @property
    def per_epoch(self):
        return self.n // self.batch_size if self.drop_last else -(-self.n // self.batch_size)

    @property
    def time(self):
        return self.epoch * self.per_epoch + self.position

    @cached_property
    def table(self):
        sizes = np.empty((self.epoch + 1) * self.per_epoch)
        for time, size in self.steps:
            sizes[time:] = size
        return sizes.reshape(self.epoch + 1, -1)

    def options(self, seed, *without):
        found = {"batch_size": self.batch_size, "drop_last": self.drop_last, "rng": seed}
        found |= {"optimizer": cl.sgd(self.momentum), "ordering": self.ordering}
        return {k: v for k, v in found.items() if k not in without} | {
            "confidence": self.confidence
        }


@cache
def exact(setting, quantity, *arguments, from_optimum=False):
    y = setting.data.y
    how = setting.batch_size, setting.momentum, setting.ordering, y.mean() * from_optimum
    return getattr(Ones(y, setting.table, *how), quantity)(*arguments)


def drift(setting, seed):
    times = sorted({setting.position // 3 + 1, setting.position + 1, setting.per_epoch})
    result = cl.drift(
        setting.data.problem, setting.table[:1], positions=times, **setting.options(seed)
    )
    for row in result.table.itertuples():
        truth = exact(setting, "drift", row.position, from_optimum=True)
        yield Check(f"position {row.position}", row.lower, row.upper, truth)


def convergence(setting, seed):
    how = {"epochs": [setting.epoch + 1], "orderings": [setting.ordering], "rule": setting.table}
    how["x0"] = [setting.data.y.mean()]
    row = cl.convergence(
        setting.data.problem, **how, **setting.options(seed, "ordering")
    ).table.iloc[0]
    yield Check(
        "F − F*",
        row.lower,
        row.upper,
        exact(setting, "suboptimality", setting.table.size, from_optimum=True),
    )


def epoch_error(setting, seed):
    """On ones, the variance from any start is the whole error from x*."""
    setting = replace(setting, ordering="reshuffle")
    how = {"methods": ["sgdo", "sgd"], **setting.options(seed)}
    near, far = (
        cl.variance_reduction(setting.data.problem, setting.table[:1], x0=x0, **how).table
        for x0 in (None, [30.0])
    )
    orderings = "reshuffle", "replacement"
    for row, other, ordering in zip(near.itertuples(), far.itertuples(), orderings, strict=True):
        own, quantity = replace(setting, ordering=ordering), "epoch_error"
        if setting.momentum:  # its first epoch's steps, twice
            first = [(time, size) for time, size in setting.steps if time < setting.per_epoch]
            steps = (*first, *((time + setting.per_epoch, size) for time, size in first))
            own, quantity = replace(own, steps=steps, epoch=1), "error_of_the_move"
        truth = exact(own, quantity, from_optimum=True)
        yield Check(row.method, row.lower, row.upper, truth)
        yield Check(f"{row.method}, variance", other.variance_lower, other.variance_upper, truth)


def loss_curve(setting, seed):
    how = {"epochs": setting.epoch + 1, "at": [(setting.epoch, setting.position)]}
    row = cl.loss_curve(
        setting.data.problem, setting.table, **how, **setting.options(seed)
    ).table.iloc[0]
    yield Check("loss", row.loss_lower, row.loss_upper, exact(setting, "loss", setting.time))
    yield Check("bias", row.bias_lower, row.bias_upper, exact(setting, "value_bias", setting.time))


def iterate_bias(setting, seed):
    where = {"epoch": setting.epoch, "position": setting.position}
    result = cl.iterate_bias(setting.data.problem, setting.table, **where, **setting.options(seed))
    yield Check(
        "value", result.value_lower, result.value_upper, exact(setting, "value_bias", setting.time)
    )


def distance(setting, seed):
    row = int(setting.data.y.argmin())
    where = {"epoch": setting.epoch, "position": setting.position, "component": row, "p": 1}
    result = cl.coupling_distance(
        setting.data.problem, setting.table, **where, **setting.options(seed)
    )
    least, most = exact(setting, "shift_and_cost", setting.time, row, 1)
    yield Check("W_1", result.lower, result.upper, most, least, basis_of(least, most, OVERLAPS))


def coupling_map(setting, seed):
    setting, row = replace(setting, ordering="reshuffle"), int(setting.data.y.argmin())
    positions = sorted({setting.position // 3 + 1, setting.position})
    where = {"epoch": setting.epoch, "positions": positions, "components": [row]}
    result = cl.coupling_map(
        setting.data.problem, setting.table, **where, **setting.options(seed, "ordering")
    )
    for position, lower, upper in zip(positions, result.lower, result.upper, strict=True):
        time = setting.epoch * setting.per_epoch + position
        least, most = exact(setting, "shift_and_cost", time, row, 2)
        yield Check(f"W_2 at {position}", lower, upper, least, most, ENCLOSES)


MEASUREMENTS = drift, convergence, epoch_error, loss_curve, iterate_bias, distance, coupling_map


def random_setting(number):
    random = np.random.default_rng([number, 2])

    def one_of(*options):
        return options[random.integers(len(options))]

    size, momentum = one_of(1, 1, 1, 2, 8, 64), one_of(0.0, 0.0, 0.5, 0.9)
    whole = max(int(np.exp(random.uniform(np.log(200), np.log(4000)))) // size, 4)
    n = whole * size + one_of(0, 1, int(random.integers(size))) % size
    ordering = one_of("reshuffle", "reshuffle", "shuffle_once", "flip_flop")
    setting = Setting(one_of(*ONES, "one outlier"), n, (), one_of(0, 0, 1, 2), 0, size)
    setting = replace(
        setting, drop_last=one_of(False, False, True), momentum=momentum, ordering=ordering
    )
    last = setting.per_epoch - 1
    setting = replace(setting, position=one_of(1, 3, last, *random.integers(1, last, 3).tolist()))

    def step_size():  # the largest is half of what is stable under that momentum
        return float(10 ** one_of(random.uniform(-5, 0), random.uniform(-0.7, 0)))

    # Drops and restarts come anywhere, or just before the time that is measured.
    times = {one_of(int(random.integers(setting.time + 1)), max(setting.time - one_of(2, 10), 0))
             for _ in range(one_of(0, 1, 1, 3))}  # fmt: skip
    return replace(setting, steps=tuple((time, step_size()) for time in sorted(times | {0})))


def _named():
    outlier, drop = "one outlier", ((0, 0.5), (1500, 1e-4))
    yield convergence, Setting(outlier, 5000, ((0, 0.5), (5000, 1e-4)), epoch=1)
    yield drift, Setting(outlier, 5000, drop, position=2999)
    yield iterate_bias, Setting("clean", 5000, drop, position=3000)
    yield convergence, Setting(outlier, 5121, ((0, 1e-3),), epoch=7, batch_size=64)
    yield distance, Setting(outlier, 2000, ((0, 0.5),), position=1000)
    yield drift, Setting(outlier, 5000, ((0, 1e-7),), position=4998)  # the outlier comes last
    yield loss_curve, Setting(outlier, 2000, ((0, 0.5),), position=1999)
    restart = Setting(outlier, 5000, ((0, 1e-5), (3000, 0.3)), position=3000, momentum=0.9)
    yield drift, restart  # rows before a restart act through the velocity
    for kind in ("clean", outlier):
        short = Setting(kind, 2001, ((0, 1e-6),), batch_size=2)
        yield epoch_error, short
        yield epoch_error, replace(short, batch_size=16, steps=((0, 1e-3),), drop_last=True)
        yield epoch_error, replace(short, batch_size=16, steps=((0, 0.01),), momentum=0.9)
        yield epoch_error, Setting(kind, 1000, tuple((t, 0.01 / (1 + t)) for t in (0, 1, 10, 100)))
        for ordering in ("shuffle_once", "flip_flop"):
            for size, step_size in [(1, 0.002), (1, 0.5), (8, 0.05)]:
                shared = Setting(
                    kind, 500, ((0, step_size),), 3, 200 // size, size, ordering=ordering
                )
                yield from ((measure, shared) for measure in (iterate_bias, distance, loss_curve))


def random_case(number, confidence=0.95):
    setting = replace(random_setting(number), confidence=confidence)
    measure = MEASUREMENTS[number % len(MEASUREMENTS)]
    return Case(
        f"search, {measure.__name__}", setting.kind, str(setting), partial(measure, setting)
    )


def cases():
    for measure, setting in _named():
        name = f"schedules, {measure.__name__}"
        yield Case(name, setting.kind, str(setting), partial(measure, setting))
    yield from map(random_case, range(RANDOM_SETTINGS))
