import os
import threading

import distributed
import joblib
import numpy as np
import pytest

import sysidreg as sr
from sysidreg.checks import warn
from sysidreg.parallel import parallel_map
from sysidreg.plants.banks import Plant


def test_processes_give_the_same_results_and_pass_warnings_on():
    def task(seed):
        warn("suspect")
        return np.linalg.svd(np.random.default_rng(seed).standard_normal((200, 200)))[1]

    results = []
    for n_jobs in (1, 2):
        with pytest.warns(sr.IdentificationWarning, match="suspect") as caught:
            results.append(parallel_map(task, range(4), n_jobs))
        assert len(caught) == 1
    np.testing.assert_array_equal(*results)


def test_follows_an_enclosing_configuration():
    def thread(_):
        return threading.get_ident()

    assert set(parallel_map(thread, range(4))) == {threading.get_ident()}
    with joblib.parallel_config(backend="threading", n_jobs=2):
        assert threading.get_ident() not in parallel_map(thread, range(4))


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all", True])
def test_refuses_a_bad_number_of_workers(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        parallel_map(abs, [1], n_jobs)


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as local:
        yield local


def test_a_study_runs_unchanged_on_a_dask_cluster(cluster, run_demo):
    with distributed.Client(cluster) as client, distributed.get_task_stream(client) as stream:
        printed = run_demo("band_coverage.py", "--cluster", cluster.scheduler_address)
    assert stream.data
    assert printed == run_demo("band_coverage.py")


def test_no_search_depends_on_its_workers(cluster):
    first, second = (Plant([0, 0.5, 0.3], [1, -1.2, 0.6]).record(200, snr=15, seed=seed) for seed in (0, 1))
    data = sr.iddata(np.hstack([first.y, first.y + second.y]), np.hstack([first.u, second.u]))

    def results(n_jobs):
        return [
            sr.firreg(data, 20, kernel="TC", n_jobs=n_jobs).taps,
            sr.select_order(first, sr.oe, nb=[1, 2], nf=[1, 2], n_jobs=n_jobs).scores["bic"],
            sr.crossvalidate(first, lambda part: sr.arx(part, 2, 2), 3, n_jobs=n_jobs).fold_rmse,
            sr.margin_spread(sr.oe(first, 2, 2), 0.5, 10, n_jobs=n_jobs).gain,
        ]

    alone = results(1)
    np.testing.assert_equal(results(2), alone)
    with distributed.Client(cluster), joblib.parallel_config(backend="dask"):
        assert os.getpid() not in parallel_map(lambda _: os.getpid(), range(2))
        np.testing.assert_equal(results(None), alone)
