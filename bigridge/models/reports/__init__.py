"""What a report says about each kind of model."""

from copy import copy
from dataclasses import replace
from typing import Any

from bigridge.models.completion import MatrixCompletion
from bigridge.models.dropout import DropoutRidge
from bigridge.models.ease import EASE
from bigridge.models.implicit import ImplicitALS
from bigridge.models.kernel_ridge import KernelRidge
from bigridge.models.linear import Linear
from bigridge.models.low_rank import LowRank
from bigridge.models.reports.clicks import ease_page, implicit_page
from bigridge.models.reports.factors import completion_page, low_rank_page
from bigridge.models.reports.kernel import kernel_page
from bigridge.models.reports.linear import linear_page
from bigridge.report.page import Page


def page_of(model: Any) -> Page:
    match model:
        case DropoutRidge():
            return _dropout_page(model)
        case KernelRidge():
            return kernel_page(model)
        case Linear():
            return linear_page(model)
        case LowRank():
            return low_rank_page(model)
        case MatrixCompletion():
            return completion_page(model)
        case ImplicitALS():
            return implicit_page(model)
        case EASE():
            return ease_page(model)
    raise ValueError(f"There is no report for a {type(model).__name__}.")


def _dropout_page(model: Any) -> Page:
    """That of the ridge which it amounts to."""
    as_ridge = copy(model)
    as_ridge.alpha = model.rate / (1 - model.rate)
    page = linear_page(as_ridge)
    return replace(
        page,
        subtitle=f"{page.subtitle} Each column's penalty is α times its sum of squares.",
        headlines={"dropout rate": model.rate} | page.headlines,
    )
