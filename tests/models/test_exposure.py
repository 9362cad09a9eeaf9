"""An exposure on every route, and the refusal of one that is given as an offset."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bigridge as br
from tests.cli.invoking import facts, run

FIT = "fit a.csv --target claims --alpha 1e-9 --out m"
POISSON = f"{FIT} --model poisson"


@pytest.fixture(autouse=True)
def policies(tmp_path, monkeypatch):
    """The rate is 2 for the old and 4 for the young."""
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("young,exposure,claims\n" + "0,1,2\n1,0.25,1\n" * 10)


def test_a_model_remembers_its_exposure_column():
    run(f"{POISSON} --exposure exposure")
    model = br.load_model("m")
    np.testing.assert_allclose(np.exp([model.intercept_, *model.coef_]), 2, rtol=1e-5)
    new = pd.DataFrame({"young": [0, 1], "exposure": [3, 0.5]})
    np.testing.assert_allclose(model.predict(new), [6, 2], rtol=1e-5)
    new.to_csv("new.csv", index=False)
    new.rename(columns={"exposure": "span"}).to_csv("other.csv", index=False)
    for given, means in [
        ("new.csv", [6, 2]),
        ("other.csv --exposure span", [6, 2]),
        ("new.csv --no-offset", [2, 4]),
    ]:
        run(f"predict m {given} --out p.csv --overwrite")
        np.testing.assert_allclose(pd.read_csv("p.csv").prediction, means, rtol=1e-5)
    assert facts("evaluate m a.csv")["deviance"] == pytest.approx(0, abs=1e-8)
    assert "fitted with an exposure" in run("predict m other.csv --out q.csv", 2).output
    assert "Leave out offset" in run("predict m new.csv --offset exposure --out q.csv", 2).output


def test_a_store_keeps_its_exposure_until_an_offset_replaces_it():
    data = br.convert("a.csv", "data", target="claims", exposure="exposure")
    copy = br.to_zarr("copy", data[:2])
    np.testing.assert_array_equal(copy.exposure, [1, 0.25])
    np.testing.assert_allclose(copy.offset, np.log([1, 0.25]))
    shifted = br.to_zarr("shifted", copy, offset=[5, 6])
    assert shifted.exposure is None
    np.testing.assert_allclose(br.to_zarr("back", shifted, exposure=[1, np.e]).offset, [0, 1])
    with pytest.raises(br.DataError, match="exposure, row 1: 0 is not above 0"):
        br.to_zarr("bad", copy, exposure=[1, 0])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{POISSON} --offset exposure", "named like an exposure"),
        (f"{POISSON} --exposure exposure --offset young", "give only one"),
        (f"{POISSON} --exposure young", "is not an exposure above 0"),
        (f"{FIT} --exposure exposure", "only Poisson, Gamma and Tweedie"),
    ],
)
def test_a_misplaced_exposure_is_refused(command, message):
    assert message in run(command, 2).output


def claims(means, power, rng):
    return rng.poisson(means) if power == 1 else rng.gamma(4, means / 4)


@pytest.mark.parametrize("power", [1, 1.5, 2])
@pytest.mark.parametrize("longest", [1, 10, 3650])
def test_an_exposure_given_as_the_offset_is_refused(power, longest):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(2000, 2)), rng.uniform(0, longest, 2000)
    y = claims(3 * exposure / longest * np.exp(0.3 * X[:, 0]), power, rng)
    model = br.TweedieRidge(power=power)
    with pytest.raises(br.DataError, match="seems to be an exposure"):
        model.fit(X, y, offset=exposure)
    model.fit(X, y, offset=np.log(exposure))
    with pytest.raises(br.DataError, match="seems to be an exposure"):
        model.score(X, y, offset=exposure)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("worth", [1, 0.5, 0])
def test_a_positive_prior_score_is_taken_however_poor(power, worth):
    rng = np.random.default_rng(0)
    X, prior = rng.normal(size=(2000, 2)), rng.uniform(6, 10, 2000)
    y = claims(np.exp(worth * (prior - 8) + 0.3 * X[:, 0]), power, rng)
    model = br.TweedieRidge(power=power).fit(X, y, offset=prior)
    assert model.coef_[0] == pytest.approx(0.3, abs=0.1)
