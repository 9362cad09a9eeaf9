import tempfile

from workflows import quickstart


def test_it_learns_prints_its_score_and_cleans_up(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    score = quickstart.main(rows=1500, columns=2000)
    assert 0.15 < score < 0.7  # the noise alone caps it at 0.67
    assert f"Held-out R² = {score:.3f} on 300 rows" in capsys.readouterr().out
    assert not any(tmp_path.iterdir())
