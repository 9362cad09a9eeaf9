"""What is checked whenever a fitted model is put to use."""

import warnings
from typing import Any, NoReturn

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.engine.dataset import Dataset
from bigridge.fitting.linear.problem import Regression
from bigridge.models.facts import Facts, row_facts
from bigridge.models.job import depth_of_caller

_ROUNDING = 1e-4  # of a spread, where one copy of the matrix is float32 and the other is not


def warn_if_unconverged(convergence: Convergence) -> None:
    """The fit warned too, but perhaps in another process, and to another person."""
    if not convergence.converged:
        warnings.warn(
            f"This model did not converge: its fit stopped at an error of {convergence.error:.2g}, "
            "so its results are approximate.\nFit it again, and follow the advice of that fit's "
            "warning.",
            ConvergenceWarning,
            stacklevel=depth_of_caller(),
        )


def require_offset(facts: Facts, data: Dataset, given: Any) -> None:
    """Without the offset, a model that was fitted with one predicts another quantity."""
    if not facts.has_offset or given is not None or data.offset is not None:
        return
    kind, how = "offset", "offset= (--offset COL)"
    if facts.has_exposure:
        kind, how = "exposure", "offset=np.log(exposure) (--exposure COL)"
    raise DataError(
        f"The model was fitted with an {kind}, and {data._name} has none.\n"
        f"Give it as {how}, or in a dataset, which also serves scikit-learn's searches. To leave "
        "it out, pass offset=0 (--no-offset)."
    )


def check_training_rows(
    facts: Facts, data: Dataset, regression: Regression, *, with_targets: bool
) -> None:
    """Refuse rows, weights, and perhaps targets and offsets, that differ from the fit's record."""
    if facts.n_rows is None:
        return
    if len(data) != facts.n_rows:
        _refuse(data, f"it has {len(data):,} rows, and the fit had {facts.n_rows:,}")
    if facts.is_weighted and regression.weights is None:
        _refuse(data, "the fit had weights (sample_weight=, --weight)")
    found = row_facts(regression)
    if facts.weights_checksum not in (None, found["weights_checksum"]):
        _refuse(data, "its weights differ")
    if not with_targets:
        return
    if facts.checksum not in (None, found["checksum"]):
        _refuse(data, "its targets differ")
    if facts.has_offset != found["has_offset"]:
        _refuse(
            data, f"the fit had {'an' if facts.has_offset else 'no'} offset (offset=, --offset)"
        )
    if facts.offset_checksum not in (None, found["offset_checksum"]):
        _refuse(data, "its offset differs")


def check_training_columns(facts: Facts, data: Dataset, spreads: np.ndarray | None) -> None:
    """The matrix is known again by its columns' weighted standard deviations."""
    if facts.spreads is None or spreads is None:
        return
    if not np.allclose(spreads, np.asarray(facts.spreads), rtol=_ROUNDING, atol=0):
        _refuse(data, "its columns' values, or its weights, differ")


def _refuse(data: Dataset, difference: str) -> NoReturn:
    raise DataError(
        f"{data._name} is not the training data: {difference}.\n"
        "Give the rows, weights and offset of the fit, in the same order."
    )
