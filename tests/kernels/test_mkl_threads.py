import threading
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from actionfuse.kernels import MKLClassifier, threads


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(threads, "numba", SimpleNamespace(config=SimpleNamespace(NUMBA_NUM_THREADS=2)))


@pytest.mark.parametrize(("samples", "apart"), [(100, False), (100_000, True)])
def test_only_a_large_fit_gets_threads_and_its_limits_end_with_it(samples, apart):
    before = blas_threads()
    with threads.threads_for(samples):
        workers = threads.in_threads(lambda _: threading.get_ident(), range(4))
        assert blas_threads() == (before if apart else [1] * len(before))
    assert (threading.get_ident() not in workers) == apart
    assert (blas_threads(), threads.thread_count()) == (before, 2)


@pytest.mark.parametrize("weighting", ["margin", "held_out"])
def test_threads_change_no_prediction(monkeypatch, weighting):
    random, y = np.random.default_rng(0), np.arange(160) % 4
    X = {name: 0.5 * random.normal(size=(4, 10))[y] + random.normal(size=(160, 10)) for name in "ab"}
    alone = MKLClassifier(weighting=weighting, random_state=0).fit(X, y)
    monkeypatch.setattr(threads, "FEWEST_SAMPLES_FOR_THREADS", 0)
    together = MKLClassifier(weighting=weighting, random_state=0).fit(X, y)
    np.testing.assert_allclose(together.predict_proba(X), alone.predict_proba(X), atol=1e-3)
