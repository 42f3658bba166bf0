"""No call leaves a global setting changed, in whichever thread it runs."""

import logging
import os
import random
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import control as ct
import matplotlib
import numpy as np
import pytest
import torch
from threadpoolctl import ThreadpoolController

import sysidreg as sr
from sysidreg import threads
from sysidreg.plants.blocks import wiener
from sysidreg.threads import single_blas_thread


def blas_sizes():
    return [pool.num_threads for pool in threads._controller().lib_controllers]


@pytest.fixture
def two_blas_threads():
    pools, before = threads._controller().lib_controllers, blas_sizes()
    threads._resize(dict.fromkeys(pools, 2))
    assert set(blas_sizes()) == {2}
    yield
    threads._resize(dict(zip(pools, before, strict=True)))


def overlap(read):
    """Let two threads enter in turn and leave in the same order. Return what each reads inside, and afterwards."""
    first, second = single_blas_thread(), single_blas_thread()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        inside = [one.submit(read).result()]
        one.submit(first.__exit__, None, None, None).result()
        inside.append(other.submit(read).result())
        other.submit(second.__exit__, None, None, None).result()
        return inside, [one.submit(read).result(), other.submit(read).result()]


def test_the_last_thread_to_leave_restores_what_the_first_found(two_blas_threads):
    before = blas_sizes()
    inside, after = overlap(blas_sizes)
    assert np.all(np.array(inside) == 1)
    assert after == [before, before]
    assert blas_sizes() == before


def test_pools_with_a_size_for_each_thread_are_restored_in_each(monkeypatch):
    class Pool(threading.local):
        num_threads = 4

        def set_num_threads(self, size):
            self.num_threads = size

    pool = Pool()
    controller = SimpleNamespace(lib_controllers=[pool], limit=lambda limits: nullcontext())
    monkeypatch.setattr(threads, "_controller", lambda: controller)
    assert overlap(lambda: pool.num_threads) == ([1, 1], [4, 4])


def settings():
    return {
        "pools": {
            pool["filepath"]: pool["num_threads"] for pool in ThreadpoolController().select(user_api="blas").info()
        },
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),  # noqa: NPY002
        "torch": (torch.get_num_threads(), torch.get_default_dtype(), torch.get_rng_state().tolist()),
        "matplotlib": dict(matplotlib.rcParams),
        "control": dict(ct.config.defaults),
        "python": (random.getstate(), dict(os.environ), signal.getsignal(signal.SIGINT), logging.root.level),
        "warnings": list(warnings.filters),
    }


def test_no_call_leaves_a_setting_changed(two_blas_threads, tmp_path):
    record = wiener.record(300, snr=20, seed=0)
    data = sr.iddata(record.y, record.u, 1.0)

    def work(name):
        data.to_csv(tmp_path / f"{name}.csv")
        read = sr.iddata.read(tmp_path / f"{name}.csv")
        model = sr.oe(read, 2, 2)
        sr.margin_spread(model, 0.1, 5)
        sr.firreg(read, 30, kernel="TC").to_continuous()
        sr.identify(read, max_time=1e-9).save_report(tmp_path / f"{name}.html")

    def train():
        sr.deeprfir(data, max_time=0.2, progress=False)

    with warnings.catch_warnings(action="ignore", category=sr.IdentificationWarning):
        # Libraries change settings when they are first imported.
        work("first")
        train()
        before = settings()
        train()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, "ab"))
        assert settings() == before
