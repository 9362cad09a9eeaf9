"""How good some predictions are, beside the best prediction that is the same for every row."""

import warnings
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.metrics import r2_score, roc_auc_score, root_mean_squared_error

from bigridge.cli.results import Result
from bigridge.engine.dataset import Dataset
from bigridge.fitting.losses import Poisson, expected_counts
from bigridge.models.classes import labels_of
from bigridge.models.ids import UNSEEN, IdIndex
from bigridge.models.logistic import Classifier
from bigridge.models.poisson import CountModel, as_counts
from bigridge.models.regressor import rows_with_targets

_TINY = np.finfo(float).tiny


def scores_of(model: Any, data: Dataset, outputs: np.ndarray) -> Result:
    """`outputs` has a row of predictions, or of probabilities, for each row of the data."""
    assert data.y is not None
    rows = np.arange(len(data))[rows_with_targets(data.y)]
    if isinstance(model, Classifier):
        rows, codes = _known_classes(model, data, rows)
    weights = np.ones(rows.size) if data.sample_weight is None else data.sample_weight[rows]
    if not weights.any():
        return {}
    if isinstance(model, Classifier):
        scores = _of_classes(codes, outputs[rows], weights)
    elif isinstance(model, CountModel):
        offset = np.zeros(rows.size) if data.offset is None else data.offset[rows].ravel()
        scores = _of_counts(as_counts(data.y[rows]), outputs[rows, 0], offset, weights)
    else:
        scores = _of_numbers(data.y[rows].reshape(rows.size, -1), outputs[rows], weights)
    return ({"rows_scored": rows.size} if rows.size < len(data) else {}) | scores


def without_constants(scores: Result) -> Result:
    return {key: value for key, value in scores.items() if not key.startswith("constant_")}


def _of_numbers(y: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> Result:
    """Each is a mean over targets, as in scikit-learn. One row has no R²."""
    means = np.broadcast_to(np.average(y, axis=0, weights=weights), y.shape)
    return {
        "r2": float(r2_score(y, predictions, sample_weight=weights)) if len(y) > 1 else None,
        "constant_r2": 0.0,
        "rmse": float(root_mean_squared_error(y, predictions, sample_weight=weights)),
        "constant_rmse": float(root_mean_squared_error(y, means, sample_weight=weights)),
    }


def _of_counts(y: np.ndarray, means: np.ndarray, offset: np.ndarray, weights: np.ndarray) -> Result:
    """With an offset, it is the rate that is constant."""
    loss = Poisson(y)
    constant = expected_counts(offset + loss.first_intercept(offset[None], weights)) * y.any()

    def deviance(predictions: np.ndarray) -> float:
        eta = np.log(np.maximum(predictions, _TINY))[None]
        return float(np.average(loss.deviances(eta), weights=weights))

    return {"deviance": deviance(means), "constant_deviance": deviance(constant)}


def _known_classes(
    model: Classifier, data: Dataset, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the rows whose label is one of the model's, and its position among them."""
    labels = labels_of(data[rows], None)
    classes, given = (
        x.astype("T" if x.dtype.kind in "OU" else np.int64) for x in (model.classes_, labels)
    )
    codes = IdIndex(classes).find(given)
    if (is_unseen := codes == UNSEEN).any():
        warnings.warn(
            f"{data._name}: rows that are not scored, as the model has never seen their label: "
            f'{is_unseen.sum():,}, such as "{str(labels[is_unseen.argmax()])[:40]}".',
            stacklevel=1,
        )
    return rows[~is_unseen], codes[~is_unseen]


def _of_classes(codes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> Result:
    """With several classes, the AUC is the mean of each one's against the rest."""
    shares = np.bincount(codes, weights, probabilities.shape[1]) / weights.sum()
    right = np.maximum(probabilities[np.arange(codes.size), codes], _TINY)
    present = np.flatnonzero(shares)
    areas = [
        roc_auc_score(codes == k, probabilities[:, k], sample_weight=weights)
        for k in (present if shares.size > 2 else [1])
        if present.size > 1
    ]
    return {
        "log_loss": float(np.average(-np.log(right), weights=weights)),
        "constant_log_loss": float(abs(xlogy(shares, shares).sum())),
        "accuracy": float(np.average(probabilities.argmax(axis=1) == codes, weights=weights)),
        "constant_accuracy": float(shares.max()),
        "auc": float(np.mean(areas)) if areas else None,
        "constant_auc": 0.5,
    }
