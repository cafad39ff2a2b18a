"""Measuring a group of cells, in this process or in a worker."""

import threading
import traceback
from typing import Any

from coupling_lab.parallel import raise_if_stopped, serial_blas, stop_on, thread_limit
from coupling_lab.sweeps.plan import Plan
from coupling_lab.sweeps.table import as_frame


def measure_group(plan: Plan, cells: list[int]) -> list[Any]:
    """For each cell, its result or the exception that it raised."""
    raise_if_stopped()
    settings = dict(plan.settings[cells[0]])
    if plan.takes_rng:
        settings["rng"] = plan.seeds[cells[0]]
    try:
        with serial_blas():
            if plan.for_each_p and len(cells) > 1:
                settings["p"] = [plan.settings[cell]["p"] for cell in cells]
                return list(plan.for_each_p(plan.problem, **settings))
            result = plan.measure(plan.problem, **settings)
        if not hasattr(result, "to_frame"):
            as_frame(result)  # a result that fits no table fails now, and is not stored
        return [result]
    except Exception as error:
        raise_if_stopped()
        traceback.clear_frames(error.__traceback__)  # or each failure would keep its arrays
        if len(cells) == 1:
            return [error]
    # One bad p must not take the others with it.
    return [measure_group(plan, [cell])[0] for cell in cells]


def measure_limited(plan: Plan, cells: list[int], threads: int, stop: threading.Event) -> list[Any]:
    with thread_limit(threads), stop_on(stop):
        return measure_group(plan, cells)
