"""What a report says about each kind of model."""

from typing import Any

from bigridge.models.completion import MatrixCompletion
from bigridge.models.linear import LinearModel
from bigridge.models.low_rank import LowRank
from bigridge.models.reports.factors import completion_page, low_rank_page
from bigridge.models.reports.linear import linear_page
from bigridge.report.page import Page


def page_of(model: Any) -> Page:
    match model:
        case LinearModel():
            return linear_page(model)
        case LowRank():
            return low_rank_page(model)
        case MatrixCompletion():
            return completion_page(model)
    raise ValueError(f"There is no report for a {type(model).__name__}.")
