"""What a browser shows of real fits, in each state that they can be in."""

import math
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from types import SimpleNamespace

import dask
import numpy as np
import pytest
import scipy.sparse
from playwright.sync_api import expect
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from bigridge.core import progress
from bigridge.core.stopping import Stopped, Supervisor, supervisor
from bigridge.report.live import shown_live
from tests.report.browsing import SECONDS, chromium, opened, reverse_proxy, small_cluster

MARKUP = "<img src=x onerror=alert(1)> &amp; </script>"

rng = np.random.default_rng(0)
X = scipy.sparse.random(200, 40, density=0.2, format="csr", random_state=rng)
y = rng.standard_normal(200)


def ridge(**options):
    return br.Ridge(0.1, solver="cg", tol=1e-9, **options)


def at_iteration(number, action):
    return progress.listening(lambda event: event.detail == f"iteration {number}" and action())


def newest_fit(page, status):
    card = page.locator("section").first
    expect(card.locator(".status")).to_have_text(status)
    return card


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def client():
    with small_cluster() as client:
        yield client


@pytest.fixture
def page(browser, client):
    with opened(browser, br.dashboard_link(client)) as page:
        yield page


def test_a_fit_waits_for_a_worker_on_a_page_that_was_there_before_it(browser):
    with (
        ThreadPoolExecutor() as background,
        small_cluster(n_workers=0) as client,
        opened(browser, br.dashboard_link(client)) as page,
    ):
        expect(page.locator("#notice")).to_contain_text("No fit yet")
        expect(page.locator("#workers")).to_have_text("0 workers")
        fit = background.submit(ridge().fit, X, y)
        card = newest_fit(page, "waiting for workers")
        expect(card.locator(".reason")).to_have_text("The cluster has no worker.")
        expect(page.locator("#notice")).to_be_hidden()

        client.cluster.scale(1)
        assert fit.result(SECONDS).convergence_.converged
        newest_fit(page, "converged")
        expect(page.locator("#workers")).to_have_text("1 worker")


def test_a_fit_waits_while_its_only_worker_is_paused(page, client):
    [worker] = client.cluster.workers.values()

    def pause_for_a_while():
        usual = worker.memory_manager.memory_pause_fraction
        worker.memory_manager.memory_pause_fraction = 1e-9
        expect(newest_fit(page, "waiting for workers").locator(".reason")).to_contain_text("paused")
        worker.memory_manager.memory_pause_fraction = usual
        newest_fit(page, "running")

    with at_iteration(2, pause_for_a_while):
        ridge().fit(X, y)
    newest_fit(page, "converged")


def test_the_page_changes_during_a_fit_until_it_has_converged(page):
    card, seen = page.locator("section").first, []

    def hold(event):
        if event.detail == "iteration 3":
            seen.append(event.measure.value)
        if event.detail in ("iteration 4", "iteration 9"):
            # Listeners run in the order that they began, so the page is one step behind this one.
            step = int(event.detail.split()[1]) - 1
            expect(card.locator(".detail")).to_have_text(f"iteration {step}")
            expect(card.locator(".status")).to_have_text("running")
            expect(card.locator(".phase")).to_have_text("Fitting")
            expect(card.locator(".bar")).to_be_visible()
            assert len(card.locator("polyline").get_attribute("points").split()) == step
            assert card.locator(".rate").inner_text()[0].isdigit()
            seen.append(card.locator("figcaption b").inner_text())
            seen.append(card.locator(".left").inner_text())

    with progress.listening(hold):
        record = ridge().fit(X, y).convergence_
    error, shown, _, shown_later, left = seen
    assert float(shown) == pytest.approx(error, rel=0.06)
    assert float(shown_later) < float(shown)
    assert left.endswith(" s")
    newest_fit(page, "converged")
    expect(card.locator(".reason")).to_contain_text(f"1e-09, with an error of {record.error:.2g}")
    expect(card.locator(".passes")).to_have_text(str(record.passes))


def test_a_fit_that_stops_short_shows_its_warning_and_no_full_bar(page):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as warned:
        ridge(max_iter=3).fit(X, y)
    card = newest_fit(page, "not converged")
    expect(card.locator(".reason")).to_have_text(str(warned[0].message))
    expect(card.locator(".bar")).to_be_hidden()


def test_a_fit_that_had_no_tolerance_to_meet_claims_none(page):
    br.EASE(alpha=1.0).fit(X)
    br.ImplicitALS(2, alpha=1.0, confidence=1.0, tol=0, max_iter=2).fit(X)
    expect(page.locator(".name")).to_have_text(["ImplicitALS", "EASE"])
    expect(page.locator(".status")).to_have_text(["finished", "finished"])


def test_a_stopped_fit_says_how_far_it_got_and_where_it_was_saved(page, tmp_path):
    # Not by a real signal, as importing dask-jobqueue replaces the handler.
    ctrl_c = at_iteration(3, lambda: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt), ctrl_c:
        ridge().fit(X, y)
    card = newest_fit(page, "stopped")
    expect(card.locator(".reason")).to_have_text("Interrupted.")
    expect(card.locator(".doing")).to_have_text("Got as far as: Fitting iteration 2")

    context, watcher = copy_context(), Supervisor(wants_stop=True)
    context.run(supervisor.set, watcher)
    with pytest.raises(Stopped):
        context.run(ridge(checkpoint=tmp_path).fit, X, y)
    expect(card.locator(".reason")).to_contain_text(f"saved in {tmp_path}")
    newest_fit(page, "stopped")


def test_a_failed_fit_gives_its_reason_as_text(page, tmp_path):
    data = br.to_zarr(store := tmp_path / "<img src=x onerror=alert(1)> &amp;", X, y)
    for chunk in store.glob("*/data/c/*"):
        chunk.write_bytes(b"damaged")
    with pytest.raises(br.DataError, match="onerror") as raised:
        ridge().fit(data)
    card = newest_fit(page, "failed")
    expect(card.locator(".reason")).to_have_text(f"DataError: {raised.value}")
    assert page.locator("img").count() == 0


def test_the_page_shows_names_as_text_and_errors_on_a_log_scale(page):
    work = SimpleNamespace(shape=(3, 2), passes=0, nonzeros_read=0)
    with shown_live(MARKUP, work):
        for work.passes, error in enumerate([math.inf, 1.0, 1e-3, 1e-6, 0.0]):
            progress.report(MARKUP, None, MARKUP, progress.Measure("error", error))
            progress.report(MARKUP, None, MARKUP, progress.Measure("validation RMSE", 0.875))
        for part in (".name", ".phase", ".detail"):
            expect(page.locator(part)).to_have_text(MARKUP)
    card = newest_fit(page, "finished")
    expect(card.locator("figcaption", has_text="Validation RMSE by sweep")).to_contain_text("0.875")
    line = card.locator("figure", has_text="Error by pass").locator("polyline")
    top, middle, bottom = (float(at.split(",")[1]) for at in line.get_attribute("points").split())
    assert middle - top == pytest.approx(bottom - middle)
    assert top < middle


# The real command, which waits for a line of input before its fit and in its third iteration.
HELD_COMMAND = """
import sys
from bigridge.cli.main import main
from bigridge.core import progress
from bigridge.models.job import Job

def held(self, *arguments, start=Job.__init__, **options):
    sys.stdin.readline()
    start(self, *arguments, **options)

Job.__init__ = held
with progress.listening(lambda event: event.detail == "iteration 3" and sys.stdin.readline()):
    main()
"""


@contextmanager
def command_in_mid_fit(browser, folder, where):
    """Its process, and the page at the address that it printed before the fit."""
    br.to_zarr(folder / "data", X, y)
    arguments = f"fit data --out model --alpha 0.1 --solver cg --max-iter 5 {where}".split()
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "bufsize": 1}
    command = [sys.executable, "-c", HELD_COMMAND, *arguments]
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Dashboard: "))
            with opened(browser, line.split()[1]) as page:
                expect(page.locator("#notice")).to_contain_text("No fit yet")
                print(file=process.stdin)
                expect(page.locator(".detail")).to_have_text("iteration 2")
                newest_fit(page, "running")
                yield process, page
        finally:
            process.kill()


def test_the_fit_of_a_killed_command_is_lost(browser, client, tmp_path):
    where = f"--scheduler {client.scheduler.address}"
    with command_in_mid_fit(browser, tmp_path, where) as (process, page):
        process.kill()
        expect(newest_fit(page, "lost").locator(".reason")).to_contain_text("killed")


@pytest.mark.slow
@pytest.mark.parametrize(("is_killed", "status"), [(True, "unknown"), (False, "not converged")])
def test_the_page_outlives_the_cluster_of_a_command(is_killed, status, browser, tmp_path):
    where = "--workers 1 --dashboard 127.0.0.1:0"
    with command_in_mid_fit(browser, tmp_path, where) as (process, page):
        process.kill() if is_killed else process.stdin.close()
        expect(page.locator("#notice")).to_contain_text("The scheduler does not answer")
        newest_fit(page, status)


@pytest.mark.parametrize(
    ("http_prefix", "passed_on_as"),
    [("/", "/"), ("/team/dask", "")],
    ids=["the proxy strips its prefix", "Dask is given the prefix"],
)
def test_the_page_works_behind_a_proxy(http_prefix, passed_on_as, browser, tmp_path):
    with ExitStack() as cluster:
        client = cluster.enter_context(small_cluster(http_prefix=http_prefix))
        target = f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}{passed_on_as}"
        with (
            reverse_proxy(tmp_path, "/team/dask", target) as root,
            dask.config.set({"distributed.dashboard.link": f"{root}/status"}),
            opened(browser, br.dashboard_link(client)) as page,
        ):
            assert page.url == f"{root}/bigridge"
            expect(page.locator("#notice")).to_contain_text("No fit yet")
            links = page.locator("nav a").evaluate_all("links => links.map(link => link.href)")
            assert [page.request.get(link).status for link in links] == [200, 200]
            assert 'href="bigridge"' in page.request.get(f"{root}/status").text()

            # The cluster closes as soon as the fit ends, and the proxy then answers in its place.
            ridge().fit(X, y)
            cluster.close()
            expect(page.locator("#notice")).to_contain_text("The scheduler does not answer")
            newest_fit(page, "converged")
