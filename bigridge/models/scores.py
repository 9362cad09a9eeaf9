"""How good some predictions are, beside the best prediction that is the same for every row."""

import math
import warnings
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.metrics import r2_score, roc_auc_score, root_mean_squared_error

from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.writing import row_blocks
from bigridge.fitting.linear.losses import Poisson, expected_counts
from bigridge.models.classes import labels_of
from bigridge.models.ids import UNSEEN, IdIndex
from bigridge.models.logistic import Classifier
from bigridge.models.low_rank import LowRank
from bigridge.models.poisson import CountModel, as_counts
from bigridge.models.regressor import rows_with_targets

Scores = dict[str, Any]

_TINY = np.finfo(float).tiny


def scored_rows(model: Any, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The rows that can be scored, and their targets, or their labels' positions in `classes_`."""
    assert data.y is not None
    rows = np.arange(len(data))[rows_with_targets(data.y)]
    if isinstance(model, Classifier):
        return _known_classes(model, data, rows)
    return rows, data.y[rows]


def scores_of(
    model: Any, data: Dataset, outputs: np.ndarray, rows: np.ndarray, actual: np.ndarray
) -> Scores:
    """`outputs` has a row of predictions, or of probabilities, for each row of the data."""
    weights = np.ones(rows.size) if data.sample_weight is None else data.sample_weight[rows]
    if not weights.any():
        return {}
    if isinstance(model, Classifier):
        scores = _of_classes(actual, outputs[rows], weights)
    elif isinstance(model, CountModel):
        offset = np.zeros(rows.size) if data.offset is None else data.offset[rows].ravel()
        scores = _of_counts(as_counts(actual), outputs[rows, 0], offset, weights)
    else:
        scores = _of_numbers(actual.reshape(rows.size, -1), outputs[rows], weights)
    return ({"rows_scored": rows.size} if rows.size < len(data) else {}) | scores


def without_constants(scores: Scores) -> Scores:
    return {key: value for key, value in scores.items() if not key.startswith("constant_")}


def _of_numbers(y: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> Scores:
    """Each is a mean over targets, as in scikit-learn. One row has no R²."""
    means = np.broadcast_to(np.average(y, axis=0, weights=weights), y.shape)
    return {
        "r2": float(r2_score(y, predictions, sample_weight=weights)) if len(y) > 1 else None,
        "constant_r2": 0.0,
        "rmse": float(root_mean_squared_error(y, predictions, sample_weight=weights)),
        "constant_rmse": float(root_mean_squared_error(y, means, sample_weight=weights)),
    }


def _of_counts(y: np.ndarray, means: np.ndarray, offset: np.ndarray, weights: np.ndarray) -> Scores:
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


def _of_classes(codes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> Scores:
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


def reconstruction(model: LowRank, data: Dataset, budget: MemoryBudget) -> Scores:
    """Of all cells, by the rows' projections on the components, which are orthonormal."""
    model._columns.check_same(data._columns, data._name, "LowRank")
    total, squares, explained = 0.0, 0.0, 0.0
    for block in row_blocks(data._source, budget):
        values = block.values.astype(float)
        total, squares = total + values.sum(), squares + values @ values
        explained += sum(np.sum((block.to_scipy() @ vector) ** 2) for vector in model.components_)
    cells = data.shape[0] * data.shape[1]
    left, about_mean = max(squares - explained, 0), max(squares - total**2 / cells, 0)
    return {
        "r2": 1 - left / about_mean if about_mean else None,
        "constant_r2": 0.0,
        "rmse": (left / cells) ** 0.5,
        "constant_rmse": (about_mean / cells) ** 0.5,
    }


@dataclass
class RatingTally:
    """The errors of a completion, over pairs that come in batches."""

    pairs: int = 0
    unseen: int = 0
    rated: int = 0
    squared_errors: float = 0.0
    # Of the ratings' distances from the model's mean, about which no digits cancel.
    total: float = 0.0
    squares: float = 0.0

    def predict(
        self, model: Any, rows: np.ndarray, columns: np.ndarray, ratings: np.ndarray
    ) -> np.ndarray:
        """A batch's predictions, which are added to the tally. A rating may be NaN."""
        # In a context without listeners, or the bar would start again for each batch.
        predictions, unseen = Context().run(model._predict_counting_unseen, rows, columns)
        is_rated = ~np.isnan(ratings)
        known = ratings[is_rated].astype(np.float64)
        self.pairs += len(rows)
        self.unseen += int(unseen)
        self.rated += known.size
        self.squared_errors += float(np.sum((known - predictions[is_rated]) ** 2))
        self.total += float(np.sum(known - model.mean_))
        self.squares += float(np.sum((known - model.mean_) ** 2))
        return predictions

    def counts(self) -> Scores:
        return {"pairs": self.pairs, "unseen": self.unseen, "rated": self.rated}

    def scores(self) -> Scores:
        about_mean = max(self.squares - self.total**2 / self.rated, 0)
        return {
            "r2": 1 - self.squared_errors / about_mean if about_mean else None,
            "constant_r2": 0.0,
            "rmse": math.sqrt(self.squared_errors / self.rated),
            "constant_rmse": math.sqrt(about_mean / self.rated),
        }
