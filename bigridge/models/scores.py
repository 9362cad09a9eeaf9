"""How good some predictions are, beside the best prediction that is the same for every row."""

import math
from collections import Counter
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import xlogy

from bigridge.core.errors import DataError
from bigridge.core.family import Family
from bigridge.core.memory import MemoryBudget
from bigridge.engine import vec
from bigridge.engine.dataset import Dataset
from bigridge.engine.writing import row_blocks
from bigridge.fitting.linear.losses import Tweedie
from bigridge.models.classes import class_weights
from bigridge.models.using import warn_if_unconverged

Scores = dict[str, Any]

_THINNING = 16  # of a long sample, which leaves over 30,000 quantiles


def scores_of(
    family: Family,
    eta: Any,
    y: Any,
    weights: Any = None,
    offset: Any = None,
) -> Scores:
    """The scores that `evaluate` names, each with that of a constant. Any array may be a `Vec`.

    Args:
        eta: Some rows' linear scores, offset included, of shape (rows,) or (rows, scores).
        y: Their targets, or their labels' positions among the classes. A position past the last
            class is a label that the model does not have.
        weights: Their weights, of which some are above 0.
        offset: Their offset. Under the log link the constant is a rate, and so needs it.
    """
    eta, y = vec.long_last(eta), vec.long_last(y)
    if weights is None:
        weights = vec.full(y.shape[1:], 1.0, in_parts=vec.is_in_parts(y))
    if len(y) > 1 and vec.summed(lambda y: np.isnan(y).sum(), y):
        return _with_gaps(family, eta, y, weights)
    if family.link == "logit" and (family.classes is None or vec.summed(_fractions, y)):
        return _of_rates(y, eta, weights)
    if family.classes is not None:
        return _of_classes(family, vec.mapped(lambda y: y[0].astype(np.intp), y), eta, weights)
    if family.link == "log":
        return _of_amounts(
            family, y, eta, weights, 0.0 if offset is None else vec.long_last(offset)
        )
    return _of_numbers(y, eta, weights)


def _with_gaps(family: Family, eta: Any, y: Any, weights: Any) -> Scores:
    """The mean over the targets, each on the rows that have it."""
    found = []
    for own, target in zip(eta, y, strict=True):
        counted = vec.mapped(lambda y, w: w * ~np.isnan(y), target, weights)
        if vec.summed(np.count_nonzero, counted):
            found.append(scores_of(family, own, vec.mapped(np.nan_to_num, target), counted))
    known = {key: [x[key] for x in found if x[key] is not None] for key in found[0]}
    return {key: float(np.mean(values)) if values else None for key, values in known.items()}


def confusion_of(family: Family, eta: Any, codes: Any, counts: Any = True) -> np.ndarray | None:
    """Each pair of an actual and a predicted class, and its rows. None unless there are classes."""
    if family.classes is None or codes.dtype.kind != "i":
        return None
    size = family.classes.size

    def tally(eta: np.ndarray, codes: np.ndarray, counts: Any) -> Counter[int]:
        keys = np.minimum(codes, size).astype(np.int64) * size + family.best_classes(eta.T)
        return Counter(dict(zip(*np.unique(keys[counts], return_counts=True), strict=True)))

    found = vec.summed(tally, vec.long_last(eta), codes, counts)
    pairs, rows = np.transpose(sorted(found.items()))
    return np.array([*np.divmod(pairs, size), rows])


def class_weighted_scores(model: Any, eta: Any, codes: Any, weights: Any) -> Scores | None:
    """With the weights that the model's `class_weight`, if it has any, gives to these rows."""
    if getattr(model, "class_weight", None) is None or codes.dtype.kind != "i":
        return None
    is_known, weights = codes < model.classes_.size, 1.0 if weights is None else weights
    if not (of_known := is_known * weights).any():
        return None
    try:
        weighted = class_weights(model.class_weight, model.classes_, codes * is_known, of_known)
    except DataError:  # These rows have only classes without weight.
        return None
    return scores_of(Family.of(model), eta, codes, weighted + ~is_known * weights)


def _fractions(y: np.ndarray) -> int:
    return int(np.count_nonzero(y % 1))


def _mean(weights: Any, function: Callable[..., Any], *values: Any) -> Any:
    """Of a function of each row."""

    def sums(w: np.ndarray, *some: Any) -> tuple[Any, float]:
        return np.sum(function(*some) * w, axis=-1), w.sum()

    return np.divide(*vec.summed(sums, weights, *values))


def without_constants(scores: Scores) -> Scores:
    return {key: value for key, value in scores.items() if not key.startswith("constant_")}


def _of_numbers(y: Any, predictions: Any, weights: Any) -> Scores:
    """Each is a mean over targets, as in scikit-learn. One row has no R²."""
    first = vec.part(y, slice(0, 1))  # About one of its values, a constant target is exactly 0.
    means = _mean(weights, lambda y: y - first, y)[:, None]
    errors = _mean(weights, lambda y, predicted: (y - predicted) ** 2, y, predictions)
    variances = _mean(weights, lambda y: (y - first - means) ** 2, y)
    unexplained = np.divide(errors, variances, 1.0 * (errors > 0), where=variances > 0)
    return {
        "r2": float(1 - unexplained.mean()) if y.shape[1] > 1 else None,
        "constant_r2": 0.0,
        "rmse": float(np.sqrt(errors).mean()),
        "constant_rmse": float(np.sqrt(variances).mean()),
    }


def _of_amounts(family: Family, y: Any, eta: Any, weights: Any, offset: Any) -> Scores:
    """The Tweedie deviance. At the best constant rate, Σ w (y − μ) μ^(1 − power) is 0."""
    power, (least, _) = family.power, vec.extremes(y)
    if least < 0 or (least == 0 and power >= 2):
        bound = "above 0" if power >= 2 else "that are not negative"
        raise DataError(f"A target is {least:g}, and this model needs targets {bound}.")

    def mean_deviance(eta: Any) -> float:
        return float(_mean(weights, partial(_deviances, family), y, eta)[0])

    constant = 0.0  # for targets that are all 0
    if _mean(weights, np.asarray, y).any():
        offset = vec.mapped(lambda y, offset: np.broadcast_to(offset, y.shape), y, offset)
        log_rate = Tweedie(power).first_intercept(offset, y[0], weights)
        constant = mean_deviance(vec.mapped(np.add, offset, log_rate))
    return {"deviance": mean_deviance(eta), "constant_deviance": constant}


def _deviances(family: Family, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """From the logarithms of the means, as a mean itself may round to 0."""
    a, b, exp = 1 - family.power, 2 - family.power, family.means
    if a == 0:
        halves = xlogy(y, y) - y * eta - y + exp(eta)
    elif b == 0:
        halves = eta - np.log(y) + exp(np.log(y) - eta) - 1
    else:
        halves = y**b / (a * b) - y * exp(a * eta) / a + exp(b * eta) / b
    return 2 * np.maximum(halves, 0)


def _of_rates(y: Any, eta: Any, weights: Any) -> Scores:
    """A row counts as the share y of its weight in successes. Each is a mean over the labels."""
    least, largest = vec.extremes(y)
    if least < 0 or largest > 1:
        stray = least if least < 0 else largest
        raise DataError(f"A target is {stray:g}, and this model needs targets from 0 to 1.")
    rates = np.minimum(_mean(weights, np.asarray, y), 1)
    losses = _mean(weights, lambda y, eta: np.logaddexp(0, eta) - y * eta, y, eta)
    right = _mean(weights, lambda y, eta: np.where(eta > 0, y, 1.0 - y), y, eta)
    return {
        "log_loss": float(losses.mean()),
        "constant_log_loss": float(abs(np.mean(xlogy(rates, rates) + xlogy(1 - rates, 1 - rates)))),
        "accuracy": float(right.mean()),
        "constant_accuracy": float(np.mean(np.maximum(rates, 1 - rates))),
        **_mean_auc([_auc(*pair, weights) for pair in zip(eta, y, strict=True)]),
    }


def _of_classes(family: Family, codes: Any, eta: Any, weights: Any) -> Scores:
    """With several classes, the AUC is the mean of each one's against the rest."""
    assert family.classes is not None
    n_known = family.classes.size
    n_codes = max(n_known, int(vec.extremes(codes)[1]) + 1)
    totals = vec.summed(partial(np.bincount, minlength=n_codes), codes, weights)
    n_new = int(vec.summed(lambda codes: np.sum(codes >= n_known), codes))
    scores: Scores = {"new_labels": n_new} if n_new else {}
    # The logarithm of the softmax's denominator, with no temporary array as large as the scores.
    normaliser = vec.mapped(np.logaddexp.reduce, eta) if family.link == "softmax" else 0.0

    def known_losses(codes: np.ndarray, eta: np.ndarray, normaliser: Any) -> np.ndarray:
        is_known = codes < n_known
        if len(eta) == 1:
            return is_known * np.logaddexp(0, np.where(codes == 1, -eta[0], eta[0]))
        return is_known * (normaliser - eta[is_known * codes, np.arange(codes.size)])

    def area(k: int, own: Any) -> float | None:
        return _auc(
            vec.mapped(np.subtract, own, normaliser), vec.mapped(np.equal, codes, k), weights
        )

    if family.has_probabilities:
        loss = _mean(weights, known_losses, codes, eta, normaliser)
        scores |= _log_losses(float(loss * totals.sum()), totals, n_known)
    right = _mean(weights, lambda codes, eta: family.best_classes(eta.T) == codes, codes, eta)
    return scores | {
        "accuracy": float(right),
        "constant_accuracy": float(totals.max() / totals.sum()),
        **_mean_auc(list(map(area, [1] if len(eta) == 1 else range(len(eta)), eta))),
    }


def _log_losses(known_loss: float, totals: np.ndarray, n_known: int) -> Scores:
    """A new label has the probability 0 and an infinite loss, so the others get a score too."""

    def among(name: str, totals: np.ndarray) -> Scores:
        shares = totals / totals.sum()
        return {
            name: known_loss / float(totals.sum()),
            f"constant_{name}": float(abs(xlogy(shares, shares).sum())),
        }

    scores = among("log_loss", totals)
    if totals[n_known:].any():
        scores["log_loss"] = math.inf
        if totals[:n_known].any():
            scores |= among("known_log_loss", totals[:n_known])
    return scores


def _auc(scores: Any, rates: Any, weights: Any) -> float | None:
    """The chance that a success outranks a failure, with ties as half. None without both.

    Long scores are ranked among some of their quantiles. Those that lie between the same two count
    as ties, which changes the area by about one over the number of quantiles, or less.
    """
    levels = np.sort(vec.thinned(scores))
    levels = np.unique(levels if levels.size == scores.size else levels[::_THINNING])

    def by_rank(scores: np.ndarray, rates: np.ndarray, weights: np.ndarray) -> np.ndarray:
        below = np.searchsorted(levels, scores)
        ranks, successes = 2 * below + (levels.take(below, mode="clip") == scores), weights * rates
        count = partial(np.bincount, ranks, minlength=2 * levels.size + 1)
        return np.array([count(successes), count(weights - successes)])

    successes, failures = vec.summed(by_rank, scores, rates, weights)
    if not (successes.any() and failures.any()):
        return None
    successes, failures = successes / successes.sum(), failures / failures.sum()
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
    # Of the rows that the fit did not see.
    new_rated: int = 0
    new_squared_errors: float = 0.0

    def predict(
        self, model: Any, rows: np.ndarray, columns: np.ndarray, ratings: np.ndarray
    ) -> np.ndarray:
        """A batch's predictions, which are added to the tally. A rating may be NaN."""
        if not self.pairs:
            warn_if_unconverged(model.convergence_)
        # In a context without listeners, or the bar would start again for each batch.
        predictions, unseen = Context().run(model._predict_counting_unseen, rows, columns)
        self.pairs += len(rows)
        self.unseen += int(unseen)
        if model._values != "ratings":
            return predictions
        is_rated = ~np.isnan(ratings)
        known = ratings[is_rated].astype(np.float64)
        self.rated += known.size
        self.squared_errors += float(np.sum(errors := (known - predictions[is_rated]) ** 2))
        if unseen:
            is_new = model._row_index.find(rows[is_rated]) < 0
            self.new_rated += int(is_new.sum())
            self.new_squared_errors += float(errors[is_new].sum())
        self.total += float(np.sum(known - model.mean_))
        self.squares += float(np.sum((known - model.mean_) ** 2))
        return predictions

    def by_kind_of_row(self) -> Scores:
        """Nothing unless both known and new rows have ratings."""
        if not 0 < self.new_rated < self.rated:
            return {}
        known = self.rated - self.new_rated
        return {
            "known_rated": known,
            "known_rmse": math.sqrt(max(self.squared_errors - self.new_squared_errors, 0) / known),
            "new_rated": self.new_rated,
            "new_rmse": math.sqrt(self.new_squared_errors / self.new_rated),
        }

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
