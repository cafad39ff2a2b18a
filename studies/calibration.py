"""How often does each 95% interval hold the truth, and how wide is it?

Setting: every public interval, on clean and awkward data whose true values are known.
Method: 200 seeds for each case. If one of its intervals covers in under 92%, 1000 fresh seeds more.
Output: calibration.csv, with one row for each interval of each case.

Each finished case is kept in the output folder, and is run again only when the code has changed.
"""

import argparse
import hashlib
import json
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from pathlib import Path

import pandas as pd
from calibration_suite import catalogue
from tqdm import tqdm

import coupling_lab as cl

LEAST_COVERAGE, FRESH_SEEDS = 0.92, 1000
QUICK = r"assorted.* 32 replicas|^(drift|iterate_bias|convergence, last) \| one outlier \| 1/"

cases = cache(catalogue.cases)


def code_digest():
    folders = Path(cl.__file__).parent, Path(catalogue.__file__).parent
    files = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]


def calibrate(name, seeds):
    case, began = cases()[name], time.process_time()
    cells = case.cells(range(seeds))
    labels = {"measurement": case.measurement, "case": case.data, "setting": case.setting}
    return [labels | cell | {"case_seconds": time.process_time() - began} for cell in cells]


def needs_fresh_seeds(cells):
    is_short = min(cell["coverage"] for cell in cells) < LEAST_COVERAGE
    return is_short and "fresh_coverage" not in cells[0]


def with_fresh_seeds(name, cells, seeds):
    fresh = cases()[name].cells(range(seeds, seeds + FRESH_SEEDS))
    coverage = {cell["interval"]: cell["coverage"] for cell in fresh}
    return [cell | {"fresh_coverage": coverage[cell["interval"]]} for cell in cells]


def options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("out/calibration"))
    parser.add_argument("--quick", action="store_true", help="3 seeds of a few cases")
    parser.add_argument("--only", metavar="PATTERN", help="run the cases whose names match")
    parser.add_argument("--list", action="store_true", help="print the cases' names and stop")
    parser.add_argument("--seeds", type=int, help="default: 200")
    parser.add_argument("--no-rerun", action="store_true", help="skip the 1000 fresh seeds")
    parser.add_argument("--processes", type=int, help="default: one for each core")
    return parser.parse_args()


def run_missing(names, args):
    """Run the cases that are not yet kept. Return all kept cells, and the cases that raised."""
    folder = args.out / "cases"
    folder.mkdir(parents=True, exist_ok=True)
    seeds = args.seeds or (3 if args.quick else 200)
    stamp = {"code": code_digest(), "seeds": seeds}
    paths = {
        name: folder / (hashlib.sha256(name.encode()).hexdigest()[:16] + ".json")
        for name in cases()
    }
    kept = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    raised = []

    def keep(jobs):
        for job in tqdm(as_completed(jobs), total=len(jobs), disable=None):
            name = jobs[job]
            if error := job.exception():
                tqdm.write(f"{name} raised {error!r}", sys.stderr)
                raised.append(name)
                kept.pop(name, None)
            else:
                kept[name] = {"stamp": stamp, "cells": job.result()}
                paths[name].write_text(json.dumps(kept[name]))

    with ProcessPoolExecutor(args.processes, multiprocessing.get_context("spawn")) as pool:
        missing = [name for name in names if name not in kept or kept[name]["stamp"] != stamp]
        keep({pool.submit(calibrate, name, seeds): name for name in missing})
        if not (args.quick or args.no_rerun):
            found = {name: kept[name]["cells"] for name in names if name in kept}
            short = [name for name, cells in found.items() if needs_fresh_seeds(cells)]
            keep({pool.submit(with_fresh_seeds, name, found[name], seeds): name for name in short})
    cells = [
        cell | {"code": kept[name]["stamp"]["code"]}
        for name in cases()
        if name in kept
        for cell in kept[name]["cells"]
    ]
    return cells, raised


def show(table):
    summary = table.groupby("measurement", sort=False).agg(
        cells=("coverage", "size"),
        mean=("coverage", "mean"),
        lowest=("coverage", "min"),
        infinite=("infinite", "mean"),
        versions_of_code=("code", "nunique"),
    )
    print(summary.to_string(float_format="{:.3f}".format), end="\n\n")
    short = table[table["coverage"] < LEAST_COVERAGE]
    print(f"{len(short)} of {len(table)} cells cover in under {LEAST_COVERAGE:.0%}")
    if len(short):
        columns = ["measurement", "case", "setting", "interval", "coverage", "fresh_coverage"]
        print(short[columns].to_string(index=False))


def main():
    args = options()
    pattern = args.only or (QUICK if args.quick else "")
    names = [name for name in cases() if re.search(pattern, name)]
    if not names:
        sys.exit(f"no case's name matches {pattern!r}: see --list")
    if args.list:
        print(*names, sep="\n")
        return
    cells, raised = run_missing(names, args)
    if cells:
        table = pd.DataFrame({"fresh_coverage": float("nan")} | cell for cell in cells)
        table.insert(8, "fresh_coverage", table.pop("fresh_coverage"))
        table.to_csv(args.out / "calibration.csv", index=False)
        show(table)
    if raised:
        sys.exit(f"{len(raised)} cases raised an error")


if __name__ == "__main__":
    main()
