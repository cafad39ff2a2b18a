"""Sweeps on Dask. Importing this module imports `distributed`."""

import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from distributed import Client, WorkerPlugin, get_worker

from coupling_lab.parallel import serial_blas
from coupling_lab.sweeps.parcels import Parcel


class _Delivery(WorkerPlugin):
    """The scheduler gives a plugin to each worker once, late ones too.

    Scattered data would instead die with the worker that held it.
    """

    def __init__(self, packed: bytes) -> None:
        self.packed = packed

    def setup(self, worker: Any) -> None:
        self.parcel, self.stop = Parcel(self.packed), threading.Event()
        # Held here too: else the first cell to finish would lift the limit for the others.
        self.holds = ExitStack()
        self.holds.enter_context(serial_blas())

    def teardown(self, worker: Any) -> None:
        self.stop.set()
        self.holds.close()


def measure_cells(plugin_name: str, cells: list[int]) -> list[Any]:
    delivery: Any = get_worker().plugins[plugin_name]
    # Dask runs one task on each of a worker's threads.
    return delivery.parcel.measure(cells, 1, delivery.stop)


@contextmanager
def on_dask(client: Client, packed: bytes) -> Iterator[Callable[[list[int]], Future[Any]]]:
    name, executor = f"coupling-lab-{uuid.uuid4().hex}", client.get_executor(pure=False)
    try:
        client.register_plugin(_Delivery(packed), name=name)
        yield lambda cells: executor.submit(measure_cells, name, cells)
    finally:
        with suppress(Exception):  # a cluster that is gone must not cost the finished table
            client.unregister_worker_plugin(name)
