import pytest

from tests.report.browsing import chromium, firefox


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package", params=[chromium, pytest.param(firefox, marks=pytest.mark.slow)])
def browser(request):
    yield (browser := request.param())
    # Its own `quit` first closes a websocket, for which it may wait ten seconds.
    browser.execute("quit")
    browser.service.stop()
