"""Measuring a group of cells, in this process or in a worker."""

import pickle
import threading
import traceback
from contextlib import suppress
from typing import Any

from coupling_lab.parallel import raise_if_stopped, serial_blas, stop_on, thread_limit
from coupling_lab.storage.fingerprint import FingerprintError, fingerprint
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


def _digest(plan: Plan, stored: bool) -> str:
    if stored:
        return fingerprint({**plan.identity(), "settings": plan.settings})
    # Without a store, a user's measure may keep state of its own in each process.
    return fingerprint(plan.identity() if plan.is_built_in else {"problem": plan.problem})


def _portable(outcome: Any) -> Any:
    """An exception that fails to unpickle would break a whole process pool."""
    if isinstance(outcome, Exception):
        try:
            pickle.loads(pickle.dumps(outcome))
        except Exception:
            return RuntimeError(f"{type(outcome).__name__}: {outcome}")
    return outcome


def pack(plan: Plan, stored: bool) -> bytes:
    """The plan as bytes for `Parcel`, with the digest that a worker's copy must have."""
    digest, dumps = None, pickle.dumps
    with suppress(FingerprintError):  # a store has refused already
        digest = _digest(plan, stored)
    with suppress(ImportError):
        from cloudpickle import dumps  # type: ignore[no-redef]
    try:
        return dumps((plan, stored, digest))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(
            f"executor runs in other processes, but the sweep can't be sent there: {error}. "
            "Use threads, or for lambdas and local functions install cloudpickle."
        ) from error


class Parcel:
    """A worker's copy of a plan, unpacked once."""

    def __init__(self, packed: bytes) -> None:
        self.packed, self.lock = packed, threading.Lock()
        self.plan: Plan | None = None

    def _unpack(self) -> Plan:
        plan, stored, digest = pickle.loads(self.packed)
        # A function from a module travels as its name, and the worker's module may differ.
        if digest is not None and _digest(plan, stored) != digest:
            raise RuntimeError(
                "a worker's copy of the problem or the measure differs from this process's: a "
                "module was edited, one of its globals was changed, or a library has another "
                "version there. Restart the workers, and pass changing values as arguments."
            )
        return plan

    def measure(self, cells: list[int], threads: int, stop: threading.Event) -> list[Any]:
        with self.lock:
            self.plan = self.plan or self._unpack()
        return [_portable(outcome) for outcome in measure_limited(self.plan, cells, threads, stop)]
