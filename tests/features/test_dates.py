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
        (DAYS, {}),
        (DAYS.strftime("%Y/%m/%d").fillna("NA"), {"dates": ["T"]}),
        (DAYS.strftime("%Y%m%d"), {}),
        (["1969-12-31T00:00+00:00", "", "1970-01-02 00:00", " 1970-01-07T00:00:00.0Z"], {}),
        (["31 Dec 1969", "unknown", "January 2nd, 1970", "Wed Jan  7 00:00:00 1970"], {}),
        (["12/31/1969 12:00 AM", "9999-12-31", "1/2/1970 12:00 AM", "1/7/1970 12:00 am"], {}),
        (DAYS.strftime("%d.%m.%Y").fillna("01.01.1900"), {}),
        (DAYS.strftime("%d-%b-%y").fillna("0000-00-00"), {}),
        (DAYS.strftime("%d/%m/%y").fillna("31/02/70"), {}),
        (DAYS.strftime("%d.%m.%Y"), {"date_format": "%d.%m.%Y"}),
        (DAYS.strftime("%m/%d/%y"), {"date_format": "%m/%d/%y"}),
        (DAYS.strftime("%a %b %d %Y"), {"date_format": "%a %b %d %Y", "dates": "t"}),
    ],
)
def test_dates_in_text(cells, options):
    data = read(cells, **options)
    assert (data.column_ids.tolist(), dense(data)) == (NAMES, X)


@pytest.mark.parametrize(
    "cells", [DAYS, DAYS.date, DAYS.as_unit("s"), DAYS.tz_localize("Asia/Tokyo")]
)
def test_a_type_for_dates_needs_no_flag(cells):
    frame = pd.DataFrame({"t": cells})
    frame.assign(y=1).to_parquet("t.parquet")
    for data in (convert("t.parquet", target="y"), br.to_zarr("frame.zarr", frame)):
        assert (data.column_ids.tolist(), dense(data)) == (NAMES, X)


def test_a_period_stands_for_its_start():
    assert dense(br.to_zarr("frame.zarr", pd.DataFrame({"t": DAYS.to_period("D")}))) == X


def test_the_calendar_is_local_and_the_time_is_not():
    times = pd.to_datetime(["2024-01-01 08:00", "2024-06-30 20:00"]).tz_localize("Asia/Kolkata")
    for cells in (times, times.astype(str), times.strftime("%a, %d %b %Y %I:%M %p %z")):
        data = br.convert(pd.DataFrame({"t": cells}), "out.zarr", overwrite=True)
        first, second = (data.column_ids[np.equal(row, 1)].tolist() for row in dense(data))
        assert first == ["t:month=01", "t:weekday=Mon", "t:hour=08"]
        assert second == ["t:month=06", "t:weekday=Sun", "t:hour=20"]
        assert data.time.tolist() == [time.timestamp() for time in times]


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%y", "%y-%m-%d", "%d-%m-%y", "%Y%m%d%H%M"])
def test_a_late_cell_settles_the_order_and_new_data_keeps_it(spelling):
    days = pd.date_range("2024-03-01", periods=13).repeat(1000)
    data = read(days.strftime(spelling))
    assert data.time.tolist() == [day.timestamp() for day in days]
    new = pd.DataFrame({"t": days[[1000]].strftime(spelling)})
    assert dense(br.convert(new, "new.zarr", like=data)) == dense(data[[1000]])


def test_new_data_may_settle_another_order_and_its_strays_are_counted():
    data = read(["13/01/2024", "14/02/2024"])
    new = pd.DataFrame({"t": ["01/13/2024", "02/14/2024", "2099-12-31"]})
    with pytest.warns(UserWarning, match='count as gaps: 1, such as "2099-12-31"'):
        found = dense(br.convert(new, "new.zarr", like=data))
    assert found == [*dense(data), [0] * data.shape[1]]


@pytest.mark.parametrize(
    "cells", [["1.2.10", "1.3.11"], ["10.0.0.1", "10.0.0.2"], ["9:30", "8:00"]]
)
def test_what_only_resembles_a_date_is_a_category(cells):
    assert read(cells).column_ids.tolist() == [f"t={cell}" for cell in sorted(cells)]


def test_the_time_is_the_date_by_which_rows_are_sorted_unless_another_is_named():
    days = pd.date_range("2020-01-01", periods=3)
    frame = pd.DataFrame({"born": days[[1, 0, 2]], "sold": days, "week": [7, 9, None]})
    data = br.convert(frame, "a.zarr")
    assert data.time.tolist() == [day.timestamp() for day in days]
    data = br.convert(frame, "b.zarr", time="week", drop="week")
    np.testing.assert_array_equal(data.time, [7, 9, np.nan])
    assert data._columns.encoding.is_time_named
    assert "week" not in data.column_ids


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
        (["01/01/2024", "03/02/2024"], {}, '(?s)line 3: "03/02/2024".*--date-format'),
        (["01-02-03", "04-05-06", "07-08-09"], {}, "--date-format"),
        (["a", "now"], {"dates": "t"}, 'line 2: "a" .* not a valid date'),
        ([f"{x}/2024" for k in (13, 14, 15) for x in (f"{k}/1", f"1/{k}")], {}, "--date-format"),
        (["a"], {"time": "t"}, "--time.*needs dates or numbers"),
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


def test_a_format_with_minutes_for_months_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("d,y\n01/02/2024,1\n")
    with pytest.raises(ValueError, match="The month is %m"):
        br.convert(tmp_path / "t.csv", tmp_path / "a", target="y", date_format="%d/%M/%Y")
