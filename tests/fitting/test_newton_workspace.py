"""The memory that Newton's method and the inverse state, against what they take."""

import numpy as np
import pytest

from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear import plan
from bigridge.fitting.linear.glm import GLM
from bigridge.fitting.linear.inference import Inverse, Noise
from bigridge.fitting.linear.losses import Binomial, Multinomial
from bigridge.operators.weights import Folds
from tests.fitting.measuring import assert_matches, engine_for, measure, problem_for, regression_for
from tests.fitting.measuring import two_threads_and_small_blocks as two_threads_and_small_blocks


@pytest.mark.parametrize("shape", [(41_000, 40_000), (80_000, 2000), (40_000, 41_000)])
@pytest.mark.parametrize(("n_classes", "n_folds", "n_heavy"), [(2, 1, 0), (2, 4, 0), (3, 2, 512)])
def test_newtons_method(shape, n_classes, n_folds, n_heavy, monkeypatch):
    monkeypatch.setattr(plan, "_fits", lambda needed, form, costs, size: size == n_heavy)
    monkeypatch.setattr(plan.Costs, "newton_in_dual", lambda _, a, b, size, c: plan.Cost(-size, 0))
    monkeypatch.setattr(plan, "_ALWAYS_AFFORDABLE", np.inf)
    engine, labels = engine_for(shape), np.arange(shape[0]) % n_classes
    loss = Binomial(labels) if n_classes == 2 else Multinomial(labels, n_classes)
    glm = GLM(engine, regression_for(engine), loss, np.ones(1), Checkpoint())
    train = np.ones((n_folds, shape[0]), np.int8)
    folds, settings = Folds(train, train), Settings(tol=1e-3, max_iter=1)
    starts = [glm._points_at_zero(n_folds) for _ in range(2)]
    [stage] = measure(lambda: glm._minimise(starts.pop(), 1.0, folds, settings, Checkpoint()))
    assert_matches(stage.stated, stage.peak)


@pytest.mark.parametrize("shape", [(700, 600), (600, 700)], ids=["primal", "dual"])
def test_the_inverse(shape):
    problem = problem_for(shape, nnz=4000)

    def work():
        inverse = Inverse.if_it_fits(problem, 1.0)
        return inverse.variances(np.arange(shape[1]), Noise()), inverse.leverages()

    [stage] = measure(work)
    assert_matches(stage.stated, stage.peak)
