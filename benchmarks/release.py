"""Each measurement at its defaults, beside an earlier commit. The two take turns, on one thread.

The problem is the example, and each data file that is named. Use a machine that is otherwise idle.
"""

import argparse
import multiprocessing
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from timing import seconds

ROOT = Path(__file__).parents[1]
_MID_EPOCH = {"position": 0.5}
CALLS: dict[str, tuple[str, dict[str, Any]]] = {
    "distance": ("coupling_distance", {**_MID_EPOCH, "component": 3}),
    "distance, worst row": ("coupling_distance", {**_MID_EPOCH, "component": "worst"}),
    "iterate_bias": ("iterate_bias", _MID_EPOCH),
} | {
    name: (name, {})
    for name in (
        "coupling_map",
        "loss_curve",
        "settled_offset",
        "variance_reduction",
        "variance_by_distance",
        "variance_along_run",
        "drift",
        "shuffling_variance",
        "convergence",
    )
}
_ENOUGH_SECONDS, _MOST_ROUNDS = 6.0, 9


def use_the_library_in(folder: str) -> None:
    sys.path.insert(0, folder)


@cache
def _problem(data: str) -> Any:
    import coupling_lab as cl

    problem = (
        cl.example() if data == "example" else cl.prepare(cl.read_table(data)).problem(l2=0.01)
    )
    problem.minimizer()
    cl.variance_reduction(problem, 1e-3, replicas=32)  # compiles the kernels
    cl.coupling_distance(problem, 1e-3, position=8, component="worst", replicas=512)
    return problem


def time_of(data: str, call: str, threads: int) -> float:
    import coupling_lab as cl

    problem, (name, options) = _problem(data), CALLS[call]
    step_size = () if name == "convergence" else (1e-3,)
    with cl.thread_limit(threads), cl.show_progress(False):
        return seconds(lambda: getattr(cl, name)(problem, *step_size, rng=0, **options))


def best_of(rivals: list[tuple[ProcessPoolExecutor, int]], data: str, call: str) -> list[float]:
    rounds: list[list[float]] = []
    while len(rounds) < _MOST_ROUNDS and sum(map(sum, rounds)) < _ENOUGH_SECONDS:
        rounds.append([pool.submit(time_of, data, call, k).result() for pool, k in rivals])
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=["example"], help='files, or "example"')
    parser.add_argument("--against", metavar="COMMIT", help="without it, only today's times")
    parser.add_argument("--only", metavar="PATTERN", default="", help="of the calls' names")
    args, spawn = parser.parse_args(), multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, use_the_library_in, (str(ROOT),)) as today,
        ProcessPoolExecutor(1, spawn, use_the_library_in, (folder,)) as earlier,
    ):
        rivals = [(today, 1), (today, 2)]
        if args.against:
            archive = subprocess.check_output(["git", "archive", args.against], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            rivals.append((earlier, 1))
        print("data, call: seconds on one thread; how many times faster on two; and than before")
        for data in args.data:
            for call in filter(re.compile(args.only).search, CALLS):
                one, two, *before = best_of(rivals, data, call)
                ratios = [f"{ratio:.2f}" for ratio in (one / two, *(t / one for t in before))]
                print(f"{Path(data).name}, {call}: {one:.3g}", *ratios, sep="; ", flush=True)


if __name__ == "__main__":
    main()
