"""Threads, forks and memory: the library works beside them, and leaves the process as it was."""

import os
import platform
import subprocess
import sys
import threading
from pathlib import Path
from textwrap import dedent

import pytest
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from ppca_tfp.linalg import threads

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

OPENING = """
import faulthandler, os, threading
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
faulthandler.dump_traceback_later(100, exit=True)

def blas_threads():
    return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}
"""


def printed(script, **settings):
    """Run a script in a fresh process with two BLAS threads, and return its words."""
    command = [sys.executable, "-c", OPENING + dedent(script)]
    settings = os.environ | {"OPENBLAS_NUM_THREADS": "2"} | settings
    root = Path(__file__).parents[2]
    done = subprocess.run(command, env=settings, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_overlapping_fits_give_blas_its_threads_back():
    script = """
        import ppca_tfp as pt
        from ppca_tfp.base.progress import listening
        X = pt.hide_at_random(pt.make_low_rank(200, 6, 2, random_state=0).data, 0.2, 0)
        pt.PPCA(2).fit(X)
        before, inside, first_done = blas_threads(), threading.Event(), threading.Event()

        def second():
            with listening(lambda _: (inside.set(), first_done.wait())):
                pt.PPCA(2).fit(X)

        other = threading.Thread(target=second)
        with listening(lambda _: other.ident or (other.start(), inside.wait())):
            pt.PPCA(2).fit(X)
        first_done.set()
        other.join()
        print(blas_threads() == before)

        def limited():
            with threadpool_limits(1):
                print(blas_threads() <= {1})

        threading.Thread(target=limited).start()
    """
    assert printed(script) == ["True", "True"]


@pytest.mark.parametrize("setting", [None, "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"])
def test_the_pool_uses_the_cores_where_no_blas_can_be_controlled(setting, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    if setting:
        monkeypatch.setenv(setting, "3")
    monkeypatch.setattr(threads, "_blas", lambda: ThreadpoolController().select(user_api="none"))
    monkeypatch.setattr(threads, "_cores", threads._cores.__wrapped__)
    count = 3 if setting else cpu_count()
    together = threading.Barrier(count, timeout=60)
    with threads.serial_blas() as budget:
        assert budget == count
    assert sorted(threads.map_items(lambda _: together.wait(), range(count))) == [*range(count)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_beside_a_busy_thread_works_and_has_its_blas_threads():
    script = """
        import signal, time
        from ppca_tfp.caching import cached_property
        from ppca_tfp.linalg import threads
        before, busy, forked = blas_threads(), threading.Event(), threading.Event()

        class Model:
            @cached_property
            def answer(self):
                if threading.current_thread() is other:
                    with threads.serial_blas():
                        with threads._lock:
                            busy.set()
                            time.sleep(0.2)
                        forked.wait()
                return threads.map_items(abs, [-1, -2])

        threads.map_items(abs, [-1, -2])
        other = threading.Thread(target=lambda: Model().answer)
        other.start()
        busy.wait()
        if os.fork() == 0:
            signal.alarm(30)
            print(*Model().answer, blas_threads() == before, flush=True)
            os._exit(0)
        forked.set()
        os.wait()
    """
    assert printed(script) == ["1", "2", "True"]


def test_a_fit_outlasts_the_main_thread():
    script = """
        import ppca_tfp as pt
        X, model = pt.make_low_rank(30000, 20, 2, random_state=0).data, pt.PPCA(2)

        def fit_late():
            threading.main_thread().join()
            print(model.fit(X).n_components_)

        threading.Thread(target=fit_late).start()
    """
    assert printed(script) == ["2"]


def test_importing_and_a_small_fit_allocate_no_large_array():
    script = """
        sizes, empty = [0], np.empty
        np.empty = lambda shape, *a, **k: sizes.append(np.prod(shape)) or empty(shape, *a, **k)
        import ppca_tfp as pt
        pt.PPCA(1).fit(np.random.default_rng(0).normal(size=(50, 4)))
        print(int(max(sizes)))
    """
    assert 0 < int(printed(script)[0]) < 2**20


@needs_glibc
@pytest.mark.parametrize("settings", [{}, {"MALLOC_TRIM_THRESHOLD_": "65536"}])
def test_blocks_reuse_freed_memory_even_under_a_dask_workers_setting(settings):
    script = """
        import resource
        from ppca_tfp.linalg import heap, threads

        def pages_mapped_by_a_pass():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(50):
                [np.ones(2**17) for _ in range(8)]
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        unaided = pages_mapped_by_a_pass()
        threads.row_slices(0, 10_000, 50)
        with heap.scratch_space():
            print(pages_mapped_by_a_pass() < unaided / 10)
    """
    assert printed(script, **settings) == ["True"]
