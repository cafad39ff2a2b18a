"""How far apart are the interval's two ends?

Setting: the example from zero and from x*, its first feature alone, and random small problems.
Method: `coupling_distance` for p = 1 and 2, at its default replicas, or 16,384 on a line.
Output: width.csv, with upper/lower for every run.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

import coupling_lab as cl

Run = tuple[str, cl.Problem, dict[str, Any]]


def small_problem(random: np.random.Generator) -> Run:
    n, d = random.integers(4, 9), random.choice([1, 2, 3, 6, 30])
    X = random.normal(size=(n, d))
    X /= np.linalg.norm(X, axis=1).max()
    options: dict[str, Any] = {"l2": random.choice([0, 0.1]), "radius": random.choice([0.3, 1e6])}
    if random.random() < 0.5:
        problem = cl.least_squares(X, random.normal(size=n), **options)
    else:
        problem = cl.logistic(X, random.choice([-1, 1], n), **options)
    step_size = random.choice([1e-6, 0.1, 0.3, 0.5, 1.0, 1.2])
    return "small", problem, {"step_size": step_size, "position": random.integers(1, min(n, 6))}


def runs(quick: bool) -> Iterator[Run]:
    example: Any = cl.example()
    for step_size, position in [(1e-3, 284), (1e-3, 1), (1.0, 284), (1e-3, 2), (1e-3, 20)]:
        where = {"step_size": step_size, "position": position}
        yield from [(f"example, α = {step_size:g}, i = {position}", example, where)] * (
            1 if quick else 10
        )
    for step_size in [] if quick else [1e-3, 1.0]:
        where = {"step_size": step_size, "position": 284}
        variants = {
            "from x*": {"x0": example.minimizer()},
            "row 0 from x*": {"component": 0, "x0": example.minimizer()},
            "worst row": {"component": "worst"},
            "worst row from x*": {"component": "worst", "x0": example.minimizer()},
            "loss": {"observe": "loss", "replicas": 16384},
        }
        for name, options in variants.items():
            yield from [(f"example, α = {step_size:g}, {name}", example, where | options)] * 5
    line = cl.logistic(3 * example.X[:, :1], example.y)
    for step_size in [] if quick else [1e-3, 0.1, 1.0]:
        yield "line", line, {"step_size": step_size, "position": 284, "replicas": 16384}
    random = np.random.default_rng(0)
    yield from (small_problem(random) for _ in range(3 if quick else 100))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/width"))
    parser.add_argument("--quick", action="store_true", help="one seed, and 3 small problems")
    args = parser.parse_args()
    table = pd.concat(
        result.to_frame().assign(case=case, n=problem.n, d=problem.d)
        for seed, (case, problem, where) in enumerate(tqdm(list(runs(args.quick)), disable=None))
        for result in cl.coupling_distances(
            problem, p=[1, 2], rng=seed, **{"component": 3, **where}
        )
    )
    table["ratio"] = table["upper"] / table["lower"]
    args.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.out / "width.csv", index=False)
    summary = table.groupby(["case", "p"], sort=False)["ratio"].agg(["count", "median", "max"])
    print(summary.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
