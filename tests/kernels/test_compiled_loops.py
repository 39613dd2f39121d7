import os
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

CODE = """
import numpy as np
import actionfuse.motion
from actionfuse.kernels import checks
assert checks.__file__.startswith({folder!r})
checks.check_kernel("K", np.eye(3))
"""


@pytest.mark.parametrize("writable", [False, True])
def test_loops_run_without_a_folder_for_their_cache_and_use_one_if_they_can(tmp_path, writable):
    # Root may write anywhere, but nobody can make a folder where a file lies.
    for package in ("kernels", "motion", "plumbing"):
        copy = tmp_path / "actionfuse" / package
        source = import_module(f"actionfuse.{package}").__path__[0]
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
        if not writable:
            (copy / "__pycache__").touch()
    (tmp_path / "actionfuse" / "__init__.py").touch()
    (home := tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", CODE.format(folder=str(tmp_path))], cwd=tmp_path, env=environment, check=True)
    assert any(tmp_path.rglob("*.nbi")) == writable
