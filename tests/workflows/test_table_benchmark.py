import bigridge as br
from workflows.benchmarks import tables
from workflows.benchmarks.measuring import Usage


def in_this_process(work):
    work()
    return Usage(1.0, 0)


def test_it_compares_the_store_with_what_it_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "in_fresh_process", in_this_process)
    monkeypatch.setitem(tables._LEVELS, "user", 100)
    monkeypatch.setitem(tables._LEVELS, "product", 10)
    [answer] = [figure for figure in tables.large_table(tmp_path, 50_000) if figure.is_answer]
    assert answer.met
    assert not any(tmp_path.iterdir())

    last = tables._write_csv(tmp_path / "t.csv", 10_000)
    swapped = br.convert(tmp_path / "t.csv", tmp_path / "t.zarr", target="x0", id="id")
    assert tables._count_misread(swapped, last) == 2 * len(last)
