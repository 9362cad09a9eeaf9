"""A log's user, item, value and time are found, and every route gives the same entries."""

import io
from pathlib import Path

import dask.config
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import bigridge as br
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import timed_blocks
from bigridge.formats.triplets.lines import LineParser
from bigridge.inputs.choice import Input
from bigridge.inputs.observations import as_observations
from bigridge.store.container import Container
from tests.formats.converting import ratings_of, working_in

DAY, START = 86_400, 1_704_067_200  # the first of January 2024
rng = np.random.default_rng(0)
LOG = pd.DataFrame({"user": rng.integers(0, 30, 400), "item": rng.integers(100, 125, 400)})
LOG["value"], LOG["time"] = rng.integers(0, 4, 400), START + DAY * rng.integers(0, 60, 400)
COLUMNS = {
    "U": LOG.user,
    "I": LOG["item"],
    "V": LOG.value,
    "T": LOG.time,
    "D": pd.to_datetime(LOG.time, unit="s"),
    "c": LOG["item"] % 7,  # a category
    "n": rng.integers(0, 9, 400),
    "w": rng.choice(["view", "buy"], 400),
    "-": ["-", ""] * 200,
    "k": np.arange(400),
}


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


def opened(content, **options):
    Path("log.csv").write_text(content)
    return Input.of("log.csv", **options).log(None, Path(), MemoryBudget())


def written(header, kinds):
    frame = pd.DataFrame({k: COLUMNS[kind] for k, kind in enumerate(kinds)})
    return (header and header + "\n") + frame.to_csv(index=False, header=False)


def entries(data):
    """Each pair's value, latest time and first time."""
    _, *times = zip(*timed_blocks(data, MemoryBudget()), strict=True)
    values = ratings_of(data)
    return dict(zip(values, zip(values.values(), *map(np.concatenate, times)), strict=True))  # noqa: B905


def as_counts(X, **options):
    return as_observations(X, MemoryBudget(), None, "counts", **options)


@pytest.mark.parametrize(
    ("header", "kinds"),
    [
        ("item_id,user_id,rating", "IUV"),
        ("userId,movieId,rating,timestamp", "UIVT"),
        ("Rating,ISBN,User-ID", "VIU"),
        ("user,item,timestamp", "UIT"),
        ("user,item,category_id", "UIc"),
        ("timestamp,visitorid,event,itemid,transaction_id", "TUwIn"),
        ("id,created_at,product_id,price,customer_id,quantity", "kDInUV"),
        ("user_id:token,item_id:token,rating:float,timestamp:float", "UIVT"),
        ("reviewerID,asin,overall,reviewTime,unixReviewTime", "UIVdT"),
        ("session_id,user_id,song,watch_time,release_date", "nUIVd"),
        (",film,user,stars", "kIUV"),
        ("index,a,b,c", "kUIV"),
        ("movie,judge,score", "IUV"),
        ("product,related_product", "UI"),
        ("a,b,c", "UIT"),
        ("a,b,c,d", "UIV-"),
        ("", "UIT"),
        ("", "UIDV"),
        ("", "DUI"),
        ("", "UIVT"),
    ],
)
def test_columns_are_found_by_name_and_content(header, kinds):
    log = opened(written(header, kinds.replace("d", "D")))
    [(table, roles)], kinds = log.tables, kinds.replace("D", "T")
    assert roles == tuple(kinds.index(x) if x in kinds else None for x in "UIVT")
    assert table.has_header == bool(header)


@pytest.mark.parametrize(
    ("header", "kinds", "message"),
    [
        ("user,artist,track", "UcI", "where to find the item"),
        ("a,b,c", "UIw", "where to find the user and the item"),
        ("user,item,plays,clicks", "UIVn", 'could be in column "plays" or "clicks"'),
        ("user,item,foo,bar", "UIVn", 'could be in column "foo" or "bar"'),
        ("user,item,shelf", "UIc", '"shelf" may hold values, or something else'),
        ("", "UIcT", "column 2 may hold values, or something else"),
        ("", "TUI", "column 0 could hold ids or times"),
    ],
)
def test_what_is_unclear_is_refused_with_the_choice(header, kinds, message):
    with pytest.raises(br.DataError, match=f"(?s){message}.*The columns are.*--triplets"):
        opened(written(header, kinds))
    chosen = [kinds.index("U"), kinds.index("I")]
    assert opened(written(header, kinds), triplets=chosen).tables[0][1].triplet == chosen


def test_one_of_two_times_must_be_named():
    content = written("user,item,created_at,updated_at", "UIDD")
    with pytest.raises(br.DataError, match=r'(?s)"created_at" or "updated_at".*--time'):
        opened(content)
    assert opened(content, time="Updated_At").tables[0][1] == (0, 1, None, 3)
    assert opened(content, time="none").tables[0][1] == (0, 1, None, None)


@pytest.mark.parametrize(
    ("content", "has_header"),
    [
        ("ann,fig\nann,pear\nbob,plum\n", False),
        ("ann,book,view\nbob,pear,view\n", False),
        ("u1,i9\nu2,i3\n", False),
        ("zoe,kiwi,2024-01-31\nann,fig,2024-02-01\n", False),
        ("who,what\nu1,i9\nu2,i3\n", True),
        ("who,what\nann,9\nbob,3\n", True),
        ("user,thing\nann,fig\n", True),
    ],
)
def test_a_first_line_of_words_is_judged_by_those_below(content, has_header):
    assert opened(content, triplets="0,1").tables[0][0].has_header == has_header


def test_a_first_line_that_could_be_either_is_refused():
    with pytest.raises(br.DataError, match=r"(?s)could be a header, or a pair.*--no-header"):
        opened("zoe,kiwi\nann,fig\nann,pear\n")


@pytest.mark.parametrize("line", ["NA,5", "3,NULL", r"\N,5"])
def test_a_mark_for_a_missing_id_is_no_id(line):
    Path("log.csv").write_text(f"user,item\n1,5\n{line}\n")
    with pytest.raises(br.DataError, match="stand for a missing one"):
        br.convert("log.csv", "log.zarr")
    Path("log.csv").write_text("user,item\nNA,5\nEU,5\n")
    assert br.convert("log.csv", "log.zarr").row_ids.tolist() == ["EU", "NA"]


def expected_clicks():
    groups = LOG[LOG.value > 0].groupby(["user", "item"])
    table = groups.agg(sum=("value", "sum"), latest=("time", "max"), first=("time", "min"))
    return dict(zip(table.index, table.itertuples(index=False, name=None), strict=True))


@pytest.mark.parametrize(
    "times",
    [
        LOG.time * 1000,
        COLUMNS["D"].dt.strftime("%Y%m%d"),
        COLUMNS["D"].dt.strftime("%d/%m/%Y"),
        COLUMNS["D"].dt.strftime("%b %d %Y %I:%M %p"),
        COLUMNS["D"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    ],
)
def test_times_are_seconds_however_they_are_written(times):
    data = as_counts(LOG.assign(time=times))
    assert entries(data) == expected_clicks()
    assert (data._times.column, data._times.are_dates) == ("time", True)


def test_a_late_date_settles_whether_the_day_comes_first():
    lines = "user,item,date\n" + "1,1,02/01/2024\n" * 6000
    with pytest.raises(br.DataError, match=r"(?s)day or the month first.*--date-format"):
        opened(lines)
    Path("log.csv").write_text(f"{lines}1,2,\n1,3,13/01/2024\n")
    found = entries(br.convert("log.csv", "log.zarr"))
    assert [(latest - START) / DAY for _, latest, _ in found.values()] == [1, 1, 12]
    Path("log.csv").write_text(f"{lines}1,3,13/01/2024\n1,2,soon\n")
    with pytest.raises(br.DataError, match=r'(?s)line 6003: "soon".*not a time.*--time none'):
        br.convert("log.csv", "other.zarr")


@pytest.mark.filterwarnings("ignore:.*ratings replaced")
def test_one_store_serves_as_ratings_and_as_clicks():
    LOG.to_csv("log.csv", index=False)
    with dask.config.set({"bigridge.block-size": 5000}):
        neutral = br.convert("log.csv", "log.zarr")
    clicks = br.convert("log.csv", "clicks.zarr", format="clicks")
    for given in (neutral, clicks, LOG, br.to_zarr("copy.zarr", neutral)):
        assert entries(as_counts(given)) == expected_clicks()
    some = {pair: x for pair, x in expected_clicks().items() if pair[0] >= 20}
    assert entries(as_counts(neutral[20:])) == some
    assert as_counts(neutral, time="none")._times is None
    latest = LOG.sort_values("time", kind="stable").groupby(["user", "item"]).value.last()
    assert ratings_of(neutral) == ratings_of(as_observations(LOG, MemoryBudget())) == dict(latest)


def test_a_stored_zero_is_no_click():
    X = sp.csr_array(([1.0, 0.0, 2.0], ([0, 0, 1], [0, 1, 1])))
    assert (as_counts(X).nnz, as_observations(X, MemoryBudget()).nnz) == (2, 3)
    shown = pd.read_csv(io.StringIO("user,item,clicked\na,x,yes\na,y,no\nb,y,Y\n"))
    assert ratings_of(as_counts(shown)) == {("a", "x"): 1, ("b", "y"): 1}


@pytest.mark.parametrize(
    "X",
    [
        LOG.to_numpy(),
        LOG.to_numpy(float),
        LOG.set_index("user"),
        LOG.groupby(["user", "item"]).value.sum(),
        LOG.astype({"user": float}).iloc[:, ::-1],
    ],
)
def test_a_log_in_another_form_is_the_same_log(X):
    data = as_counts(X)
    assert ratings_of(data) == {pair: x[0] for pair, x in expected_clicks().items()}
    assert data.row_ids.dtype == np.int64


def test_shuffled_line_numbers_are_not_taken_for_users():
    with pytest.raises(br.DataError, match="may only number the lines"):
        as_counts(np.column_stack([rng.permutation(400), LOG.user, LOG["item"]]))


@pytest.mark.filterwarnings("ignore:.*ratings replaced")
def test_workers_make_the_very_same_store(two_processes, tmp_path, monkeypatch):
    named = LOG.assign(user=LOG.user.map("user, {}".format))
    named[:200].to_csv("1.csv", index=False)
    named[200:300].to_parquet("2.parquet", index=False, row_group_size=30)
    named[300:].to_csv("3.csv.gz", index=False)
    with dask.config.set({"bigridge.block-size": 2000}):
        br.convert(tmp_path / "[123].*", tmp_path / "threads")
        monkeypatch.setattr(LineParser, "stage", None)
        monkeypatch.setattr("bigridge.formats.triplets.merging.as_block", None)
        monkeypatch.setattr("bigridge.engine.sorting.ExternalSort.sort_run", None)
        with dask.config.set(scheduler=two_processes):
            br.convert("[123].*", "workers")
    assert Container("workers").fingerprint == Container("threads").fingerprint


def test_what_a_piece_cannot_judge_is_read_from_the_start(cluster):
    lines = [f'"a\n{k}",x,1\n' for k in range(200)]
    Path("quoted.csv").write_text("user,item,n\n" + "".join(lines))
    Path("bad.csv").write_text("1,2,3\n" * 300 + "1,2,many\n")
    with dask.config.set({"bigridge.block-size": 500}):
        assert ratings_of(br.convert("quoted.csv", "quoted")) == {
            (f"a\n{k}", "x"): 1 for k in range(200)
        }
        with pytest.raises(br.DataError, match='line 301: "many"'):
            br.convert("bad.csv", "bad")
