import bigridge as br
from workflows.benchmarks import text


def test_it_compares_the_store_with_what_it_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_WORDS", 2000)
    last = text._write_csv(tmp_path / "t.csv", 20_000)
    data = br.convert(tmp_path / "t.csv", tmp_path / "t.zarr", target="y")
    assert text._count_misread(data, last) == 0
    assert text._count_misread(data, last[::-1]) > 0
