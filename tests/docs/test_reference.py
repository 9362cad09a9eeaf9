"""The manual names all that is public, and states the limits and the layout that the code has."""

import inspect
import re

import numpy as np
import pandas as pd
import pytest
import zarr

import bigridge as br
from bigridge.cli.main import main
from bigridge.core import limits
from bigridge.formats.tables.text import LONGEST_LINE
from bigridge.operators.ratings import MAX_RANK
from bigridge.store.container import FORMAT_VERSION
from tests.docs.pages import MANUAL, ROOT


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def words_in_code(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`+([^`]+)`+", text))))


def first_column(heading):
    """The names that head the rows of the table under one of the store's headings."""
    section = text_of("store.md").partition(f"# {heading}\n")[2].partition("\n#")[0]
    return set(re.findall(r"`(\S+)`", " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))))


@pytest.fixture(scope="module")
def named():
    return set().union(*(words_in_code(page.path.read_text(encoding="utf-8")) for page in MANUAL))


def test_every_command_and_flag_is_named(named):
    parameters = [parameter for command in main.commands.values() for parameter in command.params]
    flags = {flag for parameter in parameters for flag in parameter.opts if flag.startswith("--")}
    assert (flags | set(main.commands)) - named == set()


def test_every_public_name_and_parameter_is_named(named):
    wanted = set(br.__all__)
    for name in set(br.__all__) - {"DataError", "Dataset", "RegularizationPath"}:
        wanted |= set(inspect.signature(getattr(br, name)).parameters)
    # A flag stands for the keyword of its name, and these two are given by position.
    keywords = {word.removeprefix("--").replace("-", "_") for word in named}
    assert wanted - keywords - {"source", "store"} == set()


@pytest.mark.parametrize(
    ("page", "statement"),
    [
        ("store.md", f"| Rows | {limits.MAX_ROWS:,} "),
        ("store.md", f"| Columns | {limits.MAX_COLUMNS:,} "),
        ("store.md", f"| A line of svmlight | {limits.MAX_LINE_BYTES:,} bytes"),
        ("store.md", f"from {1 / limits.MAX_VALUE:g} to {limits.MAX_VALUE:g}"),
        ("store.md", f"The version is {FORMAT_VERSION}."),
        ("tables.md", f"| A line | {LONGEST_LINE:,} bytes"),
        ("recommending.md", f"The rank is at most {MAX_RANK:,},"),
    ],
)
def test_a_limit_is_stated(page, statement):
    assert statement in text_of(page)


def test_the_least_memory_limit_is_stated():
    [least] = re.findall(r"needs a memory limit of at least (\d+MB)", text_of("large-jobs.md"))
    with pytest.raises(MemoryError, match=f"at least {least},"):
        br.Ridge(memory_limit="1MB").fit(np.eye(2), [0, 1])


def test_the_layout_is_stated(tmp_path):
    fields = ("y", "sample_weight", "groups", "row_ids", "column_ids", "offset")
    br.to_zarr(store := tmp_path / "data.zarr", np.eye(2), **dict.fromkeys(fields, (1, 2)))
    table = pd.DataFrame({"day": ["2024-01-05"], "note": ["a fine day"], "years": [2]})
    br.convert(table, tmp_path / "table.zarr", exposure="years")
    (log := tmp_path / "log.csv").write_text(
        "user,item,rating,time\na,x,1,2024-01-05\na,x,2,2024-01-06\nb,y,3,2024-01-07\n"
    )
    with pytest.warns(UserWarning, match="replaced by a later one"):
        br.convert(log, tmp_path / "log.zarr")
    assert first_column("Layout") == {path.name for path in tmp_path.glob("*.zarr/*")}
    assert first_column("The root") == set(zarr.open_group(store, mode="r").attrs["bigridge"])
