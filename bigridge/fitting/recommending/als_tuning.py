"""Choosing completion's penalties on held-out entries, in a bounded number of sweeps.

The biases' penalty comes from models without factors. The factors' is written

    α = c·σ(√r + √k)/(rk)^(ν/2),

with σ the error that biases alone leave, and r and k the typical counts of an entry's row and
column. σ(√r + √k) is about the largest singular value of the noise, so c means the same for any
data and any ν. The search climbs in c and in ν, each trial warm from the last.
Cost: 4 light sweeps for the biases, and at most 36 for the trials.
"""

import math

import numpy as np
import pandas as pd

from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Iterations
from bigridge.fitting.recommending.als import Alternation, Factors
from bigridge.fitting.recommending.search import (
    Choice,
    Ladder,
    Trial,
    best_of,
    climb,
    first_choice,
)
from bigridge.operators.ratings import Holdout, Penalty, Ratings
from bigridge.operators.tables import summed

DEFAULT_BIAS_ALPHA = 5.0

_LARGEST_FRACTION = 0.1
_ENOUGH_HELD_OUT = 500_000
_FEWEST_HELD_OUT = 10  # with fewer, a search would only follow noise
_BIAS_ALPHAS = np.geomspace(0.25, 250, 16)
_BIAS_SWEEPS = 4
_FIRST_C, _C_RATIO = 0.5, 1.35
_COUNT_POWERS = Ladder((1.0, 0.5, 0.0), 1)
_SWEEPS_A_TRIAL = 3
_MOST_TRIALS = 11
_REVIVED = 0.05  # of the strongest component: from there, a faded one can return within a trial
_WORTH_A_STEP = 1e-4  # of the held-out error


def holdout_for(nnz: int, rng: np.random.Generator) -> Holdout:
    return Holdout(min(_LARGEST_FRACTION, _ENOUGH_HELD_OUT / nnz), int(rng.integers(2**63)))


def choose_bias_alpha(
    ratings: Ratings, given: float | None, checkpoint: Checkpoint
) -> tuple[float, float]:
    """The best penalty for biases alone, or the one given, and the error σ that it leaves."""
    if not can_validate(ratings):
        return DEFAULT_BIAS_ALPHA if given is None else given, ratings.spread
    candidates = _BIAS_ALPHAS if given is None else np.full_like(_BIAS_ALPHAS, given)
    losses = checkpoint.keep("biases", ratings.biases_alone, candidates, _BIAS_SWEEPS)
    return float(candidates[losses.argmin()]), math.sqrt(losses.min() / ratings.n_held_out)


def can_validate(ratings: Ratings) -> bool:
    return min(ratings.n_held_out, ratings.n_trained) >= _FEWEST_HELD_OUT


def errors_of_trials(history: pd.DataFrame) -> np.ndarray:
    """The held-out error at the end of each. The first trial is twice as long."""
    errors = history["validation_rmse"].dropna().to_numpy(float)
    return errors[2 * _SWEEPS_A_TRIAL - 1 :: _SWEEPS_A_TRIAL]


def choose_penalty(
    ratings: Ratings,
    state: Factors,
    count_power: float | None,
    bias_alpha: float | None,
    noise: float,
    checkpoint: Checkpoint,
) -> Penalty:
    """For a fit to all the entries, for which it leaves `state` as a warm start."""

    def penalty_on(entries: Ratings, choice: Choice) -> Penalty:
        (r, k), power = map(_typical, entries.counts), choice["count_power"]
        alpha = _FIRST_C * choice["c"] * noise * (r**0.5 + k**0.5) / (r * k) ** (power / 2)
        return Penalty(alpha, power, bias_alpha)

    def attempt(choice: Choice, number: int, part: Checkpoint) -> Trial:
        method = Alternation(ratings, penalty_on(ratings, choice), 0.0, "search")

        def start() -> Iterations:
            if number > 1:
                method.balance(state, _REVIVED)
            sweeps = _SWEEPS_A_TRIAL * (1 if number > 1 else 2)  # the first starts cold
            return Iterations(f"Choosing the penalty, trial {number}", sweeps, 0.0)

        method.run(state, part.keep("sweeps", start), part)
        return Trial(choice, -state.history[-1].validation_rmse)

    ladders = {
        "c": Ladder.of_powers(1 / _C_RATIO),
        "count_power": _COUNT_POWERS if count_power is None else Ladder([count_power]),
    }
    if not can_validate(ratings):
        return penalty_on(ratings.whole(), first_choice(ladders))
    trials = climb(
        attempt, ladders, checkpoint, most_trials=_MOST_TRIALS, worth_a_step=_WORTH_A_STEP
    )
    return penalty_on(ratings.whole(), best_of(trials).settings)


def _typical(counts: np.ndarray) -> float:
    """The geometric mean, over the entries, of the count of an entry's row or column."""
    return math.exp(summed(_sum_of_logarithms, counts) / summed(np.sum, counts))


def _sum_of_logarithms(counts: np.ndarray) -> float:
    return np.sum(counts * np.log(counts.clip(1)))
