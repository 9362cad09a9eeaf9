import tempfile

from data_generators import Ratings
from workflows import matrix_completion
from workflows.benchmarks import completion_scale
from workflows.benchmarks.measuring import Usage


def test_it_learns_prints_its_score_and_cleans_up(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    score = matrix_completion.main(rows=400, columns=150, count=25_000)
    assert 0.65 < score < 0.92  # the noise gives 0.7, and the biases alone 1
    assert f"Held-out RMSE = {score:.3f} on 2,500 ratings" in capsys.readouterr().out
    assert not any(tmp_path.iterdir())


def test_the_benchmark_checks_its_own_answer(tmp_path, monkeypatch):
    # In this process, to save starting two more. Its peak then means nothing.
    usage = Usage(0, 0)
    monkeypatch.setattr(completion_scale, "in_fresh_process", lambda work: work() or usage)
    figures = completion_scale.netflix_sized(tmp_path, Ratings(300, 200, 40_000))
    assert [figure.met for figure in figures if figure.is_answer] == [True, True]
