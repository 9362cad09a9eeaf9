"""Predictions beside actual values, for as many rows as a plot needs."""

import numpy as np

MOST_KEPT = 100_000
BYTES_A_ROW = 7 * 4 * 8  # four numbers, in what is kept, in a batch as long, and in their copies
_BINS, _FEWEST_IN_A_BIN = 10, 10


class Sample:
    """A random sample of a stream, which does not depend on how that is cut into batches.

    Each row draws a key, and those with the least keys are kept.
    """

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._kept = np.empty((4, 0))  # keys, predictions, actual values and weights
        self.n_seen = 0

    def __len__(self) -> int:
        return self._kept.shape[1]

    def add(self, predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray) -> None:
        """Rows without a weight or an actual value are left out."""
        batch = np.array([self._rng.random(predicted.size), predicted, actual, weights], float)
        batch = batch[:, (weights > 0) & ~np.isnan(actual)]
        self.n_seen += batch.shape[1]
        if len(self) == MOST_KEPT:
            batch = batch[:, batch[0] < self._kept[0, -1]]
        joined = np.hstack([self._kept, batch])
        self._kept = joined[:, np.argsort(joined[0], kind="stable")[:MOST_KEPT]]

    def points(self, count: int) -> np.ndarray:
        """The predictions and the actual values of at most so many rows."""
        return self._kept[1:3, :count]

    def calibration(self) -> np.ndarray:
        """The mean prediction and the mean actual value, in equal bins of rising predictions."""
        order = np.argsort(self._kept[1], kind="stable")
        bins = np.array_split(order, np.clip(len(self) // _FEWEST_IN_A_BIN, 1, _BINS))
        means = [np.average(self._kept[1:3, x], axis=1, weights=self._kept[3, x]) for x in bins]
        return np.transpose(means)
