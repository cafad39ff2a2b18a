"""A store computes only what is missing, and never answers for another problem."""

import os
import subprocess
import sys
import threading
from types import ModuleType

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse
from stores import GRID, PROBLEM, WHERE, computed, files

import coupling_lab as cl
from coupling_lab.measurements.registry import ESTIMATORS, Estimator
from coupling_lab.storage.fingerprint import fingerprint


def test_a_rerun_computes_only_what_is_missing(tmp_path):
    options = {"position": 2, "progress": False, "replicas": 64}
    first = cl.sweep(cl.iterate_bias, PROBLEM, grid=GRID, store=tmp_path, **options)
    before = files(tmp_path)
    grid = {"step_size": np.array([0.4, 0.3, 0.2, 0.1]), "epoch": [0]}
    second = cl.sweep(cl.iterate_bias, PROBLEM, grid=grid, store=tmp_path, **options)
    assert len(files(tmp_path).items() - before.items()) == 1
    assert_frame_equal(second[first.columns][:0:-1].reset_index(drop=True), first, check_exact=True)
    assert_frame_equal(cl.sweep(cl.iterate_bias, PROBLEM, grid=GRID, rng=0, **options), first)


def test_the_key_holds_the_settings_the_seed_and_the_estimators_version(tmp_path, monkeypatch):
    options = {"measure": cl.coupling_distance, "grid": {"step_size": [1]}, "replicas": 256}
    assert computed(tmp_path, **options) == 1
    assert computed(tmp_path, **{**options, "grid": {}}, step_size=1.0, p=2) == 0
    assert computed(tmp_path, **options, p=1) == 1
    assert computed(tmp_path, **options, rng=5) == 1
    monkeypatch.setitem(ESTIMATORS, cl.coupling_distance, Estimator(10**6, lambda: None))
    assert computed(tmp_path, **options) == 1


def test_a_users_measure_follows_the_versions_of_the_estimators(tmp_path, monkeypatch):
    def measure(problem, step_size, position, component):
        return 2 * cl.exact_distance(problem, step_size, position=position, component=component)

    assert [computed(tmp_path, measure=measure) for _ in range(2)] == [3, 0]
    monkeypatch.setitem(ESTIMATORS, cl.exact_distance, Estimator(10**6))
    assert computed(tmp_path, measure=measure) == 3


def test_built_in_problems_are_told_apart_by_content(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(4, 2)), np.array([1.0, -1, 1, -1])

    def problems():
        nudged = np.nextafter(X, 9)
        return [
            *(loss(X, y) for loss in (cl.logistic, cl.least_squares, cl.huber, cl.hinge)),
            *(cl.logistic(A, y) for A in (nudged, X[::-1], *map(sparse.csr_array, (X, nudged)))),
            *(cl.logistic(X, -y), cl.logistic(X, y, l2=0.1), cl.logistic(X, y, radius=1)),
            cl.example("piecewise-quadratic", n=4),
            cl.quadratic(np.ones((4, 1, 1)), [[1], [1], [-1], [-1]]),
        ]

    assert {computed(tmp_path, problem) for problem in problems()} == {3}
    assert {computed(tmp_path, problem) for problem in problems()} == {0}


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped", "another cell"])
def test_a_corrupt_cell_is_recomputed(tmp_path, damage):
    table = cl.sweep(cl.exact_distance, PROBLEM, grid=GRID, store=tmp_path, **WHERE)
    victim, other, _ = files(tmp_path)
    data = victim.read_bytes()
    damaged = {"empty": b"", "truncated": data[:-30], "another cell": other.read_bytes()}
    victim.write_bytes(damaged.get(damage, data.replace(b'"0.', b'"9.')))
    assert computed(tmp_path) == 1
    again = cl.sweep(cl.exact_distance, PROBLEM, grid=GRID, store=tmp_path, **WHERE)
    assert_frame_equal(again, table, check_exact=True)


# Each defines f. A change to K, or the statement after it, changes what f computes.
SOURCES = {
    "constant": ("f = lambda x: K * x", None),
    "nested code": ("f = lambda x: sum(K * x for _ in range(2))", None),
    "closure": ("f = (lambda k: lambda x: k * x)(K)", "f.__closure__[0].cell_contents = 9"),
    "default": ("def f(x, k=[K]): return k[0] * x", "f.__defaults__[0][0] = 9"),
    "keyword default": ("def f(x, *, k=K): return k * x", "f.__kwdefaults__['k'] = 9"),
    "global": ("k = K\nf = lambda x: k * x", "k = 9"),
    "global in nested code": ("k = K\nf = lambda x: [k * x for _ in 'a'][0]", "k = 9"),
    "array": ("A = np.zeros(10**5); A[777] = K\nf = lambda x: A.sum() * x", "A[5] = 1"),
    "sparse": ("A = sparse.eye(3).tocsr() * K\nf = lambda x: A.sum() * x", "A.data[1] = 9"),
    "frame": (
        "T = pd.DataFrame({'k': [K], 's': 'a'})\nf = lambda x: T.k[0] * x",
        "T.iat[0, 0] = 9",
    ),
    "helper": ("def g(): return K\nf = lambda x: g() * x", "def g(): return 9"),
    "recursion": ("def f(x, n=2): return f(x, n - 1) if n else K * x", None),
    "attribute": ("def f(x): return f.k * x\nf.k = K", "f.k = 9"),
    "module": ("m = ModuleType('m'); m.k = K; m.lock = Lock()\nf = lambda x: m.k * x", "m.k = 9"),
    "whole module": ("m = ModuleType('m'); m.k = K\nf = lambda x: vars(m)['k'] * x", "m.k = 9"),
    "partial": ("A = np.array([K])\nf = partial(np.multiply, A)", "A[0] = 9"),
    "wrapped partial": ("g = lambda k, x: k * x\nf = update_wrapper(partial(g, K), g)", None),
    "array's method": ("A = np.array([K])\nf = A.dot", "A[0] = 9"),
    "decorator": ("g = lambda x: x\nf = wraps(g)(lambda x: K * g(x))", None),
    "cache": ("g = cache(lambda: K)\nf = lambda x: g() * x", None),
    "vectorize": ("f = np.vectorize(lambda x: K * x)", None),
    "library function": ("g = {2: np.sin, 3: special.expit}[K]\nf = lambda x: g(x)", None),
    "distribution": ("law = stats.norm(K)\nf = lambda x: law.cdf(x) + stats.t.cdf(x, 1)", None),
    "set": ("names = {'a', 'b', 'c', str(K)}\nf = lambda x: x * ('2' in names)", "names.clear()"),
    "bound object": (
        "class C:\n def g(self, x): return self.k[0] * x\nc = C(); c.k = [K]; f = c.g",
        "c.k[0] = 9",
    ),
    "base class": (
        "class B:\n k = property(lambda self: K)\n"
        "class C(B):\n def __call__(self, x): return self.k * x\nf = C()",
        "B.k = 9",
    ),
    "dataclass": (
        "@dataclass(slots=True)\nclass C:\n k: int\n def __call__(self, x): return self.k * x\n"
        "f = C(K)",
        "f.k = 9",
    ),
    "hidden state": (
        "class C:\n def __getstate__(self): return {}\n def g(self, x): return self.k * x\n"
        "c = C(); c.k = K; f = c.g",
        "c.k = 9",
    ),
}
IMPORTS = """
import numpy as np, pandas as pd
from dataclasses import dataclass
from functools import cache, partial, update_wrapper, wraps
from scipy import sparse, special, stats
from threading import Lock
from types import ModuleType
"""


def define(source, K=2):
    namespace = {}
    exec(IMPORTS + source.replace("K", str(K)), namespace)
    return namespace


@pytest.mark.parametrize("case", SOURCES)
def test_a_fingerprint_changes_with_what_a_function_computes_and_with_nothing_else(case):
    source, edit = SOURCES[case]
    names = define(source)
    original = fingerprint(names["f"])
    names["f"](np.ones(1))
    assert fingerprint(names["f"]) == original
    assert fingerprint(define("\n\nunrelated = 1\n" + source)["f"]) == original
    assert fingerprint(define(source, K=3)["f"]) != original
    if edit:
        exec(edit, names)
        assert fingerprint(names["f"]) != original


def test_fingerprints_are_the_same_in_another_process():
    script = (
        "from test_sweep_store import *\n"
        "for source, _ in SOURCES.values(): print(fingerprint(define(source)['f']))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    there = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert there.split() == [fingerprint(define(source)["f"]) for source, _ in SOURCES.values()]


def test_a_module_imported_inside_a_function_is_followed(monkeypatch):
    monkeypatch.setitem(sys.modules, "my_losses", module := ModuleType("my_losses"))
    function, digests = define("def f(x):\n from my_losses import k\n return k * x")["f"], set()
    for module.k in (1, 2, 1):
        digests.add(fingerprint(function))
    assert len(digests) == 2


@pytest.mark.parametrize(
    "source",
    [
        "import numba\nf = numba.njit(lambda x: K * x)",
        "import jax\nA = jax.numpy.array([K])\n"
        "f = jax.jit(jax.vmap(jax.grad(lambda x: jax.nn.softplus(A[0] * x))))",
    ],
    ids=["numba", "jax"],
)
def test_a_compiled_function_is_read_through_its_wrapper(source):
    pytest.importorskip(source.split()[1])
    function = define(source)["f"]
    original = fingerprint(function)
    function(np.ones(1))
    assert fingerprint(function) == fingerprint(define(source)["f"]) == original
    assert fingerprint(define(source, K=3)["f"]) != original


def test_a_changed_custom_gradient_gets_its_own_numbers(tmp_path):
    targets = np.arange(4.0)[:, None]
    problem = cl.custom(lambda x, r: x - targets[r], n=4, d=1)
    assert [computed(tmp_path, problem) for _ in range(2)] == [3, 0]
    targets[0] = -5.0
    table = cl.sweep(cl.exact_distance, problem, grid=GRID, store=tmp_path, **WHERE)
    assert table["value"][0] == cl.exact_distance(problem, 0.1, position=2, component=0)
    # No probe comes near this change, so only the code shows it.
    far = [cl.custom(lambda x, r, k=k: x - targets[r] + (x > k), n=4, d=1) for k in (1e8, 1e9)]
    assert [computed(tmp_path, each) for each in far] == [3, 3]


def test_a_minimizer_found_before_the_data_changed_is_not_used():
    targets = np.arange(4.0)[:, None]
    problem = cl.custom(lambda x, r: x - targets[r], n=4, d=1)
    problem.minimizer()
    targets += 10
    table = cl.sweep(lambda problem: problem.minimizer()[0], problem, grid={}, progress=False)
    assert table["value"][0] == pytest.approx(11.5)


def test_recomputing_a_cell_shows_a_change_that_the_code_does_not(tmp_path):
    data = tmp_path / "data.npy"
    np.save(data, np.arange(1.0, 5))
    problem = cl.custom(lambda x, r: x - np.load(data)[r, None], n=4, d=1)
    schedule = {"step_size": [lambda epoch, position: 0.01 * np.load(data)[-1]]}
    for expected in ([3, 1], [0, 0]):
        assert [computed(tmp_path, problem), computed(tmp_path, grid=schedule)] == expected
    np.save(data, [1.0, 2, 3, 5])
    with pytest.warns(cl.StaleStoreWarning):
        assert [computed(tmp_path, problem), computed(tmp_path, grid=schedule)] == [3, 1]


def test_a_subclass_is_keyed_on_what_its_content_leaves_out(tmp_path):
    class Scaled(type(PROBLEM)):
        def __init__(self, knee):
            super().__init__(PROBLEM.H, PROBLEM.b)
            self.knee = knee

        def gradient(self, x, components):
            return super().gradient(x, components) * (1 + (x > self.knee))

    counts = [computed(tmp_path, Scaled(knee)) for knee in (1e8, 1e9, 1e8)]
    assert counts == [3, 3, 0]


def test_what_cannot_be_fingerprinted_is_refused_a_store_but_still_sweeps(tmp_path):
    lock = threading.Lock()
    gradients = {
        "gradient → closure lock can't": lambda x, r: x + r[:, None] + lock.locked(),
        "calls eval": lambda x, r: x + r[:, None] + eval("1"),
        "two answers": lambda x, r: x + np.random.default_rng().random(x.shape),
    }
    for cause, gradient in gradients.items():
        problem = cl.custom(gradient, n=4, d=1)
        with pytest.raises(ValueError, match=f"store can't be used.*{cause}"):
            computed(tmp_path, problem)
        assert (cl.sweep(cl.exact_distance, problem, grid=GRID, **WHERE)["value"] > 0).all()
    assert not files(tmp_path)
