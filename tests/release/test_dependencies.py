import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[2]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def plain(name):
    return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [x for extra in project["optional-dependencies"].values() for x in extra]
    declared, providers = (
        set(map(plain, project["dependencies"] + extras)),
        packages_distributions(),
    )
    modules = {x.split(".")[0] for path in ROOT.glob("bigridge/**/*.py") for x in imported_by(path)}
    modules -= {"bigridge", *sys.stdlib_module_names}
    assert {x for x in modules if declared.isdisjoint(map(plain, providers.get(x, [x])))} == set()
