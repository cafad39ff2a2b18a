"""Run every benchmark, in float64 unless it says so. Use a machine that is otherwise idle."""

import argparse
import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

ON_ONE_CORE = (
    "steps",
    "optimizers",
    "models",
    "comparing",
    "large",
    "watching",
    "reading",
    "shuffles",
)
PARTS = (*ON_ONE_CORE, "measurements", "processes")


def run_part(part: str, files: dict[str, Path | None]) -> Any:
    if part not in ON_ONE_CORE:
        return importlib.import_module(part).run()
    # Before any library starts its threads.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    module = importlib.import_module(part)
    return module.run(files[part]) if part in files else module.run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--w8a", type=Path, help="the w8a file (default: random data of its shape)")
    parser.add_argument("--a1a", type=Path, help="the a1a file (default: random data of its shape)")
    parser.add_argument("--only", choices=PARTS)
    args = parser.parse_args()
    files = {"steps": args.w8a, "large": args.w8a, "comparing": args.a1a}
    for part in [args.only] if args.only else PARTS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            table = process.submit(run_part, part, files).result()
        print(importlib.import_module(part).__doc__)
        print(table.to_string(index=False, float_format="{:.3g}".format, na_rep=""), end="\n\n")


if __name__ == "__main__":
    main()
