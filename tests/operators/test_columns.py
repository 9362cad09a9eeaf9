from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.sources import SparseSource
from bigridge.operators.columns import column_moments


@pytest.mark.parametrize("axis", Axis)
@pytest.mark.parametrize("weighted", [False, True])
def test_moments_keep_their_digits(axis, weighted):
    rng = np.random.default_rng(0)
    n = 500
    timestamps, sparse = 1.7e9 + rng.random(n), rng.random(n) * (rng.random(n) < 0.1)
    X = np.column_stack([timestamps, sparse, np.full(n, 0.1), np.zeros(n)])
    weights = rng.random(n) * (np.arange(n) % 7 > 0) if weighted else None
    blocks = Engine(SparseSource(sp.csr_array(X)), MemoryBudget()).along(axis)
    means, squares, counts, _ = column_moments(blocks, weights)

    exact_weights = [Fraction(w) for w in (weights if weighted else np.ones(n))]
    for j, column in enumerate(X.T):
        pairs = list(zip(exact_weights, map(Fraction, column), strict=True))
        mean = sum(w * x for w, x in pairs) / sum(exact_weights)
        assert means[j] == pytest.approx(float(mean), rel=1e-14, abs=0)
        exact = float(sum(w * (x - mean) ** 2 for w, x in pairs))
        assert squares[j] == pytest.approx(exact, rel=1e-12, abs=0)
        assert counts[j] == sum(w > 0 and x != 0 for w, x in pairs)
