"""A checkpoint holds the package's records, and runs nothing else."""

import sys
from typing import NamedTuple

import pytest

from bigridge import Convergence
from bigridge.core.block import Axis
from bigridge.store import records
from bigridge.store.arrays import Appended
from bigridge.store.checkpoints import CheckpointFolder


class Foreign(NamedTuple):
    value: int


def test_records_come_back_without_being_listed(tmp_path):
    state = {"kept": [Convergence(True, 0.5, 3, 4), Axis.COLUMNS]}
    folder = CheckpointFolder(tmp_path, "a" * 64)
    folder.save(state, passes=0)
    assert folder.open(folder.newest_first()[0]).read() == state
    assert records.class_named(records.name_of(Appended)) is Appended


def test_another_packages_record_is_not_saved(tmp_path):
    with pytest.raises(TypeError, match="cannot hold a Foreign"):
        CheckpointFolder(tmp_path, "a" * 64).save({"kept": Foreign(1)}, passes=0)


@pytest.mark.parametrize(
    "name",
    [
        "colorsys:rgb_to_hls",
        "bigridge.__main__:main",
        "bigridge.absent:Plan",
        "bigridge.store.records:Enum",
        "bigridge.store.location:remove",
        "bigridge.store.container:Container",
    ],
)
def test_no_other_name_is_looked_up(name, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with pytest.raises(KeyError):
        records.class_named(name)
    assert "colorsys" not in sys.modules
