"""An exposure is the offset log(exposure). Given as the offset itself, it fits the wrong model."""

import re

import numpy as np

from bigridge.core.errors import DataError
from bigridge.engine import vec
from bigridge.engine.dataset import Dataset
from bigridge.fitting.linear.losses import Tweedie

_NAME_OF_AN_EXPOSURE = re.compile(
    r"((earned|patient|person|policy)[ _.-]?)?(exposures?|years|months|days|duration|population)",
    re.IGNORECASE,
)
_CLEAR = 16  # dispersions of deviance, which is four standard deviations
_FEWEST_ROWS = 20  # that say enough about the dispersion
_WIDEST_LOG = 15  # Means seldom differ by a factor of three million.


def refuse_raw_exposure(
    data: Dataset, loss: Tweedie, y: np.ndarray, weights: np.ndarray, given: np.ndarray | None
) -> None:
    """For the offset that is `given`, or else the dataset's own. It takes no pass."""
    own = data.offset if data.exposure is None else None
    if (offset := vec.long_last(own) if given is None and own is not None else given) is None:
        return
    least, largest = vec.extremes(offset)
    if least < 0:
        return
    name = data._columns.encoding.offset if data._columns.encoding and given is None else None
    if name and _NAME_OF_AN_EXPOSURE.fullmatch(name.strip()) and largest:
        raise DataError(
            f'{data._name}: the offset "{name}" is named like an exposure, and is never negative. '
            "But an offset is added to the logarithm of the mean.\n"
            "Give it as exposure= (--exposure). If it holds logarithms, put log in its name."
        )
    y, weights, offset = map(vec.thinned, (y, weights, offset))
    rows = (offset.ravel() > 0) & (weights > 0)
    if _is_proportional(loss, y[rows], weights[rows], offset.ravel()[rows]):
        raise DataError(
            f"{data._name}: the offset seems to be an exposure, as its logarithm fits the targets "
            "far better than it does itself.\n"
            "Give the column as --exposure, or pass offset=np.log(exposure). If it is a logarithm "
            "already, subtract its mean."
        )


def _is_proportional(loss: Tweedie, y: np.ndarray, weights: np.ndarray, values: np.ndarray) -> bool:
    """Whether the means clearly grow as the values do, and not as their exponentials.

    A poor prior score also gains from a logarithm, just because that flattens it. So the logarithm
    must beat flatter copies of the values too, unless they are too wide to be scores at all.
    """
    if not y.any() or (width := np.ptp(values)) == 0:
        return False
    is_wide = width > _WIDEST_LOG
    if y.size < _FEWEST_ROWS and not is_wide:
        return False

    def with_intercept(offset: np.ndarray) -> np.ndarray:
        return offset[None] + loss.first_intercept(offset[None], y, weights)

    with np.errstate(over="ignore", invalid="ignore"):
        eta = with_intercept(np.log(values))
        dispersion = np.mean(weights * loss.pearson_squares(eta[0], y))
        to_beat = weights @ loss.deviances(eta, y) + _CLEAR * dispersion
        rivals = (with_intercept(slope * values) for slope in ((1,) if is_wide else (1, 0.5, 0)))
        return not any(weights @ loss.deviances(rival, y) <= to_beat for rival in rivals)
