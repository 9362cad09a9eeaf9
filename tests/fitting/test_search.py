"""The climb that chooses a recommender's settings."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.recommending.search import Ladder, Trial, best_of, climb

SCORES = [[1.0, 1.01, 0.9], [1.2, 1.3, 1.31], [1.1, 1.32, 2.0]]


@pytest.mark.parametrize(("worth_a_step", "end"), [(0.0, (2, 2)), (0.05, (1, 1)), (0.5, (0, 0))])
def test_it_ends_where_no_step_gains_more_than_chance(worth_a_step, end):
    def attempt(choice, number, checkpoint):
        return Trial(choice, SCORES[choice["i"]][choice["j"]])

    ladders = {"i": Ladder(range(3)), "j": Ladder(range(3))}
    trials = climb(attempt, ladders, Checkpoint(), most_trials=9, worth_a_step=worth_a_step)
    assert tuple(best_of(trials).settings.values()) == end
    assert len({tuple(trial.settings.values()) for trial in trials}) == len(trials)


def test_a_gain_must_exceed_its_standard_error():
    rng = np.random.default_rng(0)
    before = rng.random(50)
    for after in before + rng.normal(0.01, 0.1, (30, 50)):
        old, new = (Trial({}, x.mean(), (x / 50).tolist()) for x in (before, after))
        assert new.beats(old, 0.0) == (ttest_rel(after, before).statistic > 1)
