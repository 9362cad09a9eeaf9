"""Who may read what is written, and what may be written over."""

import errno
import os
import stat
from unittest import mock

import numpy as np
import pytest

import bigridge as br
from bigridge.store.plain_file import PlainFile, check_place

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
X = np.eye(3)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(("folder", "files"), [(0o700, 0o644), (0o711, 0o600), (0o775, 0o664)])
def test_an_overwritten_store_keeps_its_modes(folder, files, tmp_path):
    (model := br.Ridge().fit(X, X[0])).save(path := tmp_path / "model")
    path.chmod(folder)
    for file in path.rglob("zarr.json"):
        file.chmod(files)
    model.save(path, overwrite=True)
    assert mode_of(path) == folder
    assert {mode_of(file) for file in path.rglob("*") if file.is_file()} == {files}


def test_an_overwritten_file_is_private_while_it_is_written_and_after(tmp_path):
    def pieces():
        [neighbour] = tmp_path.glob(".*.partial")
        yield b"%o" % mode_of(neighbour)

    (path := tmp_path / "out.csv").touch(0o600)
    os.utime(path, (0, 0))
    PlainFile(str(path), [], overwrite=True).write(pieces())
    assert (path.read_text(), mode_of(path)) == ("700", 0o600)
    assert path.stat().st_mtime > 0


def test_a_fits_checkpoint_is_private(tmp_path):
    br.Ridge(checkpoint=tmp_path).fit(X, X[0])
    assert [mode_of(path) for path in tmp_path.iterdir()] == [0o700]


def test_an_input_is_known_under_another_name(tmp_path):
    """A hard link stands for a file system that ignores case."""
    (given := tmp_path / "data.csv").touch()
    (tmp_path / "other.csv").hardlink_to(given)
    with pytest.raises(FileExistsError, match="would change the input"):
        check_place(str(tmp_path / "other.csv"), [str(given)])
    check_place(str(tmp_path / "new.csv"), [str(given)])


def test_a_file_that_is_too_large_is_named(tmp_path):
    too_large = mock.patch("os.fsync", side_effect=OSError(errno.EFBIG, "File too large"))
    with too_large, pytest.raises(OSError, match=r"File too large.*data\.zarr"):
        br.to_zarr(tmp_path / "data.zarr", X)


@pytest.mark.parametrize("depth", [500, 100_000])
@pytest.mark.parametrize("file", ["zarr.json", "y/zarr.json"])
def test_deep_json_is_damage(file, depth, tmp_path):
    br.to_zarr(path := tmp_path / "data.zarr", X, X[0])
    (path / file).write_text("[" * depth + "]" * depth)
    with pytest.raises(br.DataError, match="is damaged"):
        br.Ridge().fit(path)
