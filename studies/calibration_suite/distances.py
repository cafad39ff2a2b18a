"""`coupling_distance` on assorted problems: tiny to large, heavy tails, duplicates."""

import json
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import coupling_lab as cl

from .checks import Case, Check
from .truths.laws import lattice_distances

REFERENCE = Path(__file__).parents[2] / "tests" / "reference" / "exact_distances.json"
# Few replicas are the harder test, so the default (None) is left out where it takes seconds.
FEW, ENDS, ALL = (32, 256), (32, None), (32, 256, None)


@dataclass(eq=False)
class Distance:
    name: str
    problem: cl.Problem
    where: dict
    replicas: tuple[int, ...]
    known: dict[int, float] | None = None
    options: dict = field(default_factory=dict)

    @cached_property
    def truths(self):
        return self.known or {p: cl.exact_distance(self.problem, p=p, **self.where) for p in (1, 2)}

    def checks(self, replicas, seed):
        how = {"replicas": replicas, "p": [1, 2], "rng": seed, **self.options}
        basis = "exact" if self.known else "exact_distance"
        results = cl.coupling_distances(self.problem, **self.where, **how)
        for p, result in zip((1, 2), results, strict=True):
            yield Check(f"W_{p}", result.lower, result.upper, self.truths[p], basis=basis)


def _at(step_size, position, **more):
    return {"step_size": step_size, "position": position, "component": 0, **more}


def _lattice(name, gradients, d, position, replicas):
    b = np.outer(gradients, np.ones(d) / np.sqrt(d))
    truths = {p: lattice_distances(gradients, 0, p)[position] for p in (1, 2)}
    return Distance(
        name, cl.quadratic(np.zeros((len(b), d, d)), b), _at(1.0, position), replicas, truths
    )


def _distances():
    for number, case in enumerate(json.loads(REFERENCE.read_text())):
        build = getattr(cl, case["loss"])
        problem = build(case["X"], case["y"], l2=case["l2"], radius=case["radius"])
        where = {key: case[key] for key in ("step_size", "position", "component", "epoch", "x0")}
        replicas, truths = FEW if number in (3, 4) else ENDS, {1: case["W1"], 2: case["W2"]}
        yield Distance(f"reference {number}", problem, where, replicas, truths)

    random = np.random.default_rng(0)

    def regression(n, d, tails=100.0):
        X = random.standard_t(tails, size=(n, d))
        return cl.least_squares(X / np.linalg.norm(X, axis=1).max(), random.standard_t(tails, n))

    yield Distance("example", cl.example(), _at(1e-3, 1), FEW)
    yield Distance("tiny step", regression(7, 3), _at(1e-10, 3), ENDS)
    yield Distance("step 2/L", regression(7, 2), _at(2.0, 4), FEW)
    yield Distance("batches of 2", regression(7, 2), _at(0.5, 2, batch_size=2), ENDS)
    yield Distance("heavy tails", regression(7, 2, 1.0), _at(0.5, 3), ENDS)
    yield Distance("heavy tails", regression(300, 5, 1.5), _at(0.5, 1), ALL)
    yield Distance("heavy tails", regression(300, 1, 1.5), _at(0.5, 2), ALL)
    yield Distance("heavy tails", regression(20_000, 1, 1.5), _at(0.5, 1), ALL)
    X, y = random.normal(size=(3, 2))[[0, 0, 0, 0, 1, 1, 2]], [1, 1, 1, 1, -1, -1, 1]
    yield Distance("duplicate rows", cl.logistic(X, y), _at(0.5, 4), ENDS)
    yield Distance("duplicate rows, hinge", cl.hinge(X, y), _at(0.5, 4), ENDS)
    identical = cl.logistic(np.ones((569, 3)), np.ones(569))
    yield Distance("identical", identical, _at(0.5, 284), ENDS, {1: 0.0, 2: 0.0})
    # Nearly every step ends on the boundary, so most pairs meet again.
    forgetting = cl.quadratic(np.ones((6, 1, 1)), np.arange(6.0)[:, None], radius=1e-3)
    yield Distance("projected", forgetting, _at(1.0, 3), ENDS)
    yield _lattice("bound attained", [0] + [2] * 568, 1, 284, ENDS)
    yield _lattice("one odd row", [0] * 568 + [5], 2, 284, ALL)
    yield _lattice("two values", [0, 1] * 100, 1, 100, ENDS)
    spread = [0, *random.integers(0, 400, size=59)]
    yield _lattice("many values", spread, 2, 30, FEW)
    yield _lattice("many values", spread, 3, 59, ENDS)
    yield _lattice("many values, one outlier", [0, 3000, *random.integers(0, 9, 298)], 2, 150, FEW)
    yield _lattice("weak effect", [4, *random.integers(0, 9, 199)], 1, 100, ENDS)
    precision = {"rtol": 0.1, "max_replicas": 8192}
    yield Distance("rtol 0.1", regression(6, 2), _at(0.5, 3), (32,), options=precision)


def cases():
    for each in _distances():
        size = f"n = {each.problem.n}, d = {each.problem.d}, position {each.where['position']}"
        for replicas in each.replicas:
            setting = f"{size}, {replicas or 'default'} replicas"
            yield Case(
                "coupling_distance, assorted", each.name, setting, partial(each.checks, replicas)
            )
