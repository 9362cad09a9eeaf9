"""What a report says about each kind of model, in the order that a reader asks for it."""

from typing import Any

from bigridge.models.completion import MatrixCompletion
from bigridge.models.ease import EASE
from bigridge.models.implicit import ImplicitALS
from bigridge.models.job import HOW_IT_RUNS
from bigridge.models.kernel_ridge import KernelRidge
from bigridge.models.linear import Linear
from bigridge.models.low_rank import LowRank
from bigridge.report.clicks import ease_draft, implicit_draft
from bigridge.report.common import Draft
from bigridge.report.held_out import HeldOut
from bigridge.report.kernel import kernel_draft
from bigridge.report.linear import linear_draft
from bigridge.report.low_rank import low_rank_draft
from bigridge.report.page import Page, Panel, Section
from bigridge.report.ratings import ratings_draft
from bigridge.report.scoring import baseline_check


def page_of(model: Any, held_out: HeldOut | None = None) -> Page:
    draft = _draft_of(model)
    scores, checks, sections = [draft.score], list(draft.checks), [draft.drivers]
    if held_out is not None:
        scores = [score for score in scores if score.is_held_out] + [held_out.score]
        checks += held_out.checks
        sections.append(held_out.section)
    given = model.get_params(deep=False)
    parameters = {key: value for key, value in given.items() if key not in HOW_IT_RUNS}
    settings = Panel(f"Settings of {type(model).__name__}", parameters)
    return Page(
        draft.kind,
        draft.title,
        draft.summary,
        [score.answer for score in scores],
        draft.setting,
        [baseline_check(scores, draft.if_poor), *checks],
        [*sections, Section("How it was fitted", "", [*draft.details, settings])],
    )


def _draft_of(model: Any) -> Draft:
    match model:
        case KernelRidge():
            return kernel_draft(model)
        case Linear():
            return linear_draft(model)
        case LowRank():
            return low_rank_draft(model)
        case MatrixCompletion():
            return ratings_draft(model)
        case ImplicitALS():
            return implicit_draft(model)
        case EASE():
            return ease_draft(model)
    raise ValueError(f"There is no report for a {type(model).__name__}.")
