"""Measure W_1 and W_2 together, and on the cases whose exact values are stored."""

import json
from pathlib import Path

import coupling_lab as cl

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/exact_distances.json").read_text())


def both(problem, step_size, **options):
    return cl.coupling_distances(problem, step_size, p=[1, 2], **options)


def measure_reference(case, **options):
    build = getattr(cl, case["loss"])
    problem = build(case["X"], case["y"], l2=case["l2"], radius=case["radius"])
    where = {name: case[name] for name in ("position", "component", "epoch", "x0")}
    return both(problem, case["step_size"], **where, **options)
