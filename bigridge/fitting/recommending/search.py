"""The one search for a recommender's settings: a climb, one setting and one step at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bigridge.core.checkpoint import Checkpoint

AUTO = "auto"
Choice = dict[str, Any]  # a value for each setting, by name

_REACH = 10  # steps each way, for a setting that has no natural bounds


class Ladder(NamedTuple):
    """The values of a setting in order, and the place of the one to begin with."""

    values: Sequence[Any]
    first: int = 0

    @classmethod
    def of_powers(cls, ratio: float) -> "Ladder":
        """Multipliers of a first guess."""
        return cls([ratio**step for step in range(-_REACH, _REACH + 1)], _REACH)

    def unless(self, given: Any) -> "Ladder":
        """A setting that is given has nowhere to go."""
        return self if given == AUTO else Ladder([given])


class Trial(NamedTuple):
    settings: Choice
    score: float  # Higher is better.


def first_choice(ladders: dict[str, Ladder]) -> Choice:
    return {name: ladder.values[ladder.first] for name, ladder in ladders.items()}


def climb(
    attempt: Callable[[Choice, int, Checkpoint], Trial],
    ladders: dict[str, Ladder],
    checkpoint: Checkpoint,
    *,
    most_trials: int,
    worth_a_step: float,
    earlier: Sequence[Trial] = (),
) -> list[Trial]:
    """Step up or down each ladder in turn while that helps, until no step does.

    Args:
        attempt: It is also given the trial's number, from 1, and a checkpoint to work in.
        worth_a_step: The least gain that counts, as a fraction of the score.
        earlier: The trials of a climb that this one carries on, from the best of them.

    Returns:
        All trials, in order.
    """
    trials, here = list(earlier), {name: ladder.first for name, ladder in ladders.items()}
    scores = {tuple(here.values()): best_of(earlier).score} if earlier else {}

    def score_at(places: dict[str, int]) -> float:
        key, number = tuple(places.values()), len(trials) + 1
        exists = all(0 <= places[name] < len(ladders[name].values) for name in places)
        if exists and key not in scores and number <= len(earlier) + most_trials:
            choice = {name: ladders[name].values[place] for name, place in places.items()}
            trials.append(checkpoint.run(f"trial {number}", attempt, choice, number))
            scores[key] = trials[-1].score
            checkpoint.offer()
        return scores.get(key, -math.inf)

    def is_better(there: dict[str, int]) -> bool:
        return score_at(here) + worth_a_step * abs(score_at(here)) < score_at(there)

    before = None
    while here != before:
        before = here
        for name in ladders:
            for stride in (1, -1):
                while is_better(there := here | {name: here[name] + stride}):
                    here = there
    return trials


def best_of(trials: Sequence[Trial]) -> Trial:
    """The first of equals."""
    return max(trials, key=lambda trial: trial.score)


def table_of(trials: Sequence[Trial], names: Sequence[str], score: str) -> pd.DataFrame:
    lines = [[*(trial.settings[name] for name in names), trial.score] for trial in trials]
    return pd.DataFrame(lines, columns=[*names, score], dtype=None if trials else float)
