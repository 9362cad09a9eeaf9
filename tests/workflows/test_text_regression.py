import numpy as np
import pytest

import bigridge as br
from workflows import text_regression


def test_partitions_give_what_the_whole_text_gives(tmp_path):
    documents = [f"très bien {'mot ' * (i % 7)}n{i}" for i in range(100)]
    lines = "".join(f"{i}\t{document}\r\n\r\n" for i, document in enumerate(documents))
    (tmp_path / "a.tsv").write_bytes(lines.encode("utf-8-sig"))
    data = br.to_zarr(tmp_path / "a.zarr", text_regression.blocks(f"{tmp_path}/*.tsv", 700))
    assert (data.to_scipy() != text_regression.VECTORIZER.transform(documents)).nnz == 0
    np.testing.assert_array_equal(data.y, np.arange(100))


def test_it_learns(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(text_regression.VECTORIZER, "n_features", 2**12)
    text_regression.write_reviews(tmp_path / "a.tsv", 500, n_words=50)
    score = text_regression.main([str(tmp_path / "a.tsv")])
    assert 0.5 < score < 0.95  # the noise leaves about 0.83
    assert f"Held-out R² = {score:.3f}" in capsys.readouterr().out


def test_a_line_without_a_number_is_refused():
    with pytest.raises(br.DataError, match="'stars'"):
        text_regression.vectorize(["stars\treview\n"])
