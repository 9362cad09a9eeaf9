"""What lies under a mask is never used."""

import dask.array as da
import numpy as np
import pytest

import bigridge as br

X, Y = np.array([[0.0, 0], [1, 0], [2, 0]]), np.array([1.0, 3, 5])


def masking_the_first(values):
    return np.ma.masked_array(values, np.arange(values.size).reshape(values.shape) == 0)


@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "groups"])
def test_masked_values_are_refused(name, tmp_path):
    given = {"X": X, "y": Y, "sample_weight": np.ones(3), "groups": np.arange(3)}
    given[name] = masking_the_first(given[name])
    for use in (br.RidgeCV(cv=2).fit, lambda **given: br.to_zarr(tmp_path / "a.zarr", **given)):
        with pytest.raises(br.DataError, match=f"{name} has masked values"):
            use(**given)


@pytest.mark.parametrize("chunks", [(3, 2), (2, 1)])
def test_so_are_those_in_a_dask_array(chunks):
    with pytest.raises(br.DataError, match="X has masked values"):
        br.Ridge().fit(X, Y).predict(da.from_array(masking_the_first(X), chunks, asarray=False))


def test_a_mask_that_hides_nothing_is_no_obstacle():
    model = br.Ridge(2).fit(np.ma.masked_invalid(X), np.ma.masked_invalid(Y))
    assert (*model.coef_, model.intercept_) == pytest.approx((1, 0, 2))
