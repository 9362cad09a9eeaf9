"""A short soak, and soaks that must fail."""

import os
import shutil

import pytest

from workflows.benchmarks import soak
from workflows.benchmarks.measuring import Figure

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")]


def figures(folder, kills):
    return [line for line in soak.killed_and_resumed(folder, kills) if isinstance(line, Figure)]


def test_killed_commands_reuse_their_work_and_end_with_the_same_answer(tmp_path):
    found = figures(tmp_path, kills=12)
    assert sum("after 3 kills" in figure.measured for figure in found) == len(soak.COMMANDS)
    assert [str(figure) for figure in found if figure.is_answer and not figure.met] == []


@pytest.mark.parametrize("name", ["conversion", "completion"])
def test_a_soak_that_starts_from_nothing_each_time_fails(name, tmp_path, monkeypatch):
    def forgetful(command, folder, *moment, run=soak._run):
        shutil.rmtree(folder / "saved", ignore_errors=True)
        return run(command, folder, *moment)

    monkeypatch.setattr(soak, "COMMANDS", {name: soak.COMMANDS[name]})
    monkeypatch.setattr(soak, "_run", forgetful)
    answer, reuse, _ = figures(tmp_path, kills=2)
    assert answer.met
    assert (reuse.measured, reuse.met) == ("0 of 2 resumed runs", False)


def test_a_soak_that_ends_with_another_answer_fails(tmp_path, monkeypatch):
    def altered(command, folder, *moment, run=soak._run):
        return run(f"{command} --alpha 5.001" if moment else command, folder, *moment)

    monkeypatch.setattr(soak, "COMMANDS", {"completion": soak.COMMANDS["completion"]})
    monkeypatch.setattr(soak, "_run", altered)
    answer, *_ = figures(tmp_path, kills=1)
    assert str(answer).endswith("WRONG")
