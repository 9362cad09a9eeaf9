"""Ways to make the planner choose, on a small matrix, what it would on another."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from bigridge.fitting.linear import plan


def only_the_simplest_plan():
    """A path shares one Krylov space, and the dual has only its diagonal."""
    return mock.patch.object(plan, "_NEGLIGIBLE", np.inf)


@contextmanager
def preconditioned(n_heavy, *, trial=0, streams=False):
    """Every iterative solve treats so many columns exactly, or all that there are."""

    def iterative(planner, systems):
        count = min(n_heavy, planner._design.columns.heavy.size)
        if len(systems) == 0:
            return [], plan.Cost(0, 0)
        made = replace(planner.plan(plan.CG, systems, count), trial=trial)
        if streams:
            made.workspace.pop("columns", None)
        return [made], plan.Cost(0, 0)

    def newton(planner, systems):
        return planner.plan(plan.NEWTON, systems, min(n_heavy, planner._design.columns.heavy.size))

    with mock.patch.multiple(plan._Planner, iterative=iterative, newton=newton):
        yield
