"""`recommend` in shards: by workers, and after a kill."""

import os
import signal
from pathlib import Path

import dask.config
import pandas as pd
import pytest

import bigridge as br
from bigridge.cli import shards
from tests.cli.invoking import facts, run
from workflows.benchmarks.workloads import clicks

_entries = clicks(50, 30, 6).tocoo()
PAIRS = pd.DataFrame({"user": [f"u{i}" for i in _entries.row], "item": _entries.col})
HISTORY = pd.DataFrame({"user": ["u3", "new", "u44"], "item": [1, 2, 3]})


@pytest.fixture(scope="module")
def model():
    return br.ImplicitALS(3, alpha=3, confidence=2).fit(PAIRS)


@pytest.fixture(autouse=True)
def files(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shards, "_FEWEST_ROWS", 12)
    model.save("model")
    HISTORY.to_csv("history.csv", index=False)


def assert_holds(table, expected):
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*unseen")
def test_workers_write_the_shards(model, two_processes, monkeypatch):
    rows = ["new", "nobody", *model.row_ids_[::-1]]
    Path("rows.txt").write_text("\n".join(rows))
    monkeypatch.setattr(shards, "_write_shard", None)
    command = (
        "recommend model --rows-file rows.txt --history history.csv --out top --shards parquet"
    )
    with dask.config.set(scheduler=two_processes):
        assert facts(command)["shards"] == -(-len(rows) // 12) > 2
    assert_holds(pd.read_parquet("top"), model.recommend(rows, history=HISTORY))
    assert facts(command)["reused"]


@pytest.mark.parametrize("flags", ["--out top --shards csv", "--out top.csv --checkpoint saved"])
def test_a_stopped_command_writes_only_what_is_left(model, flags, monkeypatch):
    write, written = shards._write_shard, []

    def write_until_stopped(request, model, shard):
        written.append(shard.url)
        if len(written) == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        write(request, model, shard)

    monkeypatch.setattr(shards, "_write_shard", write_until_stopped)
    run(f"recommend model {flags}", code=75)
    assert not any(map(os.path.exists, ["top/_SUCCESS", "top.csv"]))
    run(f"recommend model {flags}")
    last = (model.row_ids_.size - 1) // 12
    assert [int(Path(url).stem[-1]) for url in written] == [0, 1, 2, *range(2, last + 1)]
    tables = map(pd.read_csv, [*sorted(Path("top").glob("part-*")), *Path().glob("top.csv")])
    assert_holds(pd.concat(tables, ignore_index=True), model.recommend())
    assert not list(Path("saved").glob("*"))


def test_a_folder_of_other_things_is_never_mixed_or_emptied():
    run("recommend model --out top --shards csv")
    command = "recommend model --rows u1 --out top --shards parquet"
    assert "--overwrite" in run(command, code=2).stderr
    run(f"{command} --overwrite")
    assert sorted(x.name for x in Path("top").iterdir()) == [
        "_JOB",
        "_SUCCESS",
        "part-0000.parquet",
    ]
    Path("top/_JOB").unlink()
    assert "holds other files" in run(f"{command} --overwrite", code=2).stderr
