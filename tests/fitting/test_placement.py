"""A job's plan: a user who obeys one refusal is not refused again."""

import re
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import bigridge as br
from bigridge.core.errors import MemoryLimitError
from bigridge.engine.passes import Blocks

pytestmark = pytest.mark.filterwarnings(
    "ignore:The best alpha", "ignore::sklearn.exceptions.ConvergenceWarning"
)

TALL, WIDE = (400_000, 300_000), (300_000, 400_000)
CASES = {
    "logistic, tall": (br.LogisticRidge(max_iter=1), TALL, 2),
    "tuned logistic, wide": (br.LogisticRidgeCV([1e3], cv=2, max_iter=1), WIDE, 2),
    "three classes, wide": (br.LogisticRidge(max_iter=1), WIDE, 3),
    "lasso": (br.LassoCV(alphas=[1.0], cv=2), TALL, 0),
    "listed folds": (br.RidgeCV([1e3], cv=2, max_iter=1), (1_000_000, 50), 0),
}


def asked_for(refusal):
    return re.search(r"at least (\d+MB)", str(refusal.value))[1]


@pytest.mark.parametrize("case", CASES)
def test_one_refusal_comes_before_any_pass_and_names_enough(case):
    model, (n, p), n_classes = CASES[case]
    rng = np.random.default_rng(0)
    X = sp.csr_array(
        (np.ones(2000), (rng.integers(n, size=2000), rng.integers(p, size=2000))), (n, p)
    )
    y = np.arange(n) % n_classes if n_classes else rng.normal(size=n)
    no_pass = mock.patch.object(Blocks, "_count_a_pass", side_effect=AssertionError)
    with no_pass, pytest.raises(MemoryLimitError) as refusal:
        clone(model).set_params(memory_limit="440MB").fit(X, y)
    assert clone(model).set_params(memory_limit=asked_for(refusal)).fit(X, y).coef_.shape[-1] == p
