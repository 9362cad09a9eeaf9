"""Compiled kernels are kept between processes, wherever bigridge is installed."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numba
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


@pytest.mark.slow
def test_cached_code_allocates_and_calls_lapack_without_the_compiler(install, tmp_path):
    root = "int(np.linalg.cholesky(np.full((1, 1), 9.0 * x))[0, 0])"
    (install / "steps.py").write_text("import numpy as np" + KERNEL.replace("x + STEP", root))
    assert call_kernel(install, tmp_path / "home") == (3, False, "")
    assert call_kernel(install, tmp_path / "home") == (3, True, "")


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Makes the same kernel again and again, as each new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def make():
        def double(x):
            return 2 * x

        return jit.kernel(double)

    return make


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_cache_that_is_cut_short_is_made_again(ending, kept, new_kernel, tmp_path):
    new_kernel()(1)
    [file] = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[:kept])
    for hits in (0, 1):
        assert (double := new_kernel())(2) == 4
        assert len(double.stats.cache_hits) == hits


def test_code_that_a_race_put_in_anothers_file_is_not_run(new_kernel, tmp_path):
    new_kernel()(1)
    new_kernel()(1.5)
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    shutil.copy(for_integers, for_floats)
    assert new_kernel()(1.25) == 2.5


def test_a_full_disk_costs_only_the_cache(new_kernel):
    double = new_kernel()
    with mock.patch("os.replace", side_effect=OSError(errno.EDQUOT, "Disk quota exceeded")):
        assert double(2) == 4


@pytest.mark.skipif(os.name != "posix", reason="Numba's cache is not under HOME")
def test_kernels_run_with_nowhere_to_keep_them(install):
    answer, _, said = call_kernel(install, Path(os.devnull))
    assert answer == 2
    assert said.count("Set NUMBA_CACHE_DIR") == 1
