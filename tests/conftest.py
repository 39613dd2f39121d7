import os
import sys
from pathlib import Path

import pytest

# `python -m pytest` puts the checkout on the path, where our kernels/ would hide the one that transformers needs.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parents[1]]
# Two tests run at once, and torch's idle threads would otherwise spin on the other's core.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real videos and reference outputs."""
    folder = os.environ.get("ACTIONFUSE_TEST_DATA")
    if not folder:
        pytest.skip("ACTIONFUSE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def command(capsys):
    from actionfuse.cli.main import main

    def command(*arguments, status=0):
        capsys.readouterr()
        result = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert result == status, err
        return err if status else out

    return command


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def ordinary_priority():
    """At real-time priority, ranks that spin while they wait for each other lock up the machine."""
    if sys.platform == "linux":
        assert os.sched_getscheduler(0) not in (os.SCHED_FIFO, os.SCHED_RR)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Runs that name no cache share one that is not the user's. Downloaded weights stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(usual / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
