"""How often does the 95% interval hold the true distance, and how wide is it?

Setting: problems whose distance is known, from tiny to large, with heavy tails and duplicates.
Method: `coupling_distance` with many seeds, against enumeration or an exact lattice law.
Output: calibration.csv, with each cell's coverage and width.
"""

import argparse
import json
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

import coupling_lab as cl

REFERENCE = Path(__file__).parents[1] / "tests" / "reference" / "exact_distances.json"


@dataclass
class Case:
    name: str
    problem: cl.Problem
    settings: dict[str, Any]
    replicas: tuple[int, ...]
    truth: dict[int, float] = field(default_factory=dict)  # by enumeration unless given
    options: dict[str, Any] = field(default_factory=dict)


def lattice_truth(gradients: np.ndarray, position: int) -> dict[int, float]:
    """W_p at step 1 and component 0, for constant whole-number gradients on a line."""
    ways = np.zeros((position + 1, gradients.sum() + 1))  # by subset size and sum
    ways[0, 0] = 1.0
    for gradient in gradients[::-1]:
        conditional = ways[position].copy()  # last: the subsets without component 0
        ways[1:] += np.roll(ways[:-1], gradient, axis=1)
    first, second = (np.cumsum(law) / np.cumsum(law)[-1] for law in (ways[position], conditional))
    levels = np.union1d(first, second)
    moves = np.abs(np.searchsorted(first, levels) - np.searchsorted(second, levels))
    return {p: float(np.diff(levels, prepend=0) @ moves**p) ** (1 / p) for p in (1, 2)}


def lattice(name: str, gradients: Any, d: int, position: int, replicas: tuple[int, ...]) -> Case:
    b = np.outer(gradients, np.ones(d) / np.sqrt(d))
    problem = cl.quadratic(np.zeros((len(b), d, d)), b)
    settings = {"step_size": 1.0, "position": position, "component": 0}
    return Case(name, problem, settings, replicas, lattice_truth(np.array(gradients), position))


def regression(random: np.random.Generator, n: int, d: int, tails: float = 100.0) -> cl.Problem:
    X = random.standard_t(tails, size=(n, d))
    return cl.least_squares(X / np.linalg.norm(X, axis=1).max(), random.standard_t(tails, size=n))


def cases() -> Iterator[Case]:
    for number, case in enumerate(json.loads(REFERENCE.read_text())):
        build = getattr(cl, case["loss"])
        problem = build(case["X"], case["y"], l2=case["l2"], radius=case["radius"])
        settings = {key: case[key] for key in ("step_size", "position", "component", "epoch", "x0")}
        yield Case(
            f"reference {number}", problem, settings, (32, 4096), {1: case["W1"], 2: case["W2"]}
        )

    random = np.random.default_rng(0)

    def at(step_size: float, position: int, **more: Any) -> dict[str, Any]:
        return {"step_size": step_size, "position": position, "component": 0, **more}

    few, all_sizes = (32, 256), (32, 256, 4096)
    yield Case("example", cl.example(), at(1e-3, 1), few)
    yield Case("tiny step", regression(random, 7, 3), at(1e-10, 3), all_sizes)
    yield Case("step 2/L", regression(random, 7, 2), at(2.0, 4), few)
    yield Case("batches of 2", regression(random, 7, 2), at(0.5, 2, batch_size=2), all_sizes)
    yield Case("heavy tails", regression(random, 7, 2, 1.0), at(0.5, 3), all_sizes)
    yield Case("heavy tails", regression(random, 300, 5, 1.5), at(0.5, 1), all_sizes)
    yield Case("heavy tails", regression(random, 300, 1, 1.5), at(0.5, 2), all_sizes)
    yield Case("heavy tails", regression(random, 20_000, 1, 1.5), at(0.5, 1), all_sizes)
    X, y = random.normal(size=(3, 2))[[0, 0, 0, 0, 1, 1, 2]], [1, 1, 1, 1, -1, -1, 1]
    yield Case("duplicate rows", cl.logistic(X, y), at(0.5, 4), all_sizes)
    yield Case("duplicate rows, hinge", cl.hinge(X, y), at(0.5, 4), all_sizes)
    identical = cl.logistic(np.ones((569, 3)), np.ones(569))
    yield Case("identical", identical, at(0.5, 284), all_sizes, {1: 0.0, 2: 0.0})
    # Nearly every step ends on the boundary, so most pairs meet again.
    forgetting = cl.quadratic(np.ones((6, 1, 1)), np.arange(6.0)[:, None], radius=1e-3)
    yield Case("projected", forgetting, at(1.0, 3), all_sizes)
    yield lattice("bound attained", [0] + [2] * 568, 1, 284, all_sizes)
    yield lattice("one odd row", [0] * 568 + [5], 2, 284, all_sizes)
    yield lattice("two values", [0, 1] * 100, 1, 100, all_sizes)
    spread = [0, *random.integers(0, 400, size=59)]
    yield lattice("many values", spread, 2, 30, all_sizes)
    yield lattice("many values", spread, 3, 59, all_sizes)
    yield lattice(
        "many values, one outlier", [0, 3000, *random.integers(0, 9, 298)], 2, 150, all_sizes
    )
    yield lattice("weak effect", [4, *random.integers(0, 9, 199)], 1, 100, all_sizes)
    precision = {"rtol": 0.1, "max_replicas": 8192}
    yield Case("rtol 0.1", regression(random, 6, 2), at(0.5, 3), (32,), options=precision)


def calibrate(case: Case, replicas: int, seeds: int) -> list[dict[str, Any]]:
    settings = {**case.settings, **case.options, "replicas": replicas, "p": [1, 2]}
    with cl.thread_limit(1):
        runs = [cl.coupling_distances(case.problem, rng=seed, **settings) for seed in range(seeds)]
    return list(summarise(case, replicas, runs))


def summarise(case: Case, replicas: int, runs: list[Any]) -> Iterator[dict[str, Any]]:
    for p, results in zip((1, 2), zip(*runs, strict=True), strict=True):
        if p not in case.truth:
            case.truth[p] = cl.exact_distance(case.problem, p=p, **case.settings)
        truth = case.truth[p]
        lower, estimate, upper = np.transpose([(r.lower, r.estimate, r.upper) for r in results])
        with np.errstate(divide="ignore", invalid="ignore"):
            yield {
                "case": case.name,
                "n": case.problem.n,
                "d": case.problem.d,
                "position": case.settings["position"],
                "step_size": case.settings["step_size"],
                "replicas": replicas,
                "p": p,
                "coverage": np.mean((lower <= truth * (1 + 1e-9)) & (truth * (1 - 1e-9) <= upper)),
                "too_high": np.mean(lower > truth * (1 + 1e-9)),
                "estimate_over_truth": np.median(estimate) / truth,
                "upper_over_lower": np.median(upper / lower),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/calibration"))
    parser.add_argument("--quick", action="store_true", help="3 seeds and 32 replicas")
    args = parser.parse_args()
    cells = [
        (case, size) for case in cases() for size in case.replicas[: 1 if args.quick else None]
    ]
    seeds = 3 if args.quick else 200
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(calibrate, *cell, seeds) for cell in cells]
        table = pd.DataFrame(row for job in tqdm(jobs) for row in job.result())
    args.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.out / "calibration.csv", index=False)
    print(table.to_string(index=False, float_format="{:.3g}".format))
    print(f"lowest coverage over {seeds} seeds: {table['coverage'].min():.1%}")


if __name__ == "__main__":
    main()
