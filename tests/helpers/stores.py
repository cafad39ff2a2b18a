"""A small sweep, and what it writes to its store."""

import coupling_lab as cl

PROBLEM = cl.example("linear", n=4)
WHERE = {"position": 2, "component": 0, "progress": False}
GRID = {"step_size": [0.1, 0.2, 0.3]}


def files(store):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in store.glob("*.cell")}


def computed(store, problem=PROBLEM, measure=cl.exact_distance, grid=GRID, **options):
    """How many cells a sweep writes."""
    before = files(store)
    cl.sweep(measure, problem, grid=grid, store=store, **{**WHERE, **options})
    return len(files(store).items() - before.items())
