"""Choosing completion's penalties on held-out entries, in a bounded number of sweeps.

The biases' penalty comes from models without factors. The factors' is written

    α = c·σ(√r + √k)/(rk)^(ν/2),

with σ the error that biases alone leave, and r and k the typical counts of an entry's row and
column. σ(√r + √k) is about the largest singular value of the noise, so c means the same for any
data and any ν. The search walks downhill in c, then in ν, each trial warm from the last.
Cost: 4 light sweeps for the biases, and at most 36 for the trials.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigridge.core.checkpoint import Checkpoint
from bigridge.engine.split import Split, summed
from bigridge.fitting.iteration import Iterations
from bigridge.fitting.recommending.als import Alternation, Factors
from bigridge.operators.ratings import Holdout, Penalty, Ratings

DEFAULT_BIAS_ALPHA = 5.0

_LARGEST_FRACTION = 0.1
_ENOUGH_HELD_OUT = 500_000
_FEWEST_HELD_OUT = 10  # with fewer, a search would only follow noise
_BIAS_ALPHAS = np.geomspace(0.25, 250, 16)
_BIAS_SWEEPS = 4
_FIRST_C, _C_RATIO = 0.5, 1.35
_COUNT_POWERS = (0.5, 0.0, 1.0)
_SWEEPS_A_TRIAL = 3
_MOST_SWEEPS = 36
_REVIVED = 0.05  # of the strongest component: from there, a faded one can return within a trial
# Fractions of the held-out error.
_WORTH_A_STEP = 1e-4
_HOPELESS = 0.03  # a ν that starts so far behind is given no more trials


def holdout_for(nnz: int, rng: np.random.Generator) -> Holdout:
    return Holdout(min(_LARGEST_FRACTION, _ENOUGH_HELD_OUT / nnz), int(rng.integers(2**63)))


class _Point(NamedTuple):
    level: int  # c is _FIRST_C · _C_RATIO^level
    count_power: float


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


class Search:
    """Finds α, and ν unless it is given. It leaves `state` as a warm start for the final fit."""

    def __init__(
        self,
        ratings: Ratings,
        state: Factors,
        bias_alpha: float | None,
        noise: float,
        checkpoint: Checkpoint,
    ) -> None:
        self._ratings, self._state, self._checkpoint = ratings, state, checkpoint
        self._bias_alpha, self._noise = bias_alpha, noise
        self._errors: dict[_Point, float] = {}

    def best(self, count_power: float | None) -> Penalty:
        """The penalty for a fit to all the entries."""
        powers = _COUNT_POWERS if count_power is None else (count_power,)
        best = _Point(0, powers[0])
        if can_validate(self._ratings):
            for power in powers:
                start = best._replace(count_power=power)
                if self._error(start) <= (1 + _HOPELESS) * self._error(best):
                    self._walk(start)
                best = min(self._errors, key=self._errors.__getitem__)
        return self._penalty(best, self._ratings.whole())

    def _walk(self, point: _Point) -> None:
        """Step c down for as long as that helps, or else up."""
        for stride in (-1, 1):
            while True:
                following = point._replace(level=point.level + stride)
                if not self._error(point) * (1 - _WORTH_A_STEP) > self._error(following):
                    break
                point = following

    def _error(self, point: _Point) -> float:
        if point not in self._errors:
            if (len(self._errors) + 2) * _SWEEPS_A_TRIAL > _MOST_SWEEPS:
                return math.inf
            name = f"trial {len(self._errors) + 1}"
            self._errors[point] = self._checkpoint.run(name, self._try, point)
        return self._errors[point]

    def _try(self, point: _Point, checkpoint: Checkpoint) -> float:
        method = Alternation(self._ratings, self._penalty(point, self._ratings), 0.0, "search")

        def start() -> Iterations:
            if self._errors:
                method.balance(self._state, _REVIVED)
            sweeps = _SWEEPS_A_TRIAL * (1 if self._errors else 2)  # the first starts cold
            return Iterations(f"Choosing the penalty, trial {len(self._errors) + 1}", sweeps, 0.0)

        method.run(self._state, checkpoint.keep("sweeps", start), checkpoint)
        return self._state.history[-1].validation_rmse

    def _penalty(self, point: _Point, ratings: Ratings) -> Penalty:
        r, k = map(_typical, ratings.counts)
        c = _FIRST_C * _C_RATIO**point.level
        alpha = c * self._noise * (r**0.5 + k**0.5) / (r * k) ** (point.count_power / 2)
        return Penalty(alpha, point.count_power, self._bias_alpha)


def _typical(counts: np.ndarray | Split) -> float:
    """The geometric mean, over the entries, of the count of an entry's row or column."""
    return math.exp(summed(_sum_of_logarithms, counts) / summed(np.sum, counts))


def _sum_of_logarithms(counts: np.ndarray) -> float:
    return np.sum(counts * np.log(counts.clip(1)))
