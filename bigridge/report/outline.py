"""What a report says about each kind of model, in the order that a reader asks for it."""

from typing import Any

import numpy as np

from bigridge.report import regression
from bigridge.report.classes import class_panels, with_missed_class
from bigridge.report.clicks import ease_draft, implicit_draft
from bigridge.report.common import Draft
from bigridge.report.held_out import HeldOut
from bigridge.report.heritability import heritability_answers, heritability_panels
from bigridge.report.kernel import kernel_draft
from bigridge.report.linear import linear_draft
from bigridge.report.low_rank import low_rank_draft
from bigridge.report.page import Page, Panel, Section
from bigridge.report.ratings import ratings_draft
from bigridge.report.scoring import baseline_check

# Each kind of model is known by a fitted attribute that no other kind has.
_DRAFTS = {
    "coef_": linear_draft,
    "dual_coef_": kernel_draft,
    "components_": low_rank_draft,
    "column_bias_": ratings_draft,
    "confidence_": implicit_draft,
    "n_neighbors_": ease_draft,
}
_NONE_IS_A_DEFAULT = "alphas", "max_iter"


def page_of(model: Any, settings: dict[str, Any], held_out: HeldOut | None = None) -> Page:
    draft = _draft_of(model)
    scores, checks, sections = [], list(draft.checks), list(draft.sections)
    if model._facts_.latest:
        scores.append(regression.latest_score(model))
    if held_out is not None:
        scores.append(held_out.score)
        checks += held_out.checks
        sections.append(held_out.section)
    elif (confusion := model._facts_.confusion) is not None:
        panels = list(class_panels(model, confusion))
        sections.append(Section("Scores in cross-validation", "", panels))
        draft = draft._replace(score=with_missed_class(draft.score, model, confusion))
    if draft.score.is_held_out or not scores:
        scores.insert(0, draft.score)
    details = [
        *heritability_panels(model),
        *draft.details,
        Panel(f"Settings of {type(model).__name__}", _as_applied(model, settings)),
    ]
    return Page(
        draft.kind,
        draft.title,
        draft.summary,
        [*heritability_answers(model), *(score.answer for score in scores)],
        draft.setting,
        [baseline_check(scores, draft.if_poor), *checks],
        [*sections, Section("How it was fitted", "", details)],
    )


def _as_applied(model: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Where the value that was given would mislead, or could name a rare class."""
    unset = [key for key in _NONE_IS_A_DEFAULT if settings.get(key, "") is None]
    applied: dict[str, Any] = dict.fromkeys(unset, "default")
    if "alpha_per_target" in settings and np.size(model.alpha_) > 1:  # REML needs no asking.
        applied["alpha_per_target"] = True
    if isinstance(weights := settings.get("class_weight"), dict):
        applied["class_weight"] = f"given for {len(weights):,} of the classes"
    return settings | applied


def _draft_of(model: Any) -> Draft:
    for attribute, draft in _DRAFTS.items():
        if hasattr(model, attribute):
            return draft(model)
    raise ValueError(f"There is no report for a {type(model).__name__}.")
