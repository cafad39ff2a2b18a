"""BLAS is serial wherever we compute, and is left as it was found."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import coupling_lab as cl
from coupling_lab import parallel


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_calls_keep_blas_serial_until_the_last_leaves():
    parallel._blas_libraries()
    first, second = parallel.serial_blas(), parallel.serial_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other, threadpool_limits(2):
        # While a thread holds a limit, threadpoolctl ignores the others.
        parallel.OpenBLASController.clear_controlling_thread()
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == {2}


class PerThreadBlas(threading.local):
    filepath, threads = "libblas", 8

    def __init__(self, internal_api, threading_layer):
        self.internal_api, self.threading_layer = internal_api, threading_layer

    def get_num_threads(self):
        return self.threads

    def set_num_threads(self, threads):
        self.threads = threads


@pytest.mark.parametrize("build", [("mkl", "intel"), ("openblas", "openmp")])
def test_a_limit_that_holds_for_one_thread_is_set_in_each(build, monkeypatch):
    blas = PerThreadBlas(*build)
    monkeypatch.setattr(parallel, "_blas_libraries", lambda: [blas])

    def after_a_call():
        with parallel.serial_blas():
            pass
        return blas.threads

    with cl.thread_limit(2), parallel.serial_blas(), ThreadPoolExecutor(1) as other:
        assert set(parallel.map_in_order(lambda _: blas.threads, range(8))) == {1}
        assert other.submit(after_a_call).result() == 8
    assert blas.threads == 8
