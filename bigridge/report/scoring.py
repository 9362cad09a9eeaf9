"""A score in plain words, beside that of a baseline.

Each function takes a card's question, and a sentence on how the score was found. A baseline of
None is unknown.
"""

import math
from dataclasses import replace
from typing import Any

from bigridge.core.family import Family
from bigridge.report.common import UNRECORDED, Score, percent
from bigridge.report.page import Answer, Bar, Bars, Check, Level, Panel, shown

HOW_WELL = "How well does it predict?"
THE_MEAN = "Always the mean"
AS_WEIGHTED = " The model and the baseline are both scored with the fit’s class weights."
CLEAR_GAIN = 0.02  # Less can come of choosing the best of many settings on pure noise.
DOMINANT = 0.75  # the share of the rows from which one class makes accuracy a poor guide
_TELLING = 0.05  # what accuracy must then add to that share
_COMMAND = "bigridge report MODEL --data TEST --out FILE.html"


def no_score(reason: str, other_way: str = "", question: str = HOW_WELL) -> Score:
    text = f"{reason} {other_way}{'Or score' if other_way else 'Score'} it on data it has not seen:"
    return Score(Answer(question, "No held-out score", text, command=_COMMAND), is_held_out=False)


def guess_of(family: Family, has_offset: bool) -> str:
    """What a model's constant baseline is called."""
    if has_offset:
        return "Offset and constant"
    return THE_MEAN if family.classes is None else "Class frequencies"


def distribution_of(family: Family) -> str:
    """Under the log link."""
    return {1.0: "Poisson", 2.0: "Gamma"}.get(family.power, "Tweedie")


def of_scores(
    question: str,
    how: str,
    scores: dict[str, Any],
    family: Family,
    has_offset: bool,
    weighted: dict[str, Any] | None = None,
) -> Score:
    """From the scores that `evaluate` names. Only a constant rate takes an offset into account.

    A classifier with class weights is judged by the scores that are `weighted` by those.
    """
    if family.n_targets > 1:
        how += " Scores are means over the targets."
    if "deviance" in scores:
        deviances = scores["deviance"], scores["constant_deviance"]
        return of_deviance(question, how, *deviances, guess_of(family, has_offset), family)
    if "accuracy" not in scores:
        return of_r2(question, how, scores)
    if weighted is not None:
        question = question.replace("How well", "With class weights, how well")
        how += f"{AS_WEIGHTED} Without them, {percent(scores['accuracy'])} of rows are right."
        scores = weighted
    auc = scores.get("auc") if family.n_scores == 1 else None
    accuracies = scores["accuracy"], scores["constant_accuracy"]
    losses = scores.get("log_loss", math.inf), scores.get("constant_log_loss")
    if family.classes is not None and losses[0] != math.inf and _say_little(*accuracies):
        return _of_uneven_classes(question, how, *losses, guess_of(family, False), accuracies, auc)
    if auc is not None:
        how = f"The AUC is {auc:.3f}, where chance gives 0.5. {how}"
    if losses[0] == math.inf:
        return _of_accuracy(question, how, *accuracies)
    # Rare events and labels are nearly always right to be denied, which says little.
    headlined = None if family.classes is None else accuracies
    return of_classes(question, how, *losses, guess_of(family, False), headlined)


def of_r2(question: str, how: str, scores: dict[str, Any]) -> Score:
    baseline = scores["constant_rmse"]
    r2 = scores["r2"] if baseline else None
    return of_numbers(question, how, scores["rmse"], baseline, r2=r2)


def of_numbers(
    question: str,
    how: str,
    rmse: float,
    baseline: float | None,
    guess: str = THE_MEAN,
    r2: float | None = None,
) -> Score:
    """`r2` is for where it does not follow from the two errors."""
    if r2 is None and baseline:
        r2 = 1 - (rmse / baseline) ** 2
    headline, text = f"RMSE {shown(rmse)}", ""
    if r2 is not None:
        headline = f"R² {r2:.3f}".replace("-", "−")
        scope = "" if guess == THE_MEAN else " that the baseline leaves"
        text = _gain_in_words(r2, f"It explains {{}} of the variation{scope}.")
    measure = "Error (RMSE), in which large misses count most. Less is better."
    return _score(question, headline, [text, how], measure, rmse, baseline, guess, r2)


def of_deviance(
    question: str, how: str, deviance: float, baseline: float | None, guess: str, family: Family
) -> Score:
    gain = 1 - deviance / baseline if baseline else None
    headline, text = f"Deviance {shown(deviance)}", ""
    if gain is not None:
        headline = _gain_in_words(gain, "{} less error", "No better than a constant")
        text = f"That is beside a constant prediction: D² is {gain:.3f}."
    measure = f"Error (mean {distribution_of(family)} deviance). Less is better."
    return _score(question, headline, [text, how], measure, deviance, baseline, guess, gain)


def of_classes(
    question: str,
    how: str,
    log_loss: float,
    baseline: float | None,
    guess: str,
    accuracies: tuple[float, float] | None = None,
) -> Score:
    """`accuracies` are those of the model and of the commonest class."""
    gain = 1 - log_loss / baseline if baseline else None
    headline, text = f"Log loss {shown(log_loss)}", ""
    if accuracies is not None:
        headline, text = _accuracy_in_words(*accuracies)
    elif gain is not None:
        headline = _gain_in_words(gain, "Log loss {} lower", "No better than a constant")
        text = "That scores its probabilities, and not its labels, against ignoring the columns."
    measure = "Error of the probabilities (log loss). Less is better."
    return _score(question, headline, [text, how], measure, log_loss, baseline, guess, gain)


def _say_little(accuracy: float, baseline: float) -> bool:
    return baseline >= DOMINANT and abs(accuracy - baseline) < _TELLING


def _of_uneven_classes(
    question: str,
    how: str,
    log_loss: float,
    baseline: float | None,
    guess: str,
    accuracies: tuple[float, float],
    auc: float | None,
) -> Score:
    """The headline is what the verdict rests on, since nearly any model gets most rows right."""
    score = of_classes(question, how, log_loss, baseline, guess)
    ours, theirs = map(percent, accuracies)
    headline = score.answer.headline
    text = f"Accuracy says little here: {ours} of rows are right, and one class has {theirs}. {how}"
    if auc is not None:
        headline = f"AUC {auc:.3f}, {headline[0].lower()}{headline[1:]}"
        text = f"Chance gives an AUC of 0.5. {text}"
    return score._replace(answer=replace(score.answer, headline=headline, text=text))


def _of_accuracy(question: str, how: str, accuracy: float, baseline: float) -> Score:
    headline, text = _accuracy_in_words(accuracy, baseline)
    gain = (accuracy - baseline) / (1 - baseline) if baseline < 1 else None
    measure, guess = "Share of rows that are right. More is better.", "Always one class"
    return _score(question, headline, [text, how], measure, accuracy, baseline, guess, gain)


def _accuracy_in_words(accuracy: float, baseline: float) -> tuple[str, str]:
    text = f"Always naming one class gets {percent(baseline)} right at best."
    return f"{percent(accuracy)} right", text


def of_ranking(question: str, how: str, recall: float, baseline: float | None, k: int) -> Score:
    headline = f"{percent(recall)} found in the top {k}"
    text = f"That share of a user’s held-out items is among the first {k} recommendations."
    gain = None if baseline is None else 1 - baseline / recall if recall else 0.0
    measure = f"Recall at {k}. More is better."
    return _score(question, headline, [text, how], measure, recall, baseline, "Most popular", gain)


def baseline_check(scores: list[Score], if_poor: str) -> Check:
    """By the last held-out score, since new data is the sterner test."""
    held_out = [score for score in scores if score.is_held_out]
    if not held_out:
        return Check(Level.CARE, "It has not been scored on held-out data.")
    gain, rows = held_out[-1].gain, held_out[-1].rows
    if gain is None or math.isnan(gain):
        return Check(Level.CARE, "Whether it beats a baseline is unknown.")
    advice = f" {if_poor}" if if_poor else ""
    if gain <= 0:
        return Check(Level.BAD, f"It does no better than the baseline on {rows}.{advice}")
    if gain < CLEAR_GAIN:
        return Check(Level.CARE, f"It barely beats the baseline on {rows}.{advice}")
    return Check(Level.GOOD, f"It beats the baseline on {rows}.")


def _gain_in_words(
    gain: float, words: str, none: str = "It does no better than a constant."
) -> str:
    return words.format(percent(gain)) if gain > 0 else none


def _score(
    question: str,
    headline: str,
    sentences: list[str],
    measure: str,
    value: float,
    baseline: float | None,
    guess: str,
    gain: float | None,
) -> Score:
    bars = [Bar("This model", value)]
    if baseline is None:
        sentences.append(f"A baseline’s score is unknown, {UNRECORDED}. Add --data to get one.")
    else:
        bars.append(Bar(guess, baseline, is_plain=True))
        gain = gain or 0.0  # Nothing beats a baseline that has no error.
    text = " ".join(filter(None, sentences))
    return Score(Answer(question, headline, text, Panel(measure, Bars(bars))), gain)
