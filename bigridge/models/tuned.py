"""What a model can do once cross-validation has chosen its penalty."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bigridge.report.plots import plot_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Tuned:
    alpha_: float | np.ndarray
    alphas_: np.ndarray
    cv_errors_: np.ndarray
    cv_method_: str
    _is_settled_: bool  # whether the grid is known to reach far enough
    _error_name = "mean squared error"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the held-out error against α, on `ax` or on a new figure."""
        check_is_fitted(self)
        curve = self.alphas_, self.cv_errors_, self.cv_method_, self.alpha_
        return plot_curve(*curve, ax, self._error_name)

    def _warn_of_edges(self) -> None:
        for notice in self._edge_notices():
            warnings.warn(notice, stacklevel=3)

    def _edge_notices(self) -> Iterator[str]:
        for edge, beyond in ((self.alphas_.min(), "smaller"), (self.alphas_.max(), "larger")):
            if not self._is_settled_ and edge > 0 and edge in np.ravel(self.alpha_):
                yield (
                    f"The best alpha, {edge:g}, is at the edge of the grid, so a {beyond} one may "
                    f"be better. Add {beyond} values to alphas."
                )
