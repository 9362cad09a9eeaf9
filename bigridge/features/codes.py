"""Whether whole numbers, or times, act as codes: whether each value has an effect of its own.

The target is fitted on the column alone, by a line or, past 20 values, a broken line. If the
values are only quantities, two rows that share one have uncorrelated residuals r. With s = Σr,
q = Σr² and the count c for each value, z = Σ(s² − q)/c ÷ √(2 Σ(q² − Σr⁴)/c²) is then about
standard normal. All of it follows from each value's sums of the target's first four powers.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from bigridge.core.errors import DataError
from bigridge.features.tally import quantiles
from bigridge.formats.fields import as_targets, is_text

MOST_TARGETS = 2  # that are tested
_LEAST_Z = 5
_MOST_FOR_A_LINE, _KNOTS = 20, 10
_EXPLAINED = 1e-6  # Residuals with less of the target's squares than this are lost in rounding.


def as_scores(labels: pa.Array) -> np.ndarray:
    """Two arbitrary numbers for each label, which stand for classes that are not yet known."""
    encoded = labels.dictionary_encode()
    folded = pc.utf8_lower(encoded.dictionary).to_numpy(zero_copy_only=False)
    hashes = pd.util.hash_array(folded)[encoded.indices.to_numpy()]
    return np.column_stack(np.divmod(hashes, 2**32)) / 2**32


def tested_targets(y: Any, n_rows: int | None) -> np.ndarray | None:
    """Targets that come apart from a table, as rows of numbers.

    Faulty ones give None, and are left for the model to refuse.
    """
    if y is None or sp.issparse(y):
        return None
    if (y := np.asarray(y)).ndim not in (1, 2) or n_rows not in (None, len(y)):
        return None
    if is_text(y):
        return as_scores(pa.array(y.astype(str).tolist(), pa.string()))
    try:
        targets = as_targets(y, None).reshape(len(y), -1)[:, :MOST_TARGETS]
    except DataError:
        return None
    known = np.ma.masked_invalid(targets)  # A gap gets the mean, which says nothing.
    return np.where(known.mask, known.mean(axis=0).filled(0), targets)


def powers(targets: np.ndarray) -> np.ndarray:
    """For each row, 1 and then each centred target's first four powers."""
    sums = np.ones((len(targets), 1 + 4 * targets.shape[1]), order="F")
    with np.errstate(over="ignore", invalid="ignore"):
        for j, y in enumerate(targets.T):
            sums[:, 1 + 4 * j : 5 + 4 * j] = np.column_stack([y, y * y, y * y * y, (y * y) ** 2])
    return sums


def act_as_codes(values: np.ndarray, sums: np.ndarray) -> bool:
    """For sorted values, and the sums of `powers` over the rows of each."""
    counts = sums[:, 0]
    if values.size <= 2 or counts.max() == 1 or not np.isfinite(sums).all():
        return False
    knots = values[[0, -1]]
    if values.size > _MOST_FOR_A_LINE:
        knots = quantiles(values, counts, _KNOTS)
    basis = np.column_stack([np.interp(values, knots, hat) for hat in np.eye(knots.size)])
    targets = sums[:, 1:].T.reshape(-1, 4, values.size)
    return any(_is_significant(basis, counts, *target) for target in targets)


def _is_significant(basis: np.ndarray, c: np.ndarray, *power_sums: np.ndarray) -> bool:
    y1, y2, y3, y4 = power_sums
    roots = np.sqrt(c)
    f = basis @ np.linalg.lstsq(roots[:, None] * basis, y1 / roots)[0]
    s, q = y1 - c * f, y2 - 2 * f * y1 + c * f**2
    fourths = y4 - 4 * f * y3 + 6 * f**2 * y2 - 4 * f**3 * y1 + c * f**4
    s, q, fourths, c = s[c > 1], q[c > 1], fourths[c > 1], c[c > 1]
    variance = 2 * np.sum((q**2 - fourths) / c**2)
    if q.sum() <= _EXPLAINED * y2.sum() or variance <= 0:
        return False
    return bool(np.sum((s**2 - q) / c) > _LEAST_Z * np.sqrt(variance))
