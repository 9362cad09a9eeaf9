"""Running a command in this process."""

import json

from click.testing import CliRunner

from bigridge.cli.main import main


def run(command, code=0):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def facts(command, code=0):
    return json.loads(run(f"{command} --json", code).stdout)
