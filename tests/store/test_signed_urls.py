"""Files and stores behind a password and a signature, served on loopback."""

import base64
import gzip
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import bigridge as br
from tests.cli.invoking import run

QUERY = "?key=a/b%2Fc&sig=sesame.csv%3D"
X = np.random.default_rng(0).normal(size=(20, 2))
y = X @ [2, -1]


class Guarded(SimpleHTTPRequestHandler):
    def send_head(self):
        has_password = self.headers["Authorization"] == f"Basic {PASSWORD.decode()}"
        if has_password and self.path.endswith(QUERY) and "broken" not in self.path:
            return super().send_head()
        return self.send_error(403)

    def log_message(self, *arguments):
        pass


PASSWORD = base64.b64encode(b"me:sesame")


@pytest.fixture
def address_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    frame.to_csv("t.csv.gz", index=False)
    frame.to_parquet("t.parquet")
    dump_svmlight_file(X, y, "t.svm")
    br.to_zarr("t.zarr", X, y)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda name: f"http://me:sesame@127.0.0.1:{server.server_port}/{name}{QUERY}"
        server.shutdown()


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.svm", "t.zarr"])
def test_it_is_read_and_no_secret_is_shown_or_kept(name, address_of):
    target = ["--target", "y"] * (name in ("t.csv.gz", "t.parquet"))
    flags = ["--alpha", "1e-9", "--out", "model", "--checkpoint", "saved", *target]
    shown = run(["fit", address_of(name), *flags]).output
    shown += run(["evaluate", address_of("model"), address_of(name)]).output
    shown += run(["info", address_of("model"), "--json"]).output
    np.testing.assert_allclose(br.load_model("model").coef_, [2, -1], atol=1e-5)
    assert "sesame" not in shown + Path("model/zarr.json").read_text()


@pytest.mark.parametrize("name", ["broken.csv", "broken.zarr", "absent.svm", "bad.csv.gz"])
def test_no_error_shows_a_secret(name, address_of):
    Path("bad.csv.gz").write_bytes(gzip.compress(b"a,y\n1,2\n3,4\n")[:-9])
    shown = run(["fit", address_of(name), "--out", "model"], 2).output
    assert name in shown
    for read in (br.open_zarr, br.load_model, partial(br.convert, store="data")):
        with pytest.raises((OSError, ValueError)) as caught:
            read(address_of(name))
        shown += "".join(traceback.format_exception(caught.value))
    assert "sesame" not in shown
