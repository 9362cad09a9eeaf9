"""Stores, models and checkpoints on S3, played by moto's server on loopback."""

import gzip
import io
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import anndata
import boto3
import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from distributed import Client, LocalCluster
from s3fs import S3FileSystem
from sklearn.datasets import dump_svmlight_file

import bigridge as br
from bigridge.core import progress
from bigridge.store import drafts, location
from bigridge.store.factors import write_factors
from bigridge.store.plain_file import PlainFile
from tests.cli.invoking import facts, run
from tests.docs.pages import ROOT, Page
from tests.store.stalling import WRITER, stalled

pytestmark = pytest.mark.slow

SERVER = """
import sys
from moto.server import ThreadedMotoServer

server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""

rng = np.random.default_rng(0)
DENSE = rng.integers(1, 9, (60, 25)) * (rng.random((60, 25)) < 0.3) / 4
X, y = scipy.sparse.csr_matrix(DENSE), rng.integers(-9, 9, 60) / 2
CENTRED = DENSE - DENSE.mean(axis=0)
COEF = np.linalg.solve(CENTRED.T @ CENTRED + np.eye(25), CENTRED.T @ y)


class Bucket:
    """A new bucket, as another program sees it: not through s3fs."""

    def __init__(self, s3):
        self._bucket = s3.create_bucket(Bucket=f"test-{uuid.uuid4().hex}")
        self.url = f"s3://{self._bucket.name}"

    def names(self):
        return {item.key for item in self._bucket.objects.all()}

    def __getitem__(self, key):
        return self._bucket.Object(key).get()["Body"].read()

    def __setitem__(self, key, content):
        self._bucket.put_object(Key=key, Body=content)

    def __delitem__(self, key):
        self._bucket.Object(key).delete()


@pytest.fixture(scope="module")
def s3():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            for name, value in {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{int(server.stdout.readline())}",
                "AWS_ACCESS_KEY_ID": "testing",
                "AWS_SECRET_ACCESS_KEY": "testing",
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_CONFIG_FILE": os.devnull,
                "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
                "no_proxy": "127.0.0.1",
            }.items():
                patch.setenv(name, value)
            yield boto3.Session().resource("s3")
        finally:
            server.kill()


@pytest.fixture
def bucket(s3):
    return Bucket(s3)


@pytest.fixture(scope="module")
def store(s3):
    br.to_zarr(url := f"{Bucket(s3).url}/data.zarr", X, y)
    return url


def test_reading_needs_no_more_than_getobject(store, bucket, monkeypatch, tmp_path):
    """Without the right to list, S3 denies a listing, and denies a key that is absent."""
    call = S3FileSystem._call_s3

    async def only_getting(self, method, *arguments, **keywords):
        if method in ("get_object", "head_object"):
            with suppress(FileNotFoundError):
                return await call(self, method, *arguments, **keywords)
        raise PermissionError("Access Denied")

    br.Ridge().fit(store).save(model := f"{bucket.url}/model.zarr")
    bucket["rows.svm"] = svmlight()
    monkeypatch.setattr(S3FileSystem, "_call_s3", only_getting)
    for number, data in enumerate([store, f"{bucket.url}/rows.svm"]):
        run(f"fit {data} --alpha 1 --out {tmp_path}/{number}")
        np.testing.assert_allclose(br.load_model(tmp_path / str(number)).coef_, COEF, atol=1e-6)
        assert facts(f"evaluate {model} {data}")["rows"] == 60
    assert "absent.zarr" in run(f"info {bucket.url}/absent.zarr", 2).stderr
    assert "absent.svm" in run(f"fit {bucket.url}/absent.svm --out {tmp_path}/m", 2).stderr


def svmlight(rows=slice(None)):
    dump_svmlight_file(X[rows], y[rows], text := io.BytesIO())
    return text.getvalue()


def assert_holds(url, dense):
    np.testing.assert_array_equal(br.open_zarr(url).to_scipy().toarray(), dense)


def test_fit_on_threads_then_save_and_load(bucket, store):
    br.Ridge(1.0, tol=1e-10).fit(store).save(f"{bucket.url}/model.zarr")
    model = br.load_model(f"{bucket.url}/model.zarr")
    np.testing.assert_allclose(model.coef_, COEF, atol=1e-8)
    np.testing.assert_allclose(model.predict(store), CENTRED @ COEF + y.mean(), atol=1e-8)


def test_worker_processes_read_from_s3(store):
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        model = br.Ridge(1.0, tol=1e-10).fit(store)
        assert any(client.run(lambda: "s3fs" in sys.modules).values())
    np.testing.assert_allclose(model.coef_, COEF, atol=1e-8)


def test_the_commands_from_raw_files_to_predictions(bucket):
    at = bucket.url
    bucket["raw/part-1.svm.gz"] = gzip.compress(svmlight(slice(30)))
    bucket["raw/part-2.svm.gz"] = gzip.compress(svmlight(slice(30, None)))
    commands = [
        f"convert {at}/raw/*.svm.gz {at}/data.zarr",
        f"fit {at}/data.zarr --alpha 1 --tol 1e-10 --out {at}/model.zarr",
        f"predict {at}/model.zarr {at}/data.zarr --out {at}/out.csv",
    ]
    assert [facts(command)["reused"] for command in commands * 2] == [False] * 3 + [True] * 3
    predictions = pd.read_csv(io.BytesIO(bucket["out.csv"])).iloc[:, -1]
    np.testing.assert_allclose(predictions, CENTRED @ COEF + y.mean(), atol=1e-8)

    run(f"verify {at}/data.zarr")
    del bucket["data.zarr/X/data/c/0"]
    assert "chunk X/data/c/0 is missing" in run(f"verify {at}/data.zarr", 2).stderr


def test_the_manual_can_be_followed(bucket):
    bucket["raw/part-1.svm.gz"] = gzip.compress(svmlight())
    for example in Page(ROOT / "docs/cluster.md").examples:
        if example.code.startswith("bigridge") and "s3://" in example.code:
            run([word.replace("s3://corpus", bucket.url) for word in example.words[1:]])
    assert len(pd.read_csv(io.BytesIO(bucket["predictions.csv"]))) == len(y)


def test_a_completion_from_a_table_on_s3(bucket, tmp_path):
    rows = (f"u{row},i{column},{DENSE[row, column]}\n" for row, column in np.argwhere(DENSE))
    (tmp_path / "ratings.csv").write_text("user,item,rating\n" + "".join(rows))
    bucket["ratings.csv"] = (tmp_path / "ratings.csv").read_bytes()
    for at in (bucket.url, tmp_path):
        run(f"complete {at}/ratings.csv --rank 2 --alpha 3 --max-iter 500 --out {at}/model.zarr")
        run(f"recommend {at}/model.zarr --top 2 --out {at}/top.csv")
    assert bucket["top.csv"] == (tmp_path / "top.csv").read_bytes()


def test_nothing_is_overwritten(bucket, store):
    bucket["papers/thesis.tex"] = b"years of work"
    for url in (store, f"{bucket.url}/papers", f"{bucket.url}/papers/thesis.tex", bucket.url):
        with pytest.raises(FileExistsError, match="an object store cannot replace it safely"):
            br.to_zarr(url, np.eye(2), overwrite=True)
    assert bucket.names() == {"papers/thesis.tex"}
    assert_holds(store, DENSE)


def test_what_others_write_and_delete_is_seen_at_once(bucket):
    bucket["data.zarr/notes.txt"] = b"in the way"
    with pytest.raises(FileExistsError):
        br.to_zarr(f"{bucket.url}/data.zarr", X)
    del bucket["data.zarr/notes.txt"]
    br.to_zarr(f"{bucket.url}/data.zarr", X)
    with pytest.raises(FileExistsError):
        br.to_zarr(f"{bucket.url}/data.zarr", X)


def test_raw_files_that_others_add_are_seen_at_once(bucket, tmp_path):
    bucket["raw/1.svm"] = svmlight(slice(30))
    assert len(br.convert(f"{bucket.url}/raw/*.svm", tmp_path / "first")) == 30
    bucket["raw/2.svm"] = svmlight(slice(30, None))
    assert len(br.convert(f"{bucket.url}/raw/*.svm", tmp_path / "second")) == 60


@pytest.mark.filterwarnings("ignore::UserWarning:anndata", "ignore:Writing zarr v2")
def test_a_layer_that_others_add_is_seen_at_once(bucket, tmp_path):
    cells = anndata.AnnData(X, layers={"counts": X})
    for layer in ("counts", "later"):
        cells.layers[layer] = 2 * X
        cells.write_zarr(tmp_path / "cells")
        for path in filter(Path.is_file, (tmp_path / "cells").rglob("*")):
            bucket[path.relative_to(tmp_path).as_posix()] = path.read_bytes()
        data = pickle.loads(pickle.dumps(br.open_zarr(f"{bucket.url}/cells", layer=layer)))
        np.testing.assert_array_equal(data.to_scipy().toarray(), 2 * DENSE)


def test_a_chunk_costs_one_request(store, monkeypatch):
    requests, call = [], S3FileSystem._call_s3

    async def counting(filesystem, method, *arguments, **keywords):
        requests.append(method)
        return await call(filesystem, method, *arguments, **keywords)

    monkeypatch.setattr(S3FileSystem, "_call_s3", counting)
    assert all(location.read_files(store, ["X/data/c/0", "X/indices/c/0"]))
    assert requests == ["get_object"] * 2


def test_a_file_whose_writing_fails_is_never_there_in_part(bucket, monkeypatch):
    def pieces():
        yield b"1,2\n"
        raise KeyboardInterrupt

    monkeypatch.setattr(location, "remove", lambda url: None)  # as if a kill came first
    with pytest.raises(KeyboardInterrupt):
        PlainFile(f"{bucket.url}/out.csv", [], overwrite=False).write(pieces())
    assert not bucket.names()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_reads_what_its_parent_opened(store):
    data = br.open_zarr(store)
    data.to_scipy()
    child = multiprocessing.get_context("fork").Process(target=data.to_scipy)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_a_resumed_conversion_is_uploaded(bucket, tmp_path):
    def stop(event):
        if event.phase == "Publishing":
            raise KeyboardInterrupt

    bucket["rows.svm"], url = svmlight(), f"{bucket.url}/data"
    with progress.listening(stop), pytest.raises(KeyboardInterrupt):
        br.convert(f"{bucket.url}/rows.svm", url, checkpoint=tmp_path)
    br.convert(f"{bucket.url}/rows.svm", url, checkpoint=tmp_path)
    assert_holds(url, DENSE)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_removes_its_own_files_only(bucket):
    def blocks():
        yield np.ones((600, 500))
        raise RuntimeError

    bucket["run1/X/data"] = bucket["run[1]-notes"] = b"another's"
    with pytest.raises(RuntimeError):
        br.to_zarr(f"{bucket.url}/run[1]", blocks())
    assert bucket.names() == {"run1/X/data", "run[1]-notes"}


def test_a_killed_write_does_not_open_and_the_next_takes_its_place(bucket, monkeypatch):
    with stalled(WRITER, url := f"{bucket.url}/data.zarr"):
        assert "data.zarr/X/data/c/0" in bucket.names()
    with pytest.raises(br.DataError, match="not a finished bigridge store"):
        br.open_zarr(url)
    bucket["data.zarr/X/data/c/7"] = b"as if it had got further"
    monkeypatch.setattr(drafts, "_SECONDS_A_BEAT", 0.1)
    br.to_zarr(url, X)
    assert_holds(url, DENSE)
    assert "data.zarr/X/data/c/7" not in bucket.names()


def test_a_live_writer_keeps_its_place(bucket, monkeypatch):
    def blocks():
        yield X
        with pytest.raises(FileExistsError, match="Another process is writing"):
            br.to_zarr(url, np.eye(2))

    monkeypatch.setattr(drafts, "_SECONDS_A_BEAT", 0.1)
    monkeypatch.setattr(drafts, "_BEATS_MISSED_BY_THE_DEAD", 600)
    br.to_zarr(url := f"{bucket.url}/data.zarr", blocks())
    assert_holds(url, DENSE)


def test_a_writer_that_was_taken_for_dead_fails_and_removes_nothing(bucket, monkeypatch):
    def blocks():
        yield X
        bucket["data.zarr/zarr.json"] = root

    monkeypatch.setattr(drafts, "_SECONDS_A_BEAT", 600)
    root = b'{"attributes": {"bigridge_unfinished": "another"}}'
    with pytest.raises(FileExistsError, match="Another process is writing"):
        br.to_zarr(f"{bucket.url}/data.zarr", blocks())
    assert bucket["data.zarr/zarr.json"] == root


def test_singular_vectors_do_not_open_until_they_are_whole(bucket):
    url, (U, s, Vt) = f"{bucket.url}/svd.zarr", np.linalg.svd(DENSE, full_matrices=False)

    def right(some):
        assert "svd.zarr/U/c/0/0" in bucket.names()
        with pytest.raises(FileNotFoundError):
            zarr.open_array(f"{url}/U", mode="r")
        return Vt[some]

    left, _ = write_factors(url, DENSE.shape, s[:2], lambda some: U.T[some], right, 1)
    np.testing.assert_array_equal(left[:], U[:, :2])
    np.testing.assert_array_equal(zarr.open_group(url, mode="r")["Vt"][:], Vt[:2])


def test_a_fit_resumes_from_a_checkpoint_on_s3(bucket, store, caplog):
    def interrupt(event):
        if event.detail == "iteration 4":
            raise KeyboardInterrupt

    model = br.Ridge(1.0, solver="cg", tol=1e-10)
    whole = model.fit(store).convergence_.passes
    model.set_params(checkpoint=f"{bucket.url}/checkpoints")
    with (
        dask.config.set({"bigridge.checkpoint-interval": "0s"}),
        progress.listening(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model.fit(store)
    assert len({key.split("/")[2] for key in bucket.names()}) == 1
    with caplog.at_level(logging.INFO, "bigridge"):
        model.fit(store)
    assert f"Resuming from {bucket.url}/checkpoints/" in caplog.text
    assert model.convergence_.passes <= whole - 3
    np.testing.assert_allclose(model.coef_, COEF, atol=1e-8)


@pytest.mark.parametrize(
    "command",
    [
        "info s3://absent/data.zarr",
        "convert {raw} s3://absent/data.zarr",
        "fit {raw} --alpha 1 --out s3://absent/model.zarr",
        "predict {model} {raw} --out s3://absent/out.csv",
    ],
)
@pytest.mark.parametrize("lacking", ["bucket", "s3fs"])
def test_a_missing_bucket_or_package_is_named(s3, tmp_path, monkeypatch, command, lacking):
    (raw := tmp_path / "raw.svm").write_bytes(svmlight())
    br.Ridge().fit(X, y).save(model := tmp_path / "model.zarr")
    if lacking == "s3fs":
        monkeypatch.setitem(sys.modules, "s3fs", None)
    cause = "its s3 extra" if lacking == "s3fs" else "The bucket of s3://absent/"
    assert cause in run(command.format(raw=raw, model=model), 2).stderr
