"""Every case of the study.

Each measurement has its default replicas, and about as many rows as that or more. So a uniform
sample would often not meet a given row in a given slot.
"""

from functools import partial
from itertools import product

from . import (
    comparisons,
    distances,
    hidden,
    jumps,
    optimizers,
    own_bias,
    pairs,
    rare_runs,
    runs,
    samplers,
    schedules,
    shared_orders,
    shuffles,
    watching,
)
from .checks import Case
from .data import KINDS, KINDS_FOR_OPTIMUM, ONES, STEPS, make
from .optimizers import Training

ORDERINGS = ("reshuffle", "replacement", "shuffle_once", "flip_flop", "cyclic")
AVERAGES = ("average", "tail_average", "tail_epoch_starts")
HEAVY = ("lognormal", "one outlier")
SMALL, LARGE = ["small"], ["1/(2L)"]
_ONE_HOT_ROWS = 64  # their steps cost n each, and their rare events are in the coordinates


def _grid(name, function, n, kinds=KINDS, steps=STEPS, **options):
    for kind, step in product(kinds, steps):
        data = make(kind, _ONE_HOT_ROWS if kind.startswith("one-hot") else n)
        step_size = STEPS[step] / float(data.line.curvatures.max())
        own = {"position": data.n // 2} if options.get("position") == "middle" else {}
        yield Case(name, kind, step, partial(function, data, step_size, **options | own))


def _known_hard():
    """Cases in which uniform samples give narrow intervals far from the truth."""
    outlier, lognormal = make("one outlier", 5000), make("lognormal", 5000)
    both = {"orderings": ORDERINGS[:2], "epochs": (1, 2)}
    for name, function, data, step_size, options in [
        ("drift", runs.drift, outlier, 0.5, {"every": True}),
        ("variance_reduction", runs.variance_reduction, outlier, 0.5, {}),
        ("settled_offset", runs.settled_offset, outlier, 0.5, {"epochs": None}),
        ("convergence", runs.convergence, outlier, 0.5, both),
        ("convergence", runs.convergence, lognormal, 0.5, both),
        ("coupling_map", pairs.coupling_map, make("long row", 600), 0.01, {"p": 2}),
        ("iterate_bias", pairs.iterate_bias, make("one-hot", 2000), 0.01, {"position": 100}),
    ]:
        setting = f"hard: n = {data.n}, step {step_size}"
        yield Case(name, data.kind, setting, partial(function, data, step_size, **options))
    yield Case("coupling_map", "five long gradients", "hard: p = 1", partial(pairs.whole_map, 1))


def _hidden_rows():
    yield Case("hidden rows", "outliers of two sizes", "n = 2000", hidden.outliers_of_two_sizes)
    yield Case("hidden rows", "many medium outliers", "n = 50000", hidden.many_medium_outliers)
    yield Case("hidden rows", "a curved row", "n = 10000", hidden.curved_row)
    for variant in ("plain", "rotated", "Adam"):
        yield Case("hidden rows", "rare features", variant, partial(hidden.rare_features, variant))
    yield Case(
        "hidden rows", "outlier before the swap", "n = 20000", hidden.outlier_before_the_swap
    )
    yield Case("hidden rows", "outlier and short rows", "n = 4000", hidden.outlier_and_short_rows)
    for period in (4, 16):
        checks = partial(hidden.outlier_and_empty_rows, period)
        yield Case("hidden rows", "outlier and empty rows", f"2 rows in {period} move x", checks)


def _whole_runs():
    noisy = [kind for kind in KINDS_FOR_OPTIMUM if kind != "one-hot"]
    yield from _grid("drift", runs.drift, 2000, noisy)
    yield from _grid("drift, from zero", runs.drift, 2000, KINDS[3:], from_zero=True)
    for ordering in ("replacement", "buffer"):
        yield from _grid(f"drift, {ordering}", runs.drift, 1000, HEAVY, LARGE, ordering=ordering)
    yield from _grid("drift, momentum", runs.drift, 1000, HEAVY, LARGE, momentum=True)
    yield from _grid("variance_reduction", runs.variance_reduction, 1000, noisy)
    yield from _grid("variance_reduction, from zero", runs.variance_reduction, 500, from_zero=True)
    yield from _grid("variance_by_distance", runs.variance_by_distance, 1000)
    yield from _grid("variance_along_run", runs.variance_along_run, 1000)
    yield from _grid("settled_offset", runs.settled_offset, 1000, KINDS_FOR_OPTIMUM)
    yield from _grid("shuffling_variance", runs.shuffling_variance, 500, KINDS_FOR_OPTIMUM)
    yield from _grid("loss_curve", runs.loss_curve, 500)
    for ordering in ("replacement", "buffer"):
        name = f"loss_curve, {ordering}"
        yield from _grid(name, runs.loss_curve, 500, HEAVY, LARGE, ordering=ordering)
    yield from _grid("loss_curve, momentum", runs.loss_curve, 500, HEAVY, LARGE, momentum=True)
    for errors in [(0.1, 0.1), (0.05,) * 6, (0.01, 0.02, 0.05, 0.1, 0.2)]:
        setting = f"{len(errors)} points"
        yield Case("fit_exponent", "normal errors", setting, partial(runs.fit_exponent, errors))


def _convergence():
    def grid(name, *where, **options):
        return _grid(f"convergence, {name}", runs.convergence, 300, *where, **options)

    yield from grid("last", orderings=ORDERINGS)
    yield from grid("buffer", orderings=["buffer"])
    yield from grid("grab", KINDS, LARGE, orderings=["grab"], epochs=(2, 3))
    yield from grid("grab", HEAVY, SMALL, orderings=["grab"], epochs=(2, 3))
    for output in AVERAGES:
        yield from grid(output, orderings=ORDERINGS[:1], output=output)
        others = (*ORDERINGS[1:], "buffer", "grab")
        name = f"{output}, other orderings"
        yield from grid(name, ["one outlier"], LARGE, orderings=others, output=output)
    for kind in HEAVY:
        options = {"orderings": ORDERINGS[:2], "epochs": (4, 8)}
        checks = partial(runs.convergence, make(kind, 300), None, **options)
        yield Case("convergence, last", kind, "default rule", checks)


def _twins():
    yield from _grid("coupling_distance", pairs.distance, 600, position="middle")
    yield from _grid("coupling_distance, position 2", pairs.distance, 600, ONES, LARGE, position=2)
    for kinds, steps in [(KINDS, LARGE), (["long row", "two values"], SMALL)]:
        yield from _grid("coupling_distance, worst row", pairs.worst_row, 200, kinds, steps)
    for kinds, steps in [(KINDS, LARGE), (HEAVY, SMALL)]:
        yield from _grid("coupling_distance, observed loss", pairs.observed_loss, 600, kinds, steps)
    for p in (1, 2):
        yield from _grid(f"coupling_map, p = {p}", pairs.coupling_map, 600, p=p)
    bias = partial(_grid, function=pairs.iterate_bias, position="middle")
    yield from bias("iterate_bias", n=1000)
    yield from bias("iterate_bias, second epoch", n=400, kinds=KINDS[2:4], steps=LARGE, epoch=1)
    yield from bias("iterate_bias, momentum", n=400, kinds=KINDS[2:4], momentum=True)


def _other_training():
    def case(name, function, *arguments):
        training = Training(*arguments)
        setting = f"{training.rule}, step {training.step_size}"
        setting += ", random start" * training.random_start
        return Case(name, training.kind, setting, partial(function, training))

    for kind, step_size in [("six rows", 0.3), ("one outlier", 0.5), ("long row", 0.005)]:
        for how in [("momentum",), ("Adam",), ("proximal",)]:
            yield case("coupling_distance, optimisers", optimizers.distance, kind, step_size, *how)
        for how in [("Adam",), ("Adam", True)]:
            yield case("paired_runs", optimizers.paired_runs, kind, step_size, *how)
    yield case("coupling_distance, optimisers", optimizers.distance, "six rows", 0.3, "Adam", True)
    yield case("iterate_bias, optimisers", optimizers.iterate_bias, "six rows", 0.3, "Adam", True)
    yield case("coupling_distance, worst row", optimizers.worst_row, "six rows", 0.3, "plain")
    for kind, step_size in product(ONES, STEPS.values()):
        function = optimizers.paired_runs_mid_epoch
        yield case("paired_runs, closed forms", function, kind, step_size, "plain", True)


def cases():
    """The cases, by name."""
    groups = (
        _known_hard,
        _hidden_rows,
        _whole_runs,
        _convergence,
        _twins,
        _other_training,
        comparisons.cases,
        distances.cases,
        jumps.cases,
        own_bias.cases,
        rare_runs.cases,
        samplers.cases,
        schedules.cases,
        shared_orders.cases,
        shuffles.cases,
        watching.cases,
    )
    return {case.name: case for group in groups for case in group()}
