"""Browsers, a small cluster and a reverse proxy, all on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import pytest
from distributed import Client, LocalCluster
from selenium import webdriver

SECONDS = 60  # before a wait gives up
NGINX = shutil.which("nginx", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
CHROMIUM_FLAGS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
    *("--disable-quic", "--no-proxy-server", "--disable-background-networking"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0}
PHONE, DESKTOP = {"width": 375, "height": 812}, {"width": 1280, "height": 720}

NGINX_CONFIGURATION = """\
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port};
        location / {{ return 404; }}
        location {path}/ {{ proxy_pass {target}; }}
    }}
}}
"""


def until(condition):
    deadline = time.monotonic() + SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=SECONDS) as response:
        return response.read().decode()


def _installed(*names):
    """With both paths given, Selenium downloads nothing."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"No {names[0]}")


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = _installed("chromium", "chromium-browser"), True
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(_installed("chromedriver")))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = _installed("firefox-esr", "firefox"), True
    options.add_argument("-headless")
    options.preferences.update(FIREFOX_PREFERENCES)
    return webdriver.Firefox(options, webdriver.FirefoxService(_installed("geckodriver")))


class Page:
    """What a browser shows. Each method takes a CSS selector, and looks at what is visible."""

    def __init__(self, browser):
        self.browser = browser

    def each(self, selector, function):
        """The results of a JavaScript function of an element."""
        found = "[...document.querySelectorAll(arguments[0])].filter(x => x.checkVisibility())"
        return self.browser.execute_script(f"return {found}.map({function})", selector)

    def texts(self, selector):
        return [" ".join(x.split()) for x in self.each(selector, "x => x.innerText")]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def shows(self, selector, words):
        """Wait until it does."""
        until(lambda: words in self.text(selector))

    def resize(self, size):
        window = self.browser.current_window_handle
        self.browser.browsing_context.set_viewport(context=window, viewport=size)


@contextmanager
def opened(browser, address):
    """The page, which must raise no error and ask for nothing but its feed."""
    errors, page = [], Page(browser)
    handler = browser.script.add_javascript_error_handler(errors.append)
    try:
        page.resize(DESKTOP)
        browser.get(address)
        yield page
        requests = "return performance.getEntriesByType('resource').map(x => x.name)"
        assert set(browser.execute_script(requests)) <= {f"{address}.json"}
        assert not errors
    finally:
        browser.script.remove_javascript_error_handler(handler)
        browser.get("about:blank")


@contextmanager
def small_cluster(n_workers=1, http_prefix="/"):
    """Its workers are in this process, and so start at once."""
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"http_prefix": http_prefix},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def reverse_proxy(folder, path, target):
    """An nginx that passes `path` on to `target`, and serves nothing else. Gives its URL."""
    if NGINX is None:
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    configuration = folder / "nginx.conf"
    configuration.write_text(NGINX_CONFIGURATION.format(port=port, path=path, target=target))

    def is_listening():
        assert nginx.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([NGINX, "-p", folder, "-c", configuration, "-e", "stderr"]) as nginx:
        try:
            until(is_listening)
            yield f"http://127.0.0.1:{port}{path}"
        finally:
            nginx.kill()
