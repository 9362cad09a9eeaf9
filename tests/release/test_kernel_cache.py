"""Compiled kernels are kept between processes, wherever bigridge is installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bigridge.kernels import jit

KERNEL = """
from kernels.helper import STEP
from kernels.jit import kernel

@kernel
def step(x):
    return x + STEP

@kernel
def another(x):
    return x
"""
PROGRAM = "from kernels.steps import step; print(step(1), len(step.stats.cache_hits))"


@pytest.fixture
def install(tmp_path):
    """A folder of kernels where no cache can be written.

    Root ignores permissions, so a file stands in the way. `.ci/release` uses real permissions.
    """
    folder = tmp_path / "kernels"
    folder.mkdir()
    shutil.copy(jit.__file__, folder)
    (folder / "helper.py").write_text("STEP = 1")
    (folder / "steps.py").write_text(KERNEL)
    (folder / "__pycache__").touch()
    return folder


def call_kernel(install, home):
    """Its answer, whether it came from the cache, and what was said."""
    others = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=install.parent,
        env=others | {"HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    answer, hits = map(int, done.stdout.split())
    return answer, hits > 0, done.stderr


@pytest.mark.slow
def test_a_read_only_install_reuses_kernels_until_any_of_their_sources_changes(install, tmp_path):
    home = tmp_path / "home"
    assert call_kernel(install, home) == (2, False, "")
    assert call_kernel(install, home) == (2, True, "")
    (install / "helper.py").write_text("STEP = 2")
    assert call_kernel(install, home) == (3, False, "")


@pytest.mark.skipif(os.name != "posix", reason="Numba's cache is not under HOME")
def test_kernels_run_with_nowhere_to_keep_them(install):
    answer, _, said = call_kernel(install, Path(os.devnull))
    assert answer == 2
    assert said.count("Set NUMBA_CACHE_DIR") == 1
