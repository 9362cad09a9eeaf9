import re

import click
import pytest

from bigridge.cli.main import main
from tests.cli.invoking import run


def flags_by_heading(command):
    text = run(f"{command} --help").stdout
    sections = re.findall(r"^(\S.*):\n((?: .*\n)+)", text, re.MULTILINE)
    return {
        heading: re.findall(r"^  (?:-h, )?(--[\w-]+)", rows, re.MULTILINE)
        for heading, rows in sections
    }


@pytest.mark.parametrize("command", main.commands)
def test_every_flag_is_listed_once_and_explained(command):
    options = [each for each in main.commands[command].params if isinstance(each, click.Option)]
    listed = [flag for flags in flags_by_heading(command).values() for flag in flags]
    assert sorted(listed) == sorted(["--help", *(option.opts[0] for option in options)])
    assert [option.name for option in options if not re.match(r"\w", option.help or "")] == []


def test_flags_stand_under_their_headings():
    found = flags_by_heading("fit")
    assert next(iter(found.items())) == ("Options", ["--out", "--help"])
    assert "--alpha" in found["Penalty"]
    assert "--target" in found["Columns of a table"]
    assert "--memory-limit" in found["Running"]
    assert "--json" in found["Output"]
