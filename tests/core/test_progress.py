from bigridge.core import progress


def test_listeners_hear_only_what_happens_in_their_block():
    outer, inner = [], []
    with progress.listening(outer.append):
        with progress.listening(inner.append):
            progress.report("Reading", 0.5)
        progress.report("Solving", None)
    progress.report("Saving", 1.0)
    assert [event.phase for event in outer] == ["Reading", "Solving"]
    assert inner == [progress.Progress("Reading", 0.5, "")]


def test_a_log_gets_a_line_for_each_phase_and_not_for_each_event(capsys):
    with progress.listening(progress.LogLines(interval=float("inf"))):
        progress.report("Reading", 0.25)
        progress.report("Reading", 0.5)
        progress.report("Solving", None, "pass 3")
    lines = [line.partition("] ")[2] for line in capsys.readouterr().err.splitlines()]
    assert lines == ["Reading 25%", "Solving, pass 3"]
