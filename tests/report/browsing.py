"""A browser, a small cluster and a reverse proxy, all on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster
from playwright.sync_api import expect, sync_playwright

SECONDS = 60  # before a wait gives up
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NGINX = shutil.which("nginx", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
OFFLINE = ["--disable-quic", "--no-proxy-server", "--disable-background-networking"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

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


@contextmanager
def chromium():
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE) as browser,
    ):
        expect.set_options(timeout=1000 * SECONDS)
        yield browser


@contextmanager
def opened(browser, address):
    """The page, which must raise no error and ask for nothing but its feed."""
    with browser.new_page() as page:
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        yield page
        assert not errors
        assert set(requests) <= {address, f"{address}.json"}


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
