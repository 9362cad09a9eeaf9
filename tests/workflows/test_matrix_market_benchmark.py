from workflows.benchmarks import matrix_market
from workflows.benchmarks.measuring import Usage, timed


def test_the_store_holds_the_matrix_that_was_written(tmp_path, monkeypatch):
    monkeypatch.setattr(matrix_market, "in_fresh_process", lambda work: Usage(timed(work)[0], 0))
    figures = list(matrix_market.matrix_market(tmp_path, 500_000))
    assert [figure.met for figure in figures if figure.is_answer] == [True]
    assert not list(tmp_path.iterdir())
