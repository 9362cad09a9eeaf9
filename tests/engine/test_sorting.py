"""The external sort, held to NumPy's stable one."""

import numpy as np
import pytest

from bigridge.engine.plan import ROW_OVERHEAD
from bigridge.engine.sorting import ExternalSort, record_type

FLOAT = np.dtype(float)


def even(keys):
    return np.array([*keys[:: -(-len(keys) // 4)], keys.stop])


def uneven(keys):
    return np.unique([keys.start, keys.start + 1, keys[len(keys) // 3], keys.stop])


def sort_of(folder, keys, cut=even):
    records = np.rec.fromarrays([keys, np.arange(keys.size), -keys], record_type(FLOAT))
    sort = ExternalSort(folder, range(300), FLOAT, cut, panel_bytes=1000, run_length=70)
    return sort, sort.write_runs(np.array_split(records, 9)), records


@pytest.mark.parametrize("cut", [even, uneven])
@pytest.mark.parametrize("count", [0, 70, 900])
def test_panels_are_small_and_hold_each_keys_records_in_order(tmp_path, cut, count):
    keys = (40 + np.random.default_rng(0).zipf(1.4, count)) % 300
    sort, runs, records = sort_of(tmp_path, keys, cut)
    covered, found = [], []
    for columns, parts in sort.panels(runs, sort.buckets):
        own = [record for read in parts for record in read().tolist()]
        assert len(columns) == 1 or 12 * len(own) + ROW_OVERHEAD * len(columns) <= 2000
        covered += columns
        found += sorted(own, key=lambda record: record[0])
    assert covered == list(range(300))
    assert found == records[np.argsort(keys, kind="stable")].tolist()


@pytest.mark.parametrize("length", [0, 36, 100])
def test_a_file_that_was_cut_short_is_an_error(tmp_path, length):
    sort, runs, _ = sort_of(tmp_path, np.full(50, 299))
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(ValueError, match="buffer is smaller"):
        list(sort.panels(runs, sort.buckets))
