"""Each page's examples, in order and in a folder of its own, as a reader would type them.

A block marked `python` runs in the page's namespace, which starts empty. One marked `sh`, or not
at all, is shell commands. Blocks marked `pycon` and `console` are the same with prompts, and what
they show is compared with what is printed. One marked `text` is not an example.

A tutorial starts in an empty folder. Other pages get their input files from `stock.py`.
"""

import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import click
import pytest
from distributed import Client, LocalCluster
from matplotlib import pyplot

from tests.docs import outputs, running, stock
from tests.docs.pages import PAGES, Example, Page

# Examples that match are parsed, and not run.
EXEMPT = {
    r"^(python -m )?pip install ": "It would change the environment.",
    r"^python -m pytest\b": "It runs these tests.",
    r"^python -m workflows\.(quickstart|studies|text_regression)": (
        "It is slow, and tests/workflows runs it."
    ),
    r"^python -m workflows\.benchmarks": "It takes up to an hour.",
    r"^sbatch |on_slurm|~/\.config/dask": "It is for SLURM, which tests/workflows starts.",
    r"^snakemake |^c[dp] .*prices$": "It is the pipeline, which tests/workflows runs.",
    r"s3://": "It needs a bucket, so tests/store/test_s3.py runs it.",
}
# So are all on these pages, which are for maintainers.
NOT_RUN = ("CONTRIBUTING.md", "scaling.md")


def is_exempt(example):
    matches = any(re.search(pattern, example.code) for pattern in EXEMPT)
    return matches or example.path.name in NOT_RUN


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    stock.write_all(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def follow(page):
    namespace = {"__name__": "__main__"}
    try:
        for example in page.examples:
            try:
                if is_exempt(example):
                    running.parse(example)
                else:
                    running.run(example, namespace)
            except Exception as error:
                error.add_note(str(example))
                raise
    finally:
        pyplot.close("all")
        with ExitStack() as stack:
            for value in namespace.values():
                if isinstance(value, Client | LocalCluster):
                    stack.callback(value.close)


@pytest.mark.filterwarnings(r"ignore:Port \d+ is already in use")  # Dask takes another
@pytest.mark.parametrize("page", [page for page in PAGES if page.examples], ids=str)
def test_a_page_can_be_followed(page, inputs, folder, request):
    code = "\n".join(example.code for example in page.examples if not is_exempt(example))
    # What the page makes for itself must not be there already.
    made = re.findall(r"""convert\W[^#\n]*?[ "](\w+\.zarr)""", code)
    made += re.findall(r"-m data_generators \w+ (\S+)", code)
    is_tutorial = page.path.name.startswith("tutorial")
    if not is_tutorial:
        shutil.copytree(inputs, folder, ignore=shutil.ignore_patterns(*made), dirs_exist_ok=True)
    if "scheduler.json" in code:
        address = request.getfixturevalue("two_processes").scheduler.address
        (folder / "scheduler.json").write_text(json.dumps({"address": address}))
    follow(page)
    if is_tutorial:
        assert_the_report_has_the_parts_described(page, folder)


def assert_the_report_has_the_parts_described(page, folder):
    section = page.path.read_text(encoding="utf-8").partition("## Read the report")[2]
    parts = re.findall(r"\*\*(.+?)\*\*", section)
    [report] = (file.read_text(encoding="utf-8") for file in folder.glob("*.html"))
    assert parts
    assert [part for part in parts if part not in report] == []


@pytest.mark.parametrize("pattern", EXEMPT)
def test_every_exemption_is_needed(pattern):
    assert any(re.search(pattern, example.code) for page in PAGES for example in page.examples)


@pytest.mark.parametrize(
    ("language", "code", "error", "message"),
    [
        ("python", "x = 1\n```\n\n```python\nx.y", AttributeError, "line 6"),
        ("", "bigridge --version && bigridge info \\\n  lost.zarr", AssertionError, "lost.zarr"),
        ("sh", "python -m data_generators text x.zarr", AssertionError, "exit code is 2"),
        ("", "bigridge fit s3://b/x --out m --alfa 1", click.NoSuchOption, "--alfa"),
        ("", "sbatch workflows/cluster/resume.sbatch fit x", click.MissingParameter, "out"),
        ("", "sbatch workflows/lost.sbatch", AssertionError, "There is no"),
        ("", "python -m workflows.studies --folder lost", click.BadParameter, "lost"),
        ("", "bigridge info ../x.zarr", ValueError, "outside the test's folder"),
        ("", "true", ValueError, "Exempt this"),
        ("pycon", ">>> 1 + 1\n3", AssertionError, "prints\n2"),
        ("pycon", ">>> print('unshown')", AssertionError, "prints\nunshown"),
        ("console", "$ bigridge --version\nbigridge, version 0", AssertionError, "The page shows"),
        ("console", "$ bigridge --version\nError: none", AssertionError, "bigridge, version"),
        ("console", "bigridge --version", ValueError, "must start with"),
        ("py", "x = 1", ValueError, "mark this block"),
    ],
)
def test_a_broken_example_fails(language, code, error, message, folder):
    (path := folder / "page.md").write_text(f"```{language}\n{code}\n```\n")
    with pytest.raises(error, match=message):
        follow(Page(path))


def test_last_digits_timings_and_omitted_lines_may_differ():
    outputs.check("R²  0.931288\n...\nseconds  0.7\n", "R²     0.9313\nrows  5\nseconds  31\n")


@pytest.mark.parametrize(
    "printed",
    [
        "R²  0.92\nrows  2,000\nseconds  1\n",
        "R²  0.93\nrows  2,001\nseconds  1\n",
        "RMSE  0.93\nrows  2,000\nseconds  1\n",
        "R²  0.93\nrows  2,000\n",
        "R²  0.93\nrows  2,000\nseconds  1\nreused  no\n",
    ],
)
def test_other_output_is_noticed(printed):
    with pytest.raises(AssertionError, match="The page shows"):
        outputs.check("R²  0.93\n...\nrows  2,000\nseconds  1\n", printed)


@pytest.mark.parametrize(
    ("code", "is_python", "places"),
    [
        ('Client("tcp://scheduler:8786")', True, ["tcp://scheduler:8786"]),
        ('fit("/shared/x.zarr")[10:200]  # see http://host', True, ["/shared/x.zarr"]),
        ('LocalCluster(dashboard_address=":8787")', True, [":8787"]),
        ('LocalCluster(dashboard_address="127.0.0.1:8787")', True, []),
        ("bigridge fit x --scheduler 127.0.0.1:8786", False, ["127.0.0.1:8786"]),
        ("bigridge fit x --out=/tmp/m --dashboard 127.0.0.1:0", False, ["--out=/tmp/m"]),
    ],
)
def test_other_hosts_and_folders_are_noticed(code, is_python, places):
    assert running.places_elsewhere(Example(Path("page.md"), 1, code, is_python)) == places
