"""The one search for a recommender's settings: a climb, one setting and one step at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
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
    by_group: Sequence[float] = ()  # the score's terms, from random groups of the rows
    is_kept: bool = False  # whether the climb moved there

    def beats(self, other: "Trial", least_share: float) -> bool:
        """By that share of the score, and by the standard error of their difference."""
        gains = np.subtract(self.by_group, other.by_group)
        chance = gains.std(ddof=1) * gains.size**0.5 if gains.size > 1 else 0.0
        return bool(self.score - other.score > max(least_share * abs(other.score), chance))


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
        earlier: The trials of a climb that this one carries on, from where it ended.

    Returns:
        All trials, in order.
    """
    trials, here = list(earlier), {name: ladder.first for name, ladder in ladders.items()}
    tried = {tuple(here.values())} if earlier else set()

    def is_better(places: dict[str, int]) -> bool:
        """No place is tried twice, since one that lost to an earlier best loses to this one."""
        key, number = tuple(places.values()), len(trials) + 1
        exists = all(0 <= places[name] < len(ladders[name].values) for name in places)
        if not exists or key in tried or number > len(earlier) + most_trials:
            return False
        choice = {name: ladders[name].values[place] for name, place in places.items()}
        trial = checkpoint.run(f"trial {number}", attempt, choice, number)
        is_kept = not trials or trial.beats(best_of(trials), worth_a_step)
        trials.append(trial._replace(is_kept=is_kept))
        tried.add(key)
        checkpoint.offer()
        return is_kept

    is_better(here)
    before = None
    while here != before:
        before = here
        for name in ladders:
            for stride in (1, -1):
                while is_better(there := here | {name: here[name] + stride}):
                    here = there
    return trials


def best_of(trials: Sequence[Trial]) -> Trial:
    """Where the climb ended. Another trial may have beaten it, but by no more than chance."""
    return [trial for trial in trials if trial.is_kept][-1]


def table_of(trials: Sequence[Trial], names: Sequence[str], score: str) -> pd.DataFrame:
    lines = [[*(x.settings[name] for name in names), x.score, x.is_kept] for x in trials]
    return pd.DataFrame(lines, columns=[*names, score, "kept"], dtype=None if trials else float)
