"""Sending a plan to another process, and checking that it means the same there."""

import pickle
import sys
import threading
from contextlib import suppress
from functools import reduce
from types import FunctionType, ModuleType
from typing import Any

from coupling_lab.storage import code
from coupling_lab.storage.fingerprint import FingerprintError, fingerprint, reached_from
from coupling_lab.sweeps.plan import Plan
from coupling_lab.sweeps.tasks import measure_limited


def _imported_digest(plan: Plan, stored: bool, copied: set[str]) -> str:
    """The parts that travel as names: a worker takes them from its own modules, which may differ.

    The rest travels whole, as do the modules in `copied`.
    """

    def is_imported(module: str) -> bool:
        is_copied = any(f"{module}.".startswith(f"{name}.") for name in copied)
        return not is_copied and not code.library_of(module)

    # Without a store, a user's measure may keep state of its own in each process.
    checked = (plan.identity(), plan.settings) if stored else plan.problem
    parts = [code.named("coupling_lab")]
    for value in reached_from(checked):
        if isinstance(value, ModuleType) and is_imported(value.__name__):
            parts.append((value.__name__, value))
        elif isinstance(value, FunctionType | type) and is_imported(value.__module__ or ""):
            with suppress(AttributeError, KeyError):
                path = value.__qualname__.split(".")
                parts.append((path, reduce(getattr, path, sys.modules[value.__module__])))
        if isinstance(value, FunctionType) and not code.library_of(
            value.__globals__.get("__name__")
        ):
            used = code.outside_names(value.__code__, value.__globals__)
            for name, member in used:
                root = value.__globals__.get(name.partition(".")[0])
                if "." in name and isinstance(root, ModuleType) and is_imported(root.__name__):
                    parts.append((name, member))
    return fingerprint({fingerprint(part) for part in parts})


def pack(plan: Plan, stored: bool) -> bytes:
    """The plan as bytes for `Parcel`, with the digest that a worker must find."""
    import cloudpickle

    digest, copied = None, {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    with suppress(FingerprintError):  # a store has refused already
        digest = _imported_digest(plan, stored, copied)
    try:
        return cloudpickle.dumps((plan, stored, copied, digest))
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            f"executor runs in other processes, but the sweep can't be sent there: {error}. "
            "Use threads."
        ) from error


def _portable(outcome: Any) -> Any:
    """An exception that fails to unpickle would break a whole process pool."""
    if isinstance(outcome, Exception):
        try:
            pickle.loads(pickle.dumps(outcome))
        except Exception:
            return RuntimeError(f"{type(outcome).__name__}: {outcome}")
    return outcome


class Parcel:
    """A worker's copy of a plan, unpacked once."""

    def __init__(self, packed: bytes) -> None:
        self.packed, self.lock = packed, threading.Lock()
        self.plan: Plan | None = None

    def _unpack(self) -> Plan:
        plan, stored, copied, digest = pickle.loads(self.packed)
        if digest is not None and _imported_digest(plan, stored, copied) != digest:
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
