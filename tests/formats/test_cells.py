"""From files to batches of cells, whatever the cells then mean."""

import gzip
import json
import os
import threading
import zipfile
from functools import partial
from pathlib import Path

import dask.config
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bigridge as br
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import File
from bigridge.formats.finding import find_files
from bigridge.formats.tables.cells import as_text
from bigridge.formats.tables.dialect import Dialect
from bigridge.formats.tables.frames import FrameTable
from bigridge.formats.tables.header import HeaderRule
from bigridge.formats.tables.opening import open_tables
from bigridge.formats.tables.scanning import map_batches

N_ROWS = 300
FRAME = pd.DataFrame(
    {
        "shop": [f'é "{k}",\nx' if k % 50 == 9 else f"s{k}" for k in range(N_ROWS)],
        "staff": np.arange(N_ROWS) % 7 + 0.25,
        "when": [None if k == 3 else f"2024-01-05T{k % 24:02}:00:00+02:00" for k in range(N_ROWS)],
        "sales": np.arange(N_ROWS) ** 2 % 97,
    }
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scratch").mkdir()
    with dask.config.set({"bigridge.block-size": 4000}):
        yield


def opened(source, *names):
    files, rule = find_files(source), HeaderRule(names)
    [table] = open_tables(files, Path("scratch"), Dialect(), rule, MemoryBudget())
    return table


def cells_of(table):
    batches = list(table.batches(range(table.width)))
    return {
        name: [cell for batch in batches for cell in as_text(batch.cells[j]).to_pylist()]
        for j, name in enumerate(table.names)
    }


CELLS = cells_of(FrameTable(FRAME, MemoryBudget()))


def as_zstd(path):
    with pa.CompressedOutputStream(path, "zstd") as stream:
        stream.write(FRAME.to_csv(index=False).encode())


def as_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.mkdir("data")
        archive.writestr("__MACOSX/data/._t.csv", "\0")
        archive.writestr("data/t.csv", FRAME.to_csv(index=False))


def as_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, index=False, startrow=2)


def as_sparse_json(path):
    rows = FRAME.to_dict("records")
    lines = (json.dumps({k: v for k, v in row.items() if not pd.isna(v)}) for row in rows)
    Path(path).write_text("\r\n\r\n".join(lines), "utf-8-sig")


WRITERS = {
    "t.csv": partial(FRAME.to_csv, index=False),
    "t.csv.zst": as_zstd,
    "t.csv.zip": as_zip,
    "t.parquet": partial(FRAME.to_parquet, row_group_size=70),
    "t.feather": partial(FRAME.to_feather, chunksize=70),
    "t.jsonl.gz": partial(FRAME.to_json, orient="records", lines=True),
    "spark.json": as_sparse_json,
    "t.xlsx": as_workbook,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_layout_gives_the_same_cells_without_a_copy(name):
    WRITERS[name](name)
    assert cells_of(opened(name, "sales")) == CELLS
    assert bool(os.listdir("scratch")) == (name == "t.xlsx")  # noqa: PTH208
    url = f"memory://{Path.cwd().name}/{name}"
    fsspec.filesystem("memory").put(name, url)
    assert cells_of(opened(url, "sales")) == CELLS


@pytest.mark.parametrize("name", ["t.csv.zst", "t.parquet", "t.feather", "t.jsonl.gz", "t.xlsx"])
def test_a_file_that_is_cut_short_is_refused_by_name(name):
    WRITERS[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[:-40])
    with pytest.raises(br.DataError, match=f"^{name}"):
        cells_of(opened(name))


def test_what_cannot_be_one_table_is_refused():
    as_workbook("t.xlsx")
    with pytest.raises(br.DataError, match=r'2 sheets .*"About", "Sheet1"'):
        opened("t.xlsx")
    for text, message in [
        ('{"a": 1}\n\n{"a": "x"}\n', "line 3: .*changed from number to string"),
        ('[{"a": 1}]', "lines=True"),
        ('{"a": ' + "[" * 10**5 + "]" * 10**5 + "}", "nests its values"),
        (f'{{"a": "{"x" * 2000}"}}\n' * 600 + '{"b": 1}', 'key "b" only after'),
    ]:
        Path("t.jsonl").write_text(text)
        with pytest.raises(br.DataError, match=f"(?s){message}"):
            cells_of(opened("t.jsonl"))


def test_a_scan_reads_the_file_once(monkeypatch):
    pd.concat([FRAME] * 200).to_csv("t.csv", index=False)
    distances, open_file = [], File.open

    def watched(file):
        raw = open_file(file)
        close = raw.close
        raw.close = lambda: raw.closed or (distances.append(raw.tell()), close())
        return raw

    monkeypatch.setattr(File, "open", watched)
    with dask.config.set({"bigridge.block-size": 400_000}):
        table = opened("t.csv")
        for _ in range(2):
            assert sum(len(batch.rows) for batch in table.batches([3])) == 200 * N_ROWS
    assert 2 <= sum(distances) / Path("t.csv").stat().st_size < 2.2


def test_a_pipe_can_be_scanned_again():
    os.mkfifo("t.csv.gz")
    content = gzip.compress(FRAME.to_csv(index=False).encode())
    threading.Thread(target=Path("t.csv.gz").write_bytes, args=[content], daemon=True).start()
    table = opened("t.csv.gz")
    assert cells_of(table) == cells_of(table) == CELLS


def test_a_file_that_changes_between_scans_is_refused():
    FRAME.to_csv("t.csv", index=False)
    table = opened("t.csv")
    FRAME[:9].to_csv("t.csv", index=False)
    with pytest.raises(br.DataError, match="changed while it was being read"):
        cells_of(table)


def test_workers_get_the_batches_and_a_fault_keeps_its_line(cluster):
    def total(batch):
        numbers = batch.numbers([1])
        if cell := batch.first(np.isinf(numbers), [1]):
            raise br.DataError(cell.is_not("a number"))
        return os.getpid(), batch.rows, numbers.sum()

    FRAME.to_csv("t.csv", index=False)
    for table in (opened("t.csv"), FrameTable(FRAME, MemoryBudget())):
        results = map_batches(total, table.batches([1]), MemoryBudget())
        processes, rows, sums = zip(*results, strict=True)
        assert os.getpid() not in processes
        assert [row for run in rows for row in run] == list(range(N_ROWS))
        assert sum(sums) == FRAME.staff.sum()
    Path("t.csv").write_text("a,b\n" + "x,1\n" * 200 + "x,oops\n")
    with pytest.raises(br.DataError, match='line 202: "oops"'):
        list(map_batches(total, opened("t.csv").batches([1]), MemoryBudget()))


STAFF, SALES = FRAME.staff.sum(), FRAME.sales.sum()


@pytest.mark.parametrize(
    "ending",
    [
        f"Total,{STAFF},,{SALES}",
        f'Grand total:,,,"${SALES:,}"\n,,,',
        f",{STAFF:.0f},,{SALES}",
        f"Kokku,{STAFF},,{SALES}",
        f"Total,{STAFF},,{SALES}\nAverage,{STAFF / N_ROWS:.2f},,{SALES / N_ROWS:.1f}",
    ],
)
def test_totals_are_left_out(ending):
    Path("t.csv").write_text(FRAME.to_csv(index=False) + ending, "utf-8")
    table = opened("t.csv")
    with pytest.warns(UserWarning, match="line 308 sums up the rows above it"):
        assert cells_of(table) == CELLS
    assert cells_of(table) == CELLS


def test_a_last_row_is_a_total_only_by_its_numbers():
    for ending in ("Total,3,,40", ",3,,40", "big,9999,,40"):
        Path("t.csv").write_text(FRAME.to_csv(index=False) + ending, "utf-8")
        assert len(cells_of(opened("t.csv"))["shop"]) == N_ROWS + 1
    Path("t.csv").write_text(FRAME.to_csv(index=False) + f"Total,,,{SALES + 500}", "utf-8")
    with pytest.raises(br.DataError, match="line 308 is labelled as a total, but"):
        cells_of(opened("t.csv"))


def test_subtotals_are_refused():
    text = "shop,y\na,1\nb,2\nEast Total,3\nc,4\nd,5\nWest Total,9\nGrand Total,12\n"
    Path("t.csv").write_text(text)
    with pytest.raises(br.DataError, match=r"(?s)line 8 is labelled as a total.*subtotals"):
        cells_of(opened("t.csv"))


def test_totals_among_numbers_alone():
    numbers = FRAME[["staff", "sales"]]
    numbers = pd.concat([numbers, numbers.sum().to_frame("Total").T])
    numbers.to_parquet("t.parquet", index=False)
    with pytest.warns(UserWarning, match="row 301 sums up"):
        assert cells_of(opened("t.parquet"))["sales"] == CELLS["sales"]
    assert len(cells_of(FrameTable(numbers, MemoryBudget()))["sales"]) == N_ROWS + 1
    with pytest.raises(br.DataError, match="row 300 sums up"):
        br.Ridge().fit(numbers[["staff"]], numbers.sales)


@pytest.mark.parametrize(
    ("text", "names", "incidental"),
    [
        ("0,1,2,3\n5,6,7,8\n", ["0", "1", "2", "3"], []),
        ("0,1\n0.5,6\n", ["0", "1"], []),
        (",0,1\n0,5,6\n", ["", "0", "1"], [0]),
        ("Unnamed: 0,x\n0,5\n", ["Unnamed: 0", "x"], [0]),
        ('"x","y","z"\n"1",5,6,0\n"2",7,8,0\n', ["", "x", "y", "z"], [0]),
        ("y,\n5,\n7,\n", ["y", ""], []),
        ('y\n""\n5\n""\n7\n', ["y"], []),
        ("x,y,z\n5,6,7,\n7,8,9,\n", ["x", "y", "z", ""], []),
    ],
)
def test_headers_as_pandas_and_r_write_them(text, names, incidental):
    Path("t.csv").write_text(text)
    table = opened("t.csv")
    assert (table.names, sorted(table.incidental)) == (names, incidental)
    assert sum(len(batch.rows) for batch in table.batches([0])) == text.count("\n") - 1


@pytest.mark.parametrize("name", ["t.parquet", "t.feather"])
@pytest.mark.parametrize("index", [pd.RangeIndex(4, 10, 2), pd.Index([4, 6, 9])])
def test_a_saved_index_is_there_but_incidental(name, index):
    frame = pd.DataFrame({"x": [1, 2, 3]}, index.rename("row"))
    frame.to_parquet(name) if name == "t.parquet" else frame.to_feather(name)
    table = opened(name)
    assert [table.names[j] for j in table.incidental] == ["row"]
    assert cells_of(table)["row"] == list(map(str, index))


def test_whole_numbers_are_the_same_ids_with_or_without_a_point():
    Path("a.csv").write_text("g,i,x,y\n10,1,0.5,1\n")
    Path("b.csv").write_text("g,i,x,y\n10.0,2.0,1.5,2\n1e+05,3.0,2.5,4\n")
    data = br.convert(["a.csv", "b.csv"], "a.zarr", target="y", group="g", id="i")
    assert (data.groups.tolist(), data.row_ids.tolist()) == ([10, 10, 100000], [1, 2, 3])
    mixed = br.to_zarr("b.zarr", np.eye(3), groups=[10, 10.0, "a"])
    assert mixed.groups.tolist() == ["10", "10", "a"]
