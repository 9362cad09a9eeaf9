"""The commands on PLINK files, against plink2 and a published heritability."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bigridge as br
from data_generators import Cohort
from tests.cli.invoking import facts, run
from tests.filesets import cohort, filled, write_fileset, write_people
from tests.reference import PUBLIC_DATA, needs_public_data

G, Y = cohort(150)


@pytest.fixture(autouse=True)
def _with_a_fileset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_fileset("a", G, Y)
    traits = np.c_[Y, Y + np.random.default_rng(1).normal(size=Y.size)]
    traits[:40, 0] = traits[30:60, 1] = np.nan
    write_people("traits.txt", traits, "FID IID height mass")


@pytest.mark.skipif(not shutil.which("plink2"), reason="no plink2")
def test_plink2_scores_as_the_model_predicts():
    facts("fit a.bed --target-file traits.txt --out model")
    facts("coefficients model --out scores.txt")
    write_fileset("swapped", 2 - G[:, ::-1], ids=range(89, -1, -1), alleles=["G A"] * 90)
    for stem in ("a", "swapped"):
        facts(f"predict model {stem}.bed --target-file traits.txt --out {stem}.csv")
        command = f"plink2 --bfile {stem} --score scores.txt header-read cols=+scoresums"
        more = "--score-col-nums 3-4 --threads 1 --memory 1000"
        subprocess.run(f"{command} {more}".split(), check=True, capture_output=True)
        ours, theirs = pd.read_csv(f"{stem}.csv"), pd.read_csv("plink2.sscore", sep="\t")
        assert ours["id"].tolist() == theirs["IID"].tolist()
        for trait in ("height", "mass"):
            predicted = ours[f"prediction_{trait}"]
            differences = predicted - theirs[f"coefficient_{trait}_SUM"]
            assert np.ptp(differences) < 1e-4 < 0.1 < predicted.std()  # It prints six digits.


def test_a_fit_is_by_reml_and_every_command_takes_it():
    write_people("age.txt", np.arange(150) % 7, "FID IID age")
    reading = "--target-file traits.txt --covariates age.txt"
    found = facts(f"fit a.bed {reading} --out model")
    assert (found["cv_method"], found["traits"]) == ("reml", ["height", "mass"])
    data = br.open_plink("a.bed", target_file="traits.txt", covariates="age.txt")
    model = br.RidgeCV().fit(data)
    for name in ("heritability", "heritability_se", "noise"):
        np.testing.assert_allclose(found[name], getattr(model, f"{name}_"), rtol=1e-6)
    assert "held_out" not in found
    assert facts(f"evaluate model a.bed {reading}")["r2"] == pytest.approx(model.score(data))

    facts("coefficients model --out table.csv")
    table = pd.read_csv("table.csv", keep_default_na=False)
    assert table.iloc[[1, -1]][["column", "allele"]].to_numpy().tolist() == [
        ["v0", "A"],
        ["age", ""],
    ]
    facts(f"report model --data a.bed {reading} --out report.html")
    page = Path("report.html").read_text()
    assert f"Heritability {model.heritability_[0]:.3f} ± {model.heritability_se_[0]:.3f}" in page


def test_a_model_is_scored_on_its_own_traits():
    facts("fit a.bed --target-file traits.txt --out both")
    table = pd.read_csv("traits.txt", sep=" ").assign(remark="seen")
    table[["FID", "IID", "mass", "height"]].to_csv("turned.txt", sep="\t", index=False)
    table.to_csv("more.txt", sep="\t", index=False)
    files = "traits", "turned", "more"
    scores = [facts(f"evaluate both a.bed --target-file {name}.txt")["r2"] for name in files]
    assert scores == pytest.approx([scores[0]] * 3)

    facts("fit a.bed --target-file traits.txt --target mass --out mass")
    assert "r2" not in facts("predict mass a.bed --out mass.csv")  # The .fam has another trait.
    assert "--target" in run("evaluate mass a.bed", code=2).stderr
    assert facts("evaluate mass a.bed --target PHENO1")["r2"] > 0
    table[["FID", "IID", "height"]].to_csv("other.txt", sep="\t", index=False)
    with pytest.warns(UserWarning, match="height will stand for the model's mass"):
        br.convert("a.bed", "a.zarr", target_file="other.txt", like=br.load_model("mass"))
    assert "add .bed" in run("fit a --out model", code=2).stderr


def test_a_table_of_coefficients_may_have_standard_errors():
    facts("fit a.bed --target-file traits.txt --target mass --alpha 50 --out model")
    facts("coefficients model --data a.bed --target-file traits.txt --out table.csv")
    data = br.open_plink("a.bed", target_file="traits.txt", target="mass")
    X, y = filled(G)[~np.isnan(data.y)], data.y[~np.isnan(data.y)]
    expected = br.Ridge(50, standardize=True).fit(X, y).standard_errors(X, y)["sampling"]
    np.testing.assert_allclose(pd.read_csv("table.csv")["sampling"][1:], expected, rtol=1e-5)


def test_a_changed_table_of_people_is_another_job():
    write_people("age.txt", np.arange(150) % 7)
    command = "fit a.bed --covariates age.txt --out model"
    assert [facts(command)["reused"] for _ in range(2)] == [False, True]
    write_people("age.txt", np.arange(150) % 12)
    assert "--overwrite" in run(command, code=2).stderr
    assert "would change the input" in run("predict model a.bed --out a.fam", code=2).stderr


class WholeFiles(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class Ranges(WholeFiles):
    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        content = Path(self.path[1:]).read_bytes()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("handler", [WholeFiles, Ranges])
def test_a_web_servers_files_are_copied_only_if_it_sends_no_parts(handler):
    with serving(handler) as address:
        data = br.open_plink(f"{address}/a.bed")
        np.testing.assert_allclose(data.to_scipy().toarray(), filled(G))
    assert data._source.beds[0].path.startswith("http") == (handler is Ranges)


def test_the_generator_writes_the_genotypes_that_it_drew():
    generated = Cohort(501, 200, heritability=1.0)
    generated.write("cohort.bed")
    data, X = br.open_plink("cohort.bed"), np.vstack([x for _, x in generated.blocks()]).T
    np.testing.assert_array_equal(data.to_scipy().toarray(), X)
    assert np.ptp(data.y - X @ generated.coefficients) < 2e-6
    np.testing.assert_allclose(X.mean(axis=0) / 2, generated.frequencies, atol=0.06)
    correlations = np.corrcoef(X.T)
    assert correlations.diagonal(1).mean() > 0.3 > 0.02 > abs(correlations.diagonal(20).mean())


@needs_public_data
def test_the_mice_have_their_published_heritability():
    bed = PUBLIC_DATA / "mice" / "mouse_hs1940.bed"
    found = facts(f"fit {bed} --no-standardize --target PHENO1 --out mice")
    assert found["heritability"] == pytest.approx(0.610, abs=0.0005)
    assert found["heritability_se"] == pytest.approx(0.033, abs=0.002)
