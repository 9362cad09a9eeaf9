"""What a browser shows of real fits, in each state that they can be in."""

import math
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from datetime import datetime
from types import SimpleNamespace

import dask
import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from bigridge.cli import fitting
from bigridge.core import progress
from bigridge.core.stopping import Stopped, Supervisor, supervisor
from bigridge.report.live import shown_live
from tests.cli.invoking import run
from tests.report.browsing import SECONDS, fetch, opened, reverse_proxy, small_cluster, until

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> &amp; </script>"

rng = np.random.default_rng(0)
X = scipy.sparse.random(200, 40, density=0.2, format="csr", random_state=rng)
y = rng.standard_normal(200)


def ridge(**options):
    return br.Ridge(0.1, solver="cg", tol=1e-9, **options)


def at_iteration(number, action):
    return progress.listening(lambda event: event.detail == f"iteration {number}" and action())


def newest_fit(page, status):
    """Wait until it has this status. Returns a function that reads a part of its card."""
    until(lambda: page.text("section:first-child .status") == status)
    return lambda part: page.text(f"section:first-child {part}")


def line_in(page, selector):
    [points] = page.each(f"{selector} polyline", "x => x.getAttribute('points')")
    return [float(point.split(",")[1]) for point in points.split()]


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
        page.shows("#notice", "No fit yet")
        assert page.text("#workers") == "0 workers"
        fit = background.submit(ridge().fit, X, y)
        assert newest_fit(page, "waiting for workers")(".reason") == "The cluster has no worker."
        assert page.texts("#notice") == []

        client.cluster.scale(1)
        assert fit.result(SECONDS).convergence_.converged
        newest_fit(page, "converged")
        assert page.text("#workers") == "1 worker"


def test_a_fit_waits_while_its_only_worker_is_paused(page, client):
    [worker] = client.cluster.workers.values()

    def pause_for_a_while():
        usual = worker.memory_manager.memory_pause_fraction
        worker.memory_manager.memory_pause_fraction = 1e-9
        assert "paused" in newest_fit(page, "waiting for workers")(".reason")
        worker.memory_manager.memory_pause_fraction = usual
        newest_fit(page, "running")

    with at_iteration(2, pause_for_a_while):
        ridge().fit(X, y)
    newest_fit(page, "converged")


def test_the_page_changes_during_a_fit_until_it_has_converged(page):
    seen = []

    def hold(event):
        if event.detail == "iteration 3":
            seen.append(event.measure.value)
        if event.detail in ("iteration 4", "iteration 9"):
            # Listeners run in the order that they began, so the page is one step behind this one.
            step = int(event.detail.split()[1]) - 1
            page.shows(".detail", f"iteration {step}")
            card = newest_fit(page, "running")
            assert (card(".phase"), len(page.texts(".bar"))) == ("Fitting", 1)
            assert len(line_in(page, "figure")) == step
            assert card(".rate")[0].isdigit()
            assert "ended" not in card(".times")
            seen.extend([card("figcaption b"), card(".left")])

    with progress.listening(hold):
        record = ridge().fit(X, y).convergence_
    error, shown, _, shown_later, left = seen
    assert float(shown) == pytest.approx(error, rel=0.06)
    assert float(shown_later) < float(shown)
    assert left.endswith(" s")
    card = newest_fit(page, "converged")
    assert f"1e-09, with an error of {record.error:.2g}" in card(".reason")
    assert card(".passes") == str(record.passes)


def test_a_fit_claims_no_tolerance_that_it_did_not_meet(page):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as warned:
        ridge(max_iter=3).fit(X, y)
    assert newest_fit(page, "not converged")(".reason") == str(warned[0].message)
    assert page.texts(".bar") == []

    br.EASE(alpha=1.0).fit(X)
    br.ImplicitALS(2, alpha=1.0, confidence=1.0, tol=0, max_iter=2).fit(X)
    until(lambda: page.texts(".status") == ["finished", "finished", "not converged"])
    assert page.texts(".name") == ["ImplicitALS", "EASE", "Ridge"]


def test_a_stopped_fit_says_how_far_it_got_and_where_it_was_saved(page, tmp_path):
    # Not by a real signal, as importing dask-jobqueue replaces the handler.
    ctrl_c = at_iteration(3, lambda: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt), ctrl_c:
        ridge().fit(X, y)
    card = newest_fit(page, "stopped")
    assert card(".reason") == "Interrupted."
    assert card(".doing") == "Got as far as: Fitting iteration 2"

    context, watcher = copy_context(), Supervisor(wants_stop=True)
    context.run(supervisor.set, watcher)
    with pytest.raises(Stopped):
        context.run(ridge(checkpoint=tmp_path).fit, X, y)
    page.shows(".reason", f"saved in {tmp_path}")
    newest_fit(page, "stopped")


def test_a_failed_fit_gives_its_reason_and_its_data_as_text(page, tmp_path):
    data = br.to_zarr(store := tmp_path / "<img src=x onerror=alert(1)> &amp;", X, y)
    for chunk in store.glob("*/data/c/*"):
        chunk.write_bytes(b"damaged")
    with pytest.raises(br.DataError, match="onerror") as raised:
        ridge().fit(data)
    card = newest_fit(page, "failed")
    assert card(".reason").split() == f"DataError: {raised.value}".split()
    assert card(".data") == str(store)
    assert page.texts("img") == []


def test_the_page_shows_names_as_text_and_errors_on_a_log_scale(page):
    work = SimpleNamespace(shape=(3, 2), passes=0, nonzeros_read=0)
    with shown_live(MARKUP, work):
        for work.passes, error in enumerate([math.inf, 1.0, 1e-3, 1e-6, 0.0]):
            progress.report(MARKUP, None, MARKUP, progress.Measure("error", error))
            progress.report(MARKUP, None, MARKUP, progress.Measure("validation RMSE", 0.875))
        for part in (".name", ".phase", ".detail"):
            page.shows(part, MARKUP)
    assert "Validation RMSE by sweep: 0.875" in newest_fit(page, "finished")("figcaption")
    top, middle, bottom = line_in(page, "[aria-label^='Error by pass']")
    assert middle - top == pytest.approx(bottom - middle)
    assert top < middle


@pytest.mark.usefixtures("folder")
def test_a_command_has_one_card_from_its_start_to_its_true_end(page, client, monkeypatch):
    np.savetxt("houses.csv", np.c_[X[:, :3].toarray(), y], delimiter=",", header="a,b,c,y")
    command = f"fit houses.csv --cv 3 --out model --scheduler {client.scheduler.address} --target"
    run(f"{command} absent", 2)
    card = newest_fit(page, "failed")
    assert (card(".name"), card(".data")) == ("bigridge fit", "houses.csv")
    assert "absent" in card(".reason")

    def fail_to_save(*arguments, **options):
        page.shows(".phase", "Saving")
        newest_fit(page, "running")
        moments.append(time.time())
        raise OSError(28, "No space left on device")

    moments = [time.time()]
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "save_model", fail_to_save)
        run(f"{command} y", 1)
    moments.append(time.time())
    until(lambda: page.texts(".status") == ["failed", "failed"])
    assert (card(".name"), card(".doing")) == ("RidgeCV", "Got as far as: Saving")
    assert "No space left" in card(".reason")
    day, start, end = card(".times").removeprefix("Started ").replace("ended ", "").split(", ")[:3]
    began, saved, ended = (f"{datetime.fromtimestamp(x):%H:%M:%S}" for x in moments)
    assert int(day.split()[0]) == datetime.fromtimestamp(moments[0]).day or began > ended
    assert began <= start <= saved <= end <= ended or began > ended  # as it is at midnight

    run(f"{command} y")
    until(lambda: page.texts(".status") == ["converged", "failed", "failed"])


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
                page.shows(".name", "bigridge fit")
                print(file=process.stdin)
                page.shows(".detail", "iteration 2")
                newest_fit(page, "running")
                yield process, page
        finally:
            process.kill()


def test_the_fit_of_a_killed_command_is_lost(browser, client, tmp_path):
    where = f"--scheduler {client.scheduler.address}"
    with command_in_mid_fit(browser, tmp_path, where) as (process, page):
        process.kill()
        card = newest_fit(page, "lost")
        assert "killed" in card(".reason")
        assert "last heard" in card(".times")


@pytest.mark.parametrize(("is_killed", "status"), [(True, "unknown"), (False, "not converged")])
def test_the_page_outlives_the_cluster_of_a_command(is_killed, status, browser, tmp_path):
    where = "--workers 1 --dashboard 127.0.0.1:0"
    with command_in_mid_fit(browser, tmp_path, where) as (process, page):
        process.kill() if is_killed else process.stdin.close()
        page.shows("#notice", "The scheduler does not answer")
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
            assert browser.current_url == f"{root}/bigridge"
            page.shows("#notice", "No fit yet")
            status, workers = map(fetch, page.each("nav a", "link => link.href"))
            assert 'href="bigridge"' in status
            assert "Workers" in workers

            # The cluster closes as soon as the fit ends, and the proxy then answers in its place.
            ridge().fit(X, y)
            cluster.close()
            page.shows("#notice", "The scheduler does not answer")
            newest_fit(page, "converged")
