"""Leaving a shipment with every Dask worker. Importing this module imports `distributed`."""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from distributed import Client, Worker, WorkerPlugin, get_worker

from coupling_lab.parallel import stop_on
from coupling_lab.sweeps.tasks import Done, Shipment, unpack


class _Delivery(WorkerPlugin):
    """The scheduler gives a plugin to each worker once, late ones too.

    Scattered data would die with the worker that held it, and a task's result would draw all the
    tasks that need it to one worker.
    """

    def __init__(self, shipment: Shipment) -> None:
        self.shipment = shipment

    def setup(self, worker: Worker) -> None:
        self.stop = threading.Event()

    def teardown(self, worker: Worker) -> None:
        self.stop.set()
        unpack.cache_clear()


def _run(plugin_name: str, arguments: list[Any]) -> Done:
    delivery: Any = get_worker().plugins[plugin_name]
    with stop_on(delivery.stop):
        return delivery.shipment.run(arguments)


@contextmanager
def delivered(client: Client, shipment: Shipment) -> Iterator[Callable[[list[Any]], Done]]:
    """Yield a function that stands for `shipment.run` on the workers, without its weight."""
    name = f"coupling-lab-{uuid.uuid4().hex}"
    shipment.packed()  # Dask would hide the cause of a failure
    try:
        client.register_plugin(_Delivery(shipment), name=name)
        yield partial(_run, name)
    finally:
        with suppress(Exception):  # a cluster that is gone must not cost the finished table
            client.unregister_worker_plugin(name)
