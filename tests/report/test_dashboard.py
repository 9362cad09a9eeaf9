"""Fits on a real cluster, as its events, its spans and its dashboard in a browser show them."""

import json
import math
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import dask
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster, span
from playwright.sync_api import expect, sync_playwright

import bigridge as br
from bigridge.core import progress
from bigridge.report import dashboard, fit_status
from bigridge.report.live import page_address, shown_live

SECONDS = 60  # before a wait gives up
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ["--disable-quic", "--no-proxy-server", "--disable-background-networking"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

rng = np.random.default_rng(0)
X = scipy.sparse.random(200, 40, density=0.2, format="csr", random_state=rng)
y = rng.standard_normal(200)


def ridge():
    return br.Ridge(0.1, solver="cg", tol=1e-9)


def engine():
    return SimpleNamespace(shape=(3, 2), passes=0, nonzeros_read=0)


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=SECONDS) as response:
        return response.read().decode()


def until(condition):
    deadline = time.monotonic() + SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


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


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE) as browser,
    ):
        expect.set_options(timeout=1000 * SECONDS)
        yield browser


@pytest.fixture
def page(browser, client):
    with browser.new_page() as page:
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := page_address(client))
        yield page
        assert not errors
        assert set(requests) <= {address, f"{address}.json"}


def test_the_page_changes_during_a_fit(page):
    card, seen = page.locator("section").first, []

    def hold(event):
        if event.detail == "iteration 3":
            seen.append(event.measure.value)
        if event.detail in ("iteration 4", "iteration 9"):
            # Listeners run in the order that they began, so the page is one step behind this one.
            step = int(event.detail.split()[1]) - 1
            expect(card.locator(".detail")).to_have_text(f"iteration {step}")
            expect(card.locator(".state")).to_have_text("running")
            expect(card.locator(".phase")).to_have_text("Fitting")
            assert len(card.locator("polyline").get_attribute("points").split()) == step
            assert card.locator(".rate").inner_text()[0].isdigit()
            seen.append(card.locator("figcaption b").inner_text())
            seen.append(card.locator(".left").inner_text())

    with progress.listening(hold):
        model = ridge().fit(X, y)
    error, shown, _, shown_later, left = seen
    assert float(shown) == pytest.approx(error, rel=0.06)
    assert float(shown_later) < float(shown)
    assert left.endswith(" s")
    expect(card.locator(".state")).to_have_text("done")
    expect(card.locator(".passes")).to_have_text(str(model.convergence_.passes))


def test_the_page_shows_names_as_text_and_errors_on_a_log_scale(page):
    name, work = "<img src=x onerror=alert(1)> &amp; </script>", engine()
    with shown_live(name, work):
        for work.passes, error in enumerate([math.inf, 1.0, 1e-3, 1e-6, 0.0]):
            progress.report(name, None, name, progress.Measure("error", error))
            progress.report(name, None, name, progress.Measure("validation RMSE", 0.875))
        card = page.locator("section").first
        for part in (".name", ".phase", ".detail"):
            expect(card.locator(part)).to_have_text(name)
    expect(card.locator(".state")).to_have_text("done")
    expect(card.locator("figcaption", has_text="Validation RMSE by sweep")).to_contain_text("0.875")
    line = card.locator("figure", has_text="Error by pass").locator("polyline")
    top, middle, bottom = (float(at.split(",")[1]) for at in line.get_attribute("points").split())
    assert middle - top == pytest.approx(bottom - middle)
    assert top < middle


def test_the_dashboard_links_to_the_page_once(client):
    with Client(client.cluster, set_as_default=False) as second:
        assert page_address(second) == page_address(client)
    assert page_address(client).endswith("/behind/proxy/bigridge")
    status = page_address(client).removesuffix("bigridge") + "status"
    assert fetch(status).count('href="bigridge"') == 1


def test_events_follow_the_fit_at_a_bounded_rate(client):
    earlier, started = client.get_events("bigridge"), time.monotonic()
    model = ridge().fit(X, y)
    *_, last = events = events_until_the_end(client, earlier)
    assert len(events) <= 2 + 2 * (time.monotonic() - started)
    assert (last["name"], last["state"]) == ("Ridge", "done")
    assert last["passes"] == model.convergence_.passes
    read = last["nonzeros_per_second"] * last["seconds"]
    assert read == pytest.approx(X.nnz * last["passes"], rel=0.2)
    errors = [error for event in events for _, error, _ in event["points"].get("error", ())]
    assert errors[-1] <= model.tol < errors[0]


@pytest.mark.parametrize(("error", "state"), [(KeyboardInterrupt, "stopped"), (OSError, "failed")])
def test_the_last_event_says_how_a_fit_ended(client, error, state):
    earlier = client.get_events("bigridge")
    with pytest.raises(error), shown_live("Ridge", engine()):
        raise error
    assert events_until_the_end(client, earlier)[-1]["state"] == state


def test_time_left_and_rate_follow_from_the_steps_so_far(monkeypatch):
    monkeypatch.setattr(fit_status, "time", SimpleNamespace(monotonic=lambda: now))
    now, work = 0.0, engine()
    status = fit_status.FitStatus("Ridge", work)
    for step in (1, 2, 3):
        now, work.nonzeros_read = 10.0 * step, 500 * step
        status(progress.Progress("Fitting", step / 10, ""))
    now += 5
    event = status.next_event("running")
    assert (event["seconds_left"], event["nonzeros_per_second"]) == pytest.approx((65, 50))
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
    fits, work = dashboard.Fits(), engine()
    status = fit_status.FitStatus("long", work)
    for work.passes in range(1, 20_001):
        status(progress.Progress("Fitting", None, "", progress.Measure("error", 1 / work.passes)))
        if work.passes % 100 == 0:
            fits.log_event("bigridge", event := status.next_event("running"))
            assert len(event["points"]["error"]) <= 16
    for _ in range(100):
        fits.log_event("bigridge", fit_status.FitStatus("short", work).next_event("done"))

    long, *others = fits.shown()
    passes = [point[0] for point in long["curves"]["error"]]
    assert (passes[0], passes[-1], len(others)) == (1, 20_000, dashboard.MOST_FITS - 1)
    assert len(passes) <= dashboard.MOST_POINTS
    assert np.diff(passes).max() < 500
    long["heard"] -= dashboard.SILENT_SECONDS + 1
    assert fits.shown()[-1]["state"] == "silent"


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
                [fit] = until(lambda: json.loads(fetch(f"{page_address(client)}.json"))["fits"])
        finally:
            scheduler.kill()
    assert fit["name"] == "Ridge"


def test_a_fit_does_not_depend_on_the_page_or_the_events(prefixed, monkeypatch):
    expected = ridge().fit(X, y).coef_
    monkeypatch.delattr(prefixed.cluster.scheduler, "http_application")
    with Client(prefixed.cluster) as client:
        monkeypatch.setattr(client, "log_event", None)
        assert page_address(client) is None
        np.testing.assert_allclose(ridge().fit(X, y).coef_, expected, atol=1e-7)
