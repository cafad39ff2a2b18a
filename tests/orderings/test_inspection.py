"""Users' orderings that keep a state, and what a result says of the orders that it was given."""

import numpy as np
import pytest
import truth
from matplotlib.figure import Figure

import coupling_lab as cl

N = 120
IS_RARE = np.arange(N) < N // 4
PROBLEM = cl.least_squares(np.ones((N, 1)), IS_RARE + np.random.default_rng(0).normal(size=N) / 4)
BALANCED = np.where(IS_RARE, 2, 2 / 3) / N


def kinds(ordering, epochs=8, **options):
    run = cl.record(PROBLEM, 0.01, epochs=epochs, ordering=ordering, replicas=1, **options)
    return [entry.kind for entry in run.unmet]


class Sampler:
    """Its orders are `order(rng, epoch)`, with one generator for the whole run."""

    def __init__(self, order, seed):
        self.order, self.rng = order, np.random.default_rng(seed)

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(self.order(self.rng, self.epoch))


def sampler(order, seed=None):
    return cl.from_sampler(lambda own: Sampler(order, own if seed is None else seed))


class KeepsItsFirst:
    def __init__(self, rows=N):
        self.rows, self.first = rows, None

    def __call__(self, rng, epoch, n):
        if self.first is None:
            self.first = rng.permutation(n)[: self.rows]
        return self.first


class RemembersItsFirst:
    first = None

    def reorder(self, rng, epoch, rows, gradients):
        if self.first is None:
            self.first = rows
        return self.first


class CallsAndReorders(KeepsItsFirst):
    def reorder(self, rng, epoch, rows, gradients):
        return self.first


@pytest.mark.parametrize("kind", [KeepsItsFirst, RemembersItsFirst, CallsAndReorders])
def test_each_run_has_its_own_copy_of_an_ordering(kind):
    X, y = truth.data("least_squares", 5, 2)
    problem, model = cl.least_squares(X, y, l2=0.1), truth.linear("least_squares", X, y, 0.1)
    ends = truth.sgd(model, 0.3, truth.all_orders(5, 3, "shuffle_once"))[0][:, -1]
    exact = model.objective(ends).mean() - model.objective(problem.minimizer())[0]
    ordering, how = kind(), {"replicas": 1024, "confidence": 0.9999, "rng": 0}
    result = cl.convergence(problem, epochs=3, orderings=[ordering], step_size=0.3, **how)
    assert 0.7 * exact < result.table["lower"][0] < exact < result.table["upper"][0] < 1.4 * exact
    assert [entry.kind for entry in result.unmet] == ["repeated order"] and ordering.first is None
    run = cl.record(problem, 0.3, epochs=3, ordering=ordering, given=(0, 2, 4), replicas=50, rng=0)
    assert (run.orders()[:, :, 2] == 4).all()


def test_a_state_that_cannot_be_copied_is_refused():
    memory = {}

    def keeps_its_first(rng, epoch, n):
        if not epoch:
            memory["first"] = rng.permutation(n)
        return memory["first"]

    with pytest.raises(ValueError, match=r"two orders for one seed.*keeps it on self"):
        kinds(keeps_its_first)


def test_a_state_that_all_runs_share_is_pointed_out():
    memory = {}

    class Shares:
        def reorder(self, rng, epoch, rows, gradients):
            return memory.setdefault("first", rows)

    assert kinds(Shares()) == ["same orders"]


class ByGradient:
    def reorder(self, rng, epoch, rows, gradients):
        sizes = np.abs(gradients[:, 0])
        return rng.choice(rows, N, p=sizes / sizes.sum())


def some_shards(rng, epoch):
    return np.arange(N).reshape(2, -1)[rng.integers(2)]


FAIR = {
    "a shuffle": lambda rng, epoch: rng.permutation(N),
    "with replacement": lambda rng, epoch: rng.integers(N, size=N),
    "a fresh half": lambda rng, epoch: rng.permutation(N)[: N // 2],
    "one of two shards": some_shards,
    "padded": lambda rng, epoch: np.resize(rng.permutation(N), N + 3),
    "padded with the same rows": lambda rng, epoch: np.r_[rng.permutation(N), 0, 1, 2],
    "all rows twice": lambda rng, epoch: rng.permutation(N).repeat(2),
    "weights that only sort": lambda rng, epoch: rng.choice(N, N, False, BALANCED),
    "sorted at first": lambda rng, epoch: rng.permutation(N) if epoch else np.arange(N),
}
BIASED = {
    "balanced classes": lambda rng, epoch: rng.choice(N, N, p=BALANCED),
    "one row left out": lambda rng, epoch: rng.permutation(N - 1),
    "a few rows twice": lambda rng, epoch: rng.permutation(np.r_[:N, :5]),
    "a shard twice": lambda rng, epoch: rng.permutation(N // 2).repeat(2),
}


@pytest.mark.parametrize("epochs", [2, 3, 16])
@pytest.mark.parametrize("name", [*FAIR, *BIASED])
def test_only_rows_that_are_favoured_for_good_make_another_objective(name, epochs, recwarn):
    assert kinds(sampler((FAIR | BIASED)[name]), epochs) == ["objective"] * (name in BIASED)
    assert not recwarn.list


@pytest.mark.parametrize(
    "ordering, expected",
    [
        (cl.from_sampler(lambda seed: range(N)), ["same orders"]),
        (cl.from_sampler(lambda seed: np.resize(range(N), N + 2)), ["same orders"]),
        (
            cl.from_sampler(lambda seed: [range(N // 2)] * 2),
            ["same orders", "workers", "objective"],
        ),
        (
            cl.from_sampler(lambda seed: [Sampler(FAIR["a fresh half"], seed + k) for k in (0, 1)]),
            ["workers"],
        ),
        (cl.from_sampler(lambda seed: [Sampler(FAIR["with replacement"], seed)] * 2), []),
        (sampler(FAIR["with replacement"], seed=0), ["same orders"]),
        (sampler(BIASED["balanced classes"], seed=0), ["same orders", "objective"]),
        (lambda rng, epoch, n: rng.integers(n // 4 if epoch < 8 else n, size=n), []),
        (KeepsItsFirst(N // 2), ["repeated order", "objective"]),
        (ByGradient(), ["objective"]),
        ("cyclic", []),
    ],
)
def test_what_the_orders_show(ordering, expected):
    assert kinds(ordering, epochs=32, batch_size=2) == expected


def test_another_objective_has_no_exponent_and_every_result_says_so():
    ordering = sampler(BIASED["balanced classes"])
    how = {"epochs": [4, 8, 16], "replicas": 32, "rng": 0}
    rates = cl.convergence(PROBLEM, orderings={"own": ordering, "all": "reshuffle"}, **how)
    for of in ("mean", "median"):
        with pytest.raises(cl.ResolutionError, match="another objective"):
            rates.exponent("own", of=of)
    assert rates.exponents()["ordering"].tolist() == ["all"]
    caption = cl.plots.caption(cl.plots.convergence(rates, Figure().gca()))
    assert caption.count("exponent") == 1 and "own: the estimates" not in caption

    how = {"ordering": ordering, "replicas": 32, "rng": 0}
    for measure in cl.drift, cl.loss_curve, cl.settled_offset, cl.variance_reduction:
        assert "objective" in [entry.kind for entry in measure(PROBLEM, 0.01, **how).unmet]


def test_the_epoch_error_of_balanced_classes_is_mostly_its_mean():
    how = {"ordering": sampler(BIASED["balanced classes"]), "confidence": 0.9999, "rng": 0}
    result = cl.variance_reduction(PROBLEM, 1e-8, methods="sgdo", replicas=256, **how)
    row, gradients = result.table.iloc[0], PROBLEM.y.mean() - PROBLEM.y
    mean = BALANCED @ gradients
    variance = (BALANCED @ gradients**2 - mean**2) / N
    assert row["variance_lower"] < variance < row["variance_upper"] < 2 * variance
    assert row["lower"] < variance + mean**2 < row["upper"] and "mean move" in repr(result)
