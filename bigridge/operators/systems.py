"""Primal or dual: whichever has the shorter vectors, which then stay in the processor's cache."""

from bigridge.operators.dual import DualSystem
from bigridge.operators.primal import PrimalSystem
from bigridge.operators.problem import Problem


def short_side(problem: Problem) -> DualSystem | PrimalSystem:
    return DualSystem(problem) if problem.design.is_wide else PrimalSystem(problem)
