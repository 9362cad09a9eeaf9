"""A score in plain words, beside that of a baseline.

Each function takes a card's question, and a sentence on how the score was found. A baseline of
None is unknown.
"""

import math
from typing import Any

from sklearn.base import is_classifier

from bigridge.report.common import UNRECORDED, Score, percent
from bigridge.report.page import Answer, Bar, Bars, Check, Level, Panel, shown

HOW_WELL = "How well does it predict?"
THE_MEAN = "Always the mean"
_CLEAR_GAIN = 0.02  # Less can come of choosing the best of many settings on pure noise.
_COMMAND = "bigridge report MODEL --data TEST --out FILE.html"


def no_score(reason: str, other_way: str = "", question: str = HOW_WELL) -> Score:
    text = f"{reason} {other_way}{'Or score' if other_way else 'Score'} it on data it has not seen:"
    return Score(Answer(question, "No held-out score", text, command=_COMMAND), is_held_out=False)


def guess_of(model: Any, has_offset: bool) -> str:
    """What a model's constant baseline is called."""
    if has_offset:
        return "Offset and constant"
    return "Class frequencies" if is_classifier(model) else THE_MEAN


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
    question: str, how: str, deviance: float, baseline: float | None, guess: str
) -> Score:
    gain = 1 - deviance / baseline if baseline else None
    headline, text = f"Deviance {shown(deviance)}", ""
    if gain is not None:
        headline = _gain_in_words(gain, "{} less error", "No better than a constant")
        text = f"That is beside a constant prediction: D² is {gain:.3f}."
    measure = "Error (mean Poisson deviance). Less is better."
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
        headline = f"{percent(accuracies[0])} right"
        text = f"Always naming the commonest class gets {percent(accuracies[1])} right."
    elif gain is not None:
        headline = _gain_in_words(gain, "Log loss {} lower", "No better than a constant")
        text = "That scores its probabilities, and not its labels, against ignoring the columns."
    measure = "Error of the probabilities (log loss). Less is better."
    return _score(question, headline, [text, how], measure, log_loss, baseline, guess, gain)


def of_ranking(question: str, how: str, recall: float, baseline: float | None, k: int) -> Score:
    headline = f"{percent(recall)} found in the top {k}"
    text = f"That share of a user’s held-out items is among the first {k} recommendations."
    gain = None if baseline is None else 1 - baseline / recall if recall else 0.0
    measure = f"Recall at {k}. More is better."
    return _score(question, headline, [text, how], measure, recall, baseline, "Most popular", gain)


def baseline_check(scores: list[Score], if_poor: str) -> Check:
    """By the last held-out score, since new data is the sterner test."""
    gains = [score.gain for score in scores if score.is_held_out]
    if not gains:
        return Check(Level.CARE, "It has not been scored on held-out data.")
    if (gain := gains[-1]) is None or math.isnan(gain):
        return Check(Level.CARE, "Whether it beats a baseline is unknown.")
    advice = f" {if_poor}" if if_poor else ""
    if gain <= 0:
        return Check(Level.BAD, f"It does no better than the baseline on held-out data.{advice}")
    if gain < _CLEAR_GAIN:
        return Check(Level.CARE, f"It barely beats the baseline on held-out data.{advice}")
    return Check(Level.GOOD, "It beats the baseline on held-out data.")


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
