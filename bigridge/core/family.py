"""What a model's linear scores mean, which decides how it is scored and described."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import expit, softmax

Link = Literal["identity", "log", "logit", "softmax"]

_LARGEST_EXPONENT = 700.0


@dataclass(frozen=True)
class Family:
    """Under "logit" each score is a log-odds of its own. "softmax" joins one for each class."""

    link: Link
    n_scores: int = 1
    classes: np.ndarray | None = None  # if each row has one label. Two classes share a score.
    power: float = 1.0  # of the Tweedie deviance, which goes with the log link

    @classmethod
    def of(cls, model: Any) -> "Family":
        """From a model's `intercept_`, and any `_link`, `classes_` and `power` that it has."""
        link: Link = getattr(model, "_link", "identity")
        n_scores = np.size(model.intercept_)
        has_many_labels = link == "logit" and n_scores > 1
        classes = None if has_many_labels else getattr(model, "classes_", None)
        return cls(link, n_scores, classes, getattr(model, "power", 1.0))

    @property
    def has_probabilities(self) -> bool:
        return self.link in ("logit", "softmax")

    @property
    def n_targets(self) -> int:
        return self.n_scores if self.classes is None else 1

    @property
    def positive_class(self) -> Any:
        """Of two classes, the one that a higher score favours. Otherwise None."""
        return self.classes.tolist()[1] if self.classes is not None and self.n_scores == 1 else None

    def means(self, eta: np.ndarray) -> np.ndarray:
        """The inverse of the link, for scores of shape (rows, scores)."""
        match self.link:
            case "log":
                return np.exp(np.minimum(eta, _LARGEST_EXPONENT))
            case "logit":
                return expit(eta)
            case "softmax":
                return softmax(eta, axis=1)
        return eta

    def best_classes(self, eta: np.ndarray) -> np.ndarray:
        """Each row's prediction, as a position in `classes`."""
        return (eta[:, 0] > 0).astype(np.intp) if self.n_scores == 1 else eta.argmax(axis=1)
