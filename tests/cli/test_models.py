"""`fit --model`, held to the estimators that it stands for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold

import bigridge as br
from tests.cli.invoking import facts, run

X = np.random.default_rng(0).normal(size=(60, 4))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.5 * np.random.default_rng(1).normal(size=60)
FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return br.to_zarr("data", X, Y)


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("lasso --alpha 0.1 --standardize", br.Lasso(0.1, standardize=True)),
        ("lasso --cv 3", br.ElasticNetCV(l1_ratio=1, cv=FOLDS)),
        ("elastic-net --alpha 0.1 --l1-ratio 0", br.ElasticNet(0.1, l1_ratio=0)),
        ("elastic-net --cv 3 --l1-ratio 0.2", br.ElasticNetCV(l1_ratio=0.2, cv=FOLDS)),
        ("dropout --rate 0.2 --no-intercept", br.DropoutRidge(0.2, fit_intercept=False)),
        ("kernel --alpha 2 --gamma 0.1 --n-centers 9", br.KernelRidge(2, gamma=0.1, n_centers=9)),
        (
            "kernel --alpha 2 --kernel polynomial --degree 2 --coef0 0",
            br.KernelRidge(2, kernel="polynomial", degree=2, coef0=0),
        ),
    ],
)
def test_each_model_is_fitted_applied_and_explained(flags, model):
    result = facts(f"fit data --out model --checkpoint saved --model {flags}")
    assert (result["model"], result["converged"]) == (type(model).__name__, True)
    assert "alpha" in result
    run("predict model data --out found.csv")
    found = pd.read_csv("found.csv").iloc[:, -1]
    np.testing.assert_allclose(found, model.fit(X, Y).predict(X), atol=1e-8)
    run("report model --out report.html")


def test_a_kernels_penalty_is_the_one_that_scikit_learn_chooses():
    alphas = [0.001, 0.03, 0.3, 3, 30]
    search = GridSearchCV(
        KernelRidge(kernel="rbf"), {"alpha": alphas}, cv=FOLDS, scoring="neg_mean_squared_error"
    )
    flags = f"--model kernel --no-intercept --cv 3 --alphas {','.join(map(str, alphas))}"
    assert facts(f"fit data --out model {flags}")["alpha"] == search.fit(X, Y).best_params_["alpha"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--l1-ratio 0", "--l1-ratio is not for --model ridge"),
        ("--model dropout --alpha 1", "--alpha is not for --model dropout"),
        ("--model lasso --cv loo", "--cv loo is only for ridge"),
    ],
)
def test_a_flag_of_another_model_is_refused(flags, message):
    assert message in run(f"fit data --out model {flags}", 2).stderr
