"""How good some predictions are, beside the best prediction that is the same for every row."""

import math
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, xlogy
from sklearn.metrics import r2_score, root_mean_squared_error

from bigridge.core.errors import DataError
from bigridge.core.family import Family
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.writing import row_blocks
from bigridge.models.using import warn_if_unconverged

Scores = dict[str, Any]


def scores_of(
    family: Family,
    eta: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
) -> Scores:
    """The scores that `evaluate` names, each with that of a constant.

    Args:
        eta: Some rows' linear scores, offset included, of shape (rows,) or (rows, scores).
        y: Their targets, or their labels' positions among the classes. A position past the last
            class is a label that the model does not have.
        weights: Their weights, of which some are above 0.
        offset: Their offset. Under the log link the constant is a rate, and so needs it.
    """
    eta = eta.reshape(len(y), -1)
    weights = np.ones(len(y)) if weights is None else weights
    if family.link == "logit" and (family.classes is None or np.any(y % 1)):
        return _of_rates(y.reshape(eta.shape), eta, weights)
    if family.classes is not None:
        return _of_classes(family, y.astype(np.intp).ravel(), eta, weights)
    if family.link == "log":
        return _of_amounts(family, y.ravel(), eta.ravel(), weights, offset)
    return _of_numbers(y.reshape(eta.shape), eta, weights)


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


def _of_amounts(
    family: Family, y: np.ndarray, eta: np.ndarray, weights: np.ndarray, offset: np.ndarray | None
) -> Scores:
    """The Tweedie deviance. At the best constant rate, Σ w (y − μ) μ^(1 − power) is 0."""
    power, least = family.power, y.min()
    if least < 0 or (least == 0 and power >= 2):
        bound = "above 0" if power >= 2 else "that are not negative"
        raise DataError(f"A target is {least:g}, and this model needs targets {bound}.")
    offset = np.zeros(y.size) if offset is None else offset.ravel()
    constant = 0.0  # for targets that are all 0
    if (weights * y).any():
        log_rate = logsumexp((1 - power) * offset, b=weights * y)
        log_rate -= logsumexp((2 - power) * offset, b=weights)
        constant = _mean_deviance(family, y, offset + log_rate, weights)
    return {"deviance": _mean_deviance(family, y, eta, weights), "constant_deviance": constant}


def _mean_deviance(family: Family, y: np.ndarray, eta: np.ndarray, weights: np.ndarray) -> float:
    """From the logarithms of the means, as a mean itself may round to 0."""
    a, b, exp = 1 - family.power, 2 - family.power, family.means
    if a == 0:
        halves = xlogy(y, y) - y * eta - y + exp(eta)
    elif b == 0:
        halves = eta - np.log(y) + exp(np.log(y) - eta) - 1
    else:
        halves = y**b / (a * b) - y * exp(a * eta) / a + exp(b * eta) / b
    return 2 * float(weights / weights.sum() @ np.maximum(halves, 0))


def _of_rates(y: np.ndarray, eta: np.ndarray, weights: np.ndarray) -> Scores:
    """A row counts as the share y of its weight in successes. Each is a mean over the labels."""
    if y.min() < 0 or y.max() > 1:
        stray = y.min() if y.min() < 0 else y.max()
        raise DataError(f"A target is {stray:g}, and this model needs targets from 0 to 1.")

    def mean(values: np.ndarray) -> float:
        return float(np.mean(weights @ values) / weights.sum())

    rates = np.minimum(weights @ y / weights.sum(), 1)
    pairs = zip(eta.T, y.T, strict=True)
    return {
        "log_loss": mean(np.logaddexp(0, eta) - y * eta),
        "constant_log_loss": float(abs(np.mean(xlogy(rates, rates) + xlogy(1 - rates, 1 - rates)))),
        "accuracy": mean(np.where(eta > 0, y, 1 - y)),
        "constant_accuracy": float(np.mean(np.maximum(rates, 1 - rates))),
        **_mean_auc([_auc(scores, shares, weights) for scores, shares in pairs]),
    }


def _of_classes(family: Family, codes: np.ndarray, eta: np.ndarray, weights: np.ndarray) -> Scores:
    """With several classes, the AUC is the mean of each one's against the rest."""
    assert family.classes is not None
    is_new = codes >= family.classes.size
    scores: Scores = {"new_labels": int(is_new.sum())} if is_new.any() else {}
    # The logarithm of the softmax's denominator, with no temporary array as large as the scores.
    normaliser = np.logaddexp.reduce(eta, axis=1) if family.link == "softmax" else 0.0
    if family.has_probabilities:
        if family.n_scores == 1:
            losses = np.logaddexp(0, np.where(codes == 1, -eta[:, 0], eta[:, 0]))
        else:
            losses = normaliser - eta[np.arange(codes.size), np.where(is_new, 0, codes)]
        scores |= _log_losses(losses, codes, weights, is_new)
    classes = [1] if family.n_scores == 1 else range(family.n_scores)
    areas = [_auc(x - normaliser, codes == k, weights) for k, x in zip(classes, eta.T, strict=True)]
    return scores | {
        "accuracy": float(np.average(family.best_classes(eta) == codes, weights=weights)),
        "constant_accuracy": float(np.bincount(codes, weights).max() / weights.sum()),
        **_mean_auc(areas),
    }


def _log_losses(
    losses: np.ndarray, codes: np.ndarray, weights: np.ndarray, is_new: np.ndarray
) -> Scores:
    """A new label has the probability 0 and an infinite loss, so the others get a score too."""

    def under(name: str, weights: np.ndarray) -> Scores:
        shares = np.bincount(codes, weights) / weights.sum()
        return {
            name: float(np.average(losses, weights=weights)),
            f"constant_{name}": float(abs(xlogy(shares, shares).sum())),
        }

    scores = under("log_loss", weights)
    if weights[is_new].any():
        scores["log_loss"] = math.inf
        if (known := weights * ~is_new).any():
            scores |= under("known_log_loss", known)
    return scores


def _auc(scores: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> float | None:
    """The chance that a success outranks a failure, with ties as half. None without both."""
    successes = weights * shares
    failures = weights - successes
    if not (successes.any() and failures.any()):
        return None
    ranks = np.unique(scores, return_inverse=True)[1]
    successes, failures = (np.bincount(ranks, x) / x.sum() for x in (successes, failures))
    return float(successes @ (np.cumsum(failures) - failures / 2))


def _mean_auc(areas: list[float | None]) -> Scores:
    found = [area for area in areas if area is not None]
    return {"auc": float(np.mean(found)) if found else None, "constant_auc": 0.5}


def reconstruction(model: Any, data: Dataset, budget: MemoryBudget) -> Scores:
    """Of all cells, by the rows' projections on the components, which are orthonormal."""
    model._columns.check_same(data._columns, data._name, "LowRank")
    warn_if_unconverged(model.convergence_)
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
        if not self.pairs:
            warn_if_unconverged(model.convergence_)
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
