"""Running an example in this process, or checking one that cannot run."""

import ast
import io
import re
import runpy
import sys
from contextlib import chdir, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import click

from bigridge.cli.main import main
from bigridge.cli.running import BAD_INPUT
from tests.cli import invoking
from tests.docs import outputs
from tests.docs.pages import ROOT

# A URL, a host with a port, or a path outside the working folder.
_ELSEWHERE = re.compile(r"://|:\d+$|(^|=)(/|~|\.\./)")
_OWN_DASHBOARD = re.compile(r"""(dashboard_address="|--dashboard )127\.0\.0\.1:\d+""")


def places_elsewhere(example):
    """The words or strings that would take an example out of its folder."""
    code = _OWN_DASHBOARD.sub(r"\1", example.code)
    if example.is_python:
        texts = [node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)]
    else:
        texts = [word.strip("'") for word in code.split()]
    return [text for text in texts if isinstance(text, str) and _ELSEWHERE.search(text)]


def run(example, namespace):
    if places := places_elsewhere(example):
        raise ValueError(f"{places} is outside the test's folder. Change it, or exempt it.")
    with redirect_stdout(io.StringIO()) as printed:
        if example.is_python:
            exec(_compiled(example), namespace)
        else:
            _run_command(example)
    if example.shown is not None:
        outputs.check(example.shown, printed.getvalue())


def _run_command(example):
    match example.words:
        case ["bigridge", *arguments] if (example.shown or "").startswith("Error: "):
            log = invoking.run(arguments, BAD_INPUT).stderr
            print(log[log.index("Error: ") :], end="")
        case ["bigridge", *arguments] | ["python", "-m", "bigridge", *arguments]:
            print(invoking.run(arguments).stdout, end="")
            if "--out" in arguments:
                assert Path(arguments[arguments.index("--out") + 1]).exists()
        case ["python", "-m", module, *arguments] if _is_ours(module):
            _run_module(module, arguments)
        case ["head", "-n", count, file]:
            print(*Path(file).read_text(encoding="utf-8").splitlines()[: int(count)], sep="\n")
        case _:
            raise ValueError("Only the project's programs are run. Exempt this, or mark it text.")


def parse(example):
    """What can be checked without running: syntax, flags, and that the project's files exist."""
    if example.is_python:
        _compiled(example)
        return
    words = example.words
    for position, word in enumerate(words):
        rest = words[position + 1 :]
        if word.startswith("workflows/"):
            assert (ROOT / word).exists(), f"There is no {word}."
        if word.endswith("resume.sbatch") or (word == "bigridge" and position == 0):
            _parse(main, rest)
        elif _is_ours(word) and words[position - 1] == "-m":
            entry = import_module(_entry(word)).main
            if isinstance(entry, click.Command):
                _parse(entry, [word for word in rest if not re.fullmatch(r"\[[A-Z.]+\]", word)])


def _compiled(example):
    mode = "exec" if example.shown is None else "single"  # which prints a value, as a prompt does
    # Padded, so that a traceback shows the page's own line.
    return compile("\n" * (example.line - 1) + example.code, example.path, mode)


def _is_ours(module):
    return module.partition(".")[0] in ("workflows", "data_generators")


def _entry(module):
    return f"{module}.__main__" if find_spec(module).submodule_search_locations else module


def _run_module(module, arguments):
    with mock.patch.object(sys, "argv", [module, *arguments]):
        try:
            runpy.run_path(find_spec(_entry(module)).origin, run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise AssertionError(f"The exit code is {end.code}.") from end


def _parse(command, arguments):
    with chdir(ROOT):  # as from a clone, whose folders a flag may require
        context = command.make_context(command.name, list(arguments))
    if isinstance(command, click.Group):
        _, command, arguments = command.resolve_command(context, arguments)
        _parse(command, arguments)
