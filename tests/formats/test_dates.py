from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bigridge as br
from tests.formats.converting import convert, dense, working_in

DAYS = pd.to_datetime(["1969-12-31", None, "1970-01-02", "1970-01-07"])
NAMES = ["t:days", "t:month=01", "t:month=12", "t:weekday=Wed", "t:weekday=Fri"]
X = [[-3, 0, 1, 1, 0], [0, 0, 0, 0, 0], [-1, 1, 0, 0, 1], [4, 1, 0, 1, 0]]


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


def read(cells, **options):
    pd.DataFrame({"t": cells, "y": 1}).to_csv("t.csv", index=False)
    return convert("t.csv", target="y", **options)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (DAYS, {"dates": "t"}),
        (DAYS.strftime("%Y/%m/%d").fillna("NA"), {"dates": ["T"]}),
        (DAYS.strftime("%Y%m%d"), {"dates": 0}),
        (
            ["1969-12-31T02:00+02:00", "", "1970-01-02 00:00", " 1970-01-07T00:00:00.0Z"],
            {"dates": "t"},
        ),
        (DAYS.strftime("%d.%m.%Y"), {"date_format": "%d.%m.%Y"}),
        (DAYS.strftime("%m/%d/%y"), {"date_format": "%m/%d/%y"}),
        (DAYS.strftime("%a %b %d %Y"), {"date_format": "%a %b %d %Y", "dates": "t"}),
    ],
)
def test_dates_in_text(cells, options):
    data = read(cells, **options)
    assert (data.column_ids.tolist(), dense(data)) == (NAMES, X)


@pytest.mark.parametrize(
    "cells", [DAYS, DAYS.date, DAYS.as_unit("s"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")]
)
def test_a_type_for_dates_needs_no_flag(cells):
    frame = pd.DataFrame({"t": cells})
    frame.assign(y=1).to_parquet("t.parquet")
    for data in (convert("t.parquet", target="y"), br.to_zarr("frame.zarr", frame)):
        assert (data.column_ids.tolist(), dense(data)) == (NAMES, X)


def test_the_calendar_is_that_of_pandas_whatever_the_batches():
    seconds = np.random.default_rng(0).integers(-(10**9), 2 * 10**9, 600)
    times = pd.to_datetime(seconds, unit="s")
    data = read(times, dates="t", block_size=10_000)
    parts = {"t:month": "%m", "t:weekday": "%a", "t:hour": "%H"}
    calendar = pd.DataFrame({name: times.strftime(code) for name, code in parts.items()})
    expected = pd.get_dummies(calendar, prefix_sep="=", dtype=float)
    expected["t:days"] = (seconds - seconds.sum() // 600) / 86_400
    found = pd.DataFrame(dense(data), columns=data.column_ids.tolist())
    pd.testing.assert_frame_equal(found, expected, check_like=True)


def test_a_model_extrapolates_to_later_dates_however_they_are_given():
    days = pd.date_range("2020-01-01", periods=1000)
    y = 0.1 * np.arange(1000) + 5 * (days.weekday == 5)
    frame = pd.DataFrame({"t": days.strftime("%d/%m/%Y"), "y": y})
    frame[:800].to_csv("t.csv", index=False)
    br.Ridge(1e-6).fit(convert("t.csv", target="y", date_format="%d/%m/%Y")).save("m.zarr")
    for later in (frame.t[800:], days[800:], days[800:].astype(str)):
        predictions = br.load_model("m.zarr").predict(pd.DataFrame({"t": later}))
        np.testing.assert_allclose(predictions, y[800:], atol=1e-3)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["01/02/2024"], {"dates": "t"}, '(?s)line 2: "01/02/2024".*"%d/%m/%Y" or "%m/%d/%Y"'),
        (["01.02.2024"], {}, "(?s)line 2.*--date-format"),
        (["2024-01-01", "2024-02-30"], {"dates": "t"}, 'line 3: "2024-02-30" .* not a valid date'),
        (["2024-01-01", "now"], {"dates": "t"}, 'line 3: "now"'),
        (["01/13/2024"], {"dates": "t", "date_format": "%d/%m/%Y"}, 'in the format "%d/%m/%Y"'),
        (["a"], {"date_format": "%d/%m/%Y"}, "(?s)no column looks like dates.*--dates"),
        (["a"], {"date_format": "dd/mm/yyyy"}, "date_format must"),
        (["a"], {"date_format": "%Q"}, "date_format must"),
        (["a"], {"dates": "t", "text": "t"}, "both --dates and --text"),
    ],
)
def test_refusals(cells, options, message):
    with pytest.raises(ValueError, match=message):
        read(cells, **options)
    assert not Path("out.zarr").exists()


@pytest.mark.parametrize(
    ("cell", "flag"), [("2024-01-05", "--dates"), ("01/02/2024", "--date-format")]
)
def test_without_a_flag_they_are_categories_with_a_hint(cell, flag):
    with pytest.warns(UserWarning, match=f"(?s)read as categories.*{flag}"):
        assert read([cell]).column_ids.tolist() == [f"t={cell}"]
    assert read([cell], categorical="t").column_ids.tolist() == [f"t={cell}"]


def test_a_format_with_minutes_for_months_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("d,y\n01/02/2024,1\n")
    with pytest.raises(ValueError, match="The month is %m"):
        br.convert(tmp_path / "t.csv", tmp_path / "a", target="y", date_format="%d/%M/%Y")
