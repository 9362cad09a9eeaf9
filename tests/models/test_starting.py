"""A fit that begins from an earlier model gives the same answer, in fewer passes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import bigridge as br

rng = np.random.default_rng(0)
CODES = rng.integers([30, 12, 8], size=(1500, 3))
CODES[:, 1] = np.where(rng.random(1500) < 0.8, CODES[:, 0] % 12, CODES[:, 1])
TABLE = pd.DataFrame(CODES, columns=["shop", "town", "item"]).map("level {}".format)
TABLE.iloc[-6:, 0] = "a new shop"  # It sorts first, and so moves every column.
SIGNAL = np.sin(CODES).sum(axis=1) + rng.normal(size=1500)
LABELS = np.array(["low", "middle", "high"])[np.digitize(SIGNAL, [-0.5, 0.5])]
WITH_A_NEW_CLASS = np.where(np.arange(1500) < 1494, LABELS, "brand new")


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (br.Ridge(solver="cg", tol=1e-4), SIGNAL),
        (br.TweedieRidge(), np.exp(SIGNAL)),
        (br.LogisticRidge(), WITH_A_NEW_CLASS),
        (br.LogisticRidgeCV(), SIGNAL > 0),
        (br.RidgeClassifier(solver="cg"), WITH_A_NEW_CLASS),
    ],
    ids=lambda x: "" if isinstance(x, np.ndarray) else repr(x),
)
def test_yesterdays_model_lacks_some_levels_and_classes(model, y, tmp_path):
    clone(model).fit(TABLE[:-20], y[:-20]).save(tmp_path / "yesterday")
    cold, warm = (clone(model).fit(TABLE, y, start=x) for x in (None, tmp_path / "yesterday"))
    assert warm.convergence_.converged
    np.testing.assert_allclose(
        *(getattr(x, "decision_function", x.predict)(TABLE) for x in (warm, cold)), 1e-3, 1e-3
    )
    assert warm.convergence_.passes < cold.convergence_.passes


@pytest.mark.parametrize(
    ("fixed", "tuned", "y"),
    [(br.ElasticNet, br.ElasticNetCV, SIGNAL), (br.LogisticRidge, br.LogisticRidgeCV, SIGNAL > 0)],
)
def test_a_search_under_an_l1_penalty_begins_near_yesterdays_choice(fixed, tuned, y):
    """Its grid is not the usual one, so its α is not quite the same."""
    model = tuned(l1_ratio=0.9, cv=2, tol=1e-8)
    yesterday = clone(model).fit(TABLE[:-20], y[:-20])
    cold, warm = (clone(model).fit(TABLE, y, start=x) for x in (None, yesterday))
    assert warm.cv_errors_.min() == pytest.approx(cold.cv_errors_.min(), rel=2e-3)
    exact = fixed(warm.alpha_, l1_ratio=0.9, tol=1e-10).fit(TABLE, y)
    np.testing.assert_allclose(warm.coef_, exact.coef_, atol=1e-2)
    assert warm.alphas_.size < cold.alphas_.size
