"""What the reports on kernel and dropout models say, once those have been saved and loaded."""

import numpy as np
import pytest
from sklearn import kernel_ridge

import bigridge as br
from bigridge import DropoutRidge, KernelRidge
from bigridge.models.reports import page_of
from bigridge.report.page import render

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(60, 4)), rng.normal(size=(60, 2))


def page_on(model, folder):
    model.save(folder / "model.zarr")
    return page_of(br.load_model(folder / "model.zarr"))


def test_an_exact_kernel_model_lists_the_rows_that_it_fits_worst(tmp_path):
    page = page_on(KernelRidge(2, fit_intercept=False).fit(X, Y), tmp_path)
    residuals = (Y - kernel_ridge.KernelRidge(2, kernel="rbf").fit(X, Y).predict(X))[:, 0]
    worst = np.argsort(-np.abs(residuals))[:20]
    expected = np.column_stack([worst, residuals[worst] / 2])
    np.testing.assert_allclose(page.sections[0].table.rows, expected, atol=1e-5)
    assert "exp(−0.25 ‖x − z‖²)" in render(page, "0").decode()
    assert not page.cautions


def test_a_model_on_centres_says_that_it_is_approximate(tmp_path):
    model = KernelRidge(kernel="poly", n_centers=7).fit(X, Y[:, 0])
    page = page_on(model, tmp_path)
    assert {row for row, _ in page.sections[0].table.rows} == set(np.flatnonzero(model.dual_coef_))
    assert "confined to 7 centres" in render(page, "0").decode()
    assert "(0.25 x·z + 1)^3" in page.subtitle


def test_dropout_shows_its_rate_and_the_penalty_that_it_amounts_to(tmp_path):
    page = page_on(DropoutRidge(0.2).fit(X, Y[:, 0]), tmp_path)
    assert (page.title, page.headlines["dropout rate"]) == ("DropoutRidge", 0.2)
    assert page.headlines["penalty α"] == pytest.approx(0.25)
    assert "alpha" not in page.sections[-1].facts
