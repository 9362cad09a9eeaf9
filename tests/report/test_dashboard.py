"""Fits on a real cluster, as its events, its spans and the page's feed show them."""

import json
import subprocess
import sys
import time
from types import SimpleNamespace

import dask
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster, span

import bigridge as br
from bigridge.core import progress
from bigridge.report import dashboard, fit_status
from bigridge.report.live import dashboard_link, shown_live
from tests.report.browsing import SECONDS, fetch, until

rng = np.random.default_rng(0)
X = scipy.sparse.random(200, 40, density=0.2, format="csr", random_state=rng)
y = rng.standard_normal(200)


def ridge():
    return br.Ridge(0.1, solver="cg", tol=1e-9)


def engine():
    return SimpleNamespace(shape=(3, 2), passes=0, nonzeros_read=0)


def following(name, work):
    status = fit_status.FitStatus(name)
    status.follow(name, work)
    return status


def events_until_the_end(client, earlier):
    """The events of the one fit whose id is not among the earlier events."""
    known = {event["fit"] for _, event in earlier}

    def ended():
        events = [event for _, event in client.get_events("bigridge") if event["fit"] not in known]
        return events and events[-1]["state"] != "running" and events

    return until(ended)


@pytest.fixture(scope="module")
def prefixed():
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"http_prefix": "/behind/proxy"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(prefixed):
    with prefixed.as_current(), dask.config.set(scheduler=prefixed):
        yield prefixed


def test_the_dashboard_links_to_the_page_once(client):
    with Client(client.cluster, set_as_default=False) as second:
        assert dashboard_link(second) == dashboard_link(client)
    assert dashboard_link(client).endswith("/behind/proxy/bigridge")
    status = dashboard_link(client).removesuffix("bigridge") + "status"
    assert fetch(status).count('href="bigridge"') == 1


def test_events_follow_the_fit_at_a_bounded_rate(client):
    earlier, started = client.get_events("bigridge"), time.monotonic()
    model = ridge().fit(X, y)
    *_, last = events = events_until_the_end(client, earlier)
    assert len(events) <= 2 + 2 * (time.monotonic() - started)
    assert (last["name"], last["state"]) == ("Ridge", "done")
    assert last["passes"] == model.convergence_.passes
    assert last["nonzeros_per_second"] * last["seconds"] >= X.nnz * last["passes"]
    errors = [error for event in events for _, error, _ in event["points"].get("error", ())]
    assert errors[-1] <= model.tol < errors[0]


@pytest.mark.parametrize(
    ("error", "state", "reason"),
    [
        (KeyboardInterrupt(), "stopped", "Interrupted."),
        (MemoryError(), "failed", "MemoryError"),
        (OSError("caf\udce9.csv"), "failed", r"OSError: caf\udce9.csv"),
        (ValueError("x" * 10**6), "failed", "ValueError: ".ljust(1000, "x") + "…"),
    ],
    ids=["Ctrl-C", "no message", "a name that is not UTF-8", "a long message"],
)
def test_the_last_event_says_how_a_fit_ended(client, error, state, reason):
    earlier = client.get_events("bigridge")
    with pytest.raises(type(error)), shown_live("Ridge", engine()):
        raise error
    last = events_until_the_end(client, earlier)[-1]
    assert (last["state"], last["reason"]) == (state, reason)


def test_what_a_path_solves_on_request_is_not_taken_for_its_fit(client):
    path = br.ridge_path(X, y, alphas=[1.0, 10.0])
    judged = client.get_events("bigridge-convergence")
    assert judged[-1][1]["fit"] == client.get_events("bigridge")[-1][1]["fit"]
    path.at_norm(path.norms.mean())
    assert client.get_events("bigridge-convergence") == judged


def test_time_left_and_rate_follow_from_the_steps_so_far(monkeypatch):
    monkeypatch.setattr(fit_status, "time", SimpleNamespace(monotonic=lambda: now, time=time.time))
    now, work = 0.0, engine()
    status = following("Ridge", work)
    for step in (1, 2, 3):
        now, work.nonzeros_read = 10.0 * step, 500 * step
        status(progress.Progress("Fitting", step / 10, ""))
    now += 5
    event = status.next_event("running")
    assert (event["seconds_left"], event["nonzeros_per_second"]) == pytest.approx((65, 50))
    assert status.next_event("done")["nonzeros_per_second"] == pytest.approx(1500 / 35)
    status(progress.Progress("Another phase", 0.5, ""))
    assert status.next_event("running")["seconds_left"] is None


def test_tasks_have_readable_names_in_spans_that_do_not_grow(client):
    scheduler = client.cluster.scheduler
    spans = scheduler.extensions["spans"].spans_search_by_name
    ridge().fit(X, y)
    [fits] = spans["bigridge", "Ridge"]
    before = len(fits.groups)
    steps = ridge().fit(X, y).n_iter_
    assert spans["bigridge", "Ridge"] == [fits]
    assert len(fits.groups) - before < 12 < steps
    assert {"bigridge-load", "bigridge-gram-product"} <= {group.name for group in fits.groups}
    assert all(name.replace("-", "").isalpha() for name in scheduler.task_prefixes)

    with span("mine"):
        ridge().fit(X, y)
    assert spans["mine", "bigridge", "Ridge"]


def test_the_page_keeps_a_bounded_amount_over_many_passes_and_fits():
    scheduler = SimpleNamespace(workers={"one"}, running={"one"})
    fits, work = dashboard.Fits(scheduler), engine()
    status = following("long", work)
    for work.passes in range(1, 20_001):
        status(progress.Progress("Fitting", None, "", progress.Measure("error", 1 / work.passes)))
        if work.passes % 100 == 0:
            fits.log_event("bigridge", event := status.next_event("running"))
            assert len(event["points"]["error"]) <= 16
    fits.log_event("bigridge", following("another's", work).next_event("done") | {"client": "b"})
    for _ in range(100):
        fits.log_event("bigridge", following("short", work).next_event("done"))

    long, *others = fits.shown()
    passes = [point[0] for point in long["curves"]["error"]]
    assert (passes[0], passes[-1], len(others)) == (1, 20_000, dashboard.MOST_FITS - 1)
    assert others[-1]["name"] == "another's"
    assert len(passes) <= dashboard.MOST_POINTS
    assert np.diff(passes).max() < 500
    fits._fits[status.id]["heard"] -= dashboard.SILENT_SECONDS + 1
    assert fits.shown()[-1]["status"] == "silent"


BARE_SCHEDULER = """
import sys
sys.modules["bigridge"] = sys.modules["bokeh"] = None
from distributed import LocalCluster

with LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0") as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


def test_a_scheduler_without_bigridge_or_bokeh_serves_the_page():
    command = [sys.executable, "-c", BARE_SCHEDULER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scheduler:
        try:
            with Client(scheduler.stdout.readline().decode().strip(), timeout=SECONDS) as client:
                with shown_live("Ridge", engine()):
                    pass
                [fit] = until(lambda: json.loads(fetch(f"{dashboard_link(client)}.json"))["fits"])
        finally:
            scheduler.kill()
    assert fit["name"] == "Ridge"


def test_a_fit_does_not_depend_on_the_page_or_the_events(prefixed, monkeypatch):
    expected = ridge().fit(X, y).coef_
    monkeypatch.delattr(prefixed.cluster.scheduler, "http_application")
    with Client(prefixed.cluster) as client:
        monkeypatch.setattr(client, "log_event", None)
        assert dashboard_link(client) is None
        np.testing.assert_allclose(ridge().fit(X, y).coef_, expected, atol=1e-7)
