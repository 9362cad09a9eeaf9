"""The records that checkpoints hold, by their stored names.

These names, the records' fields, and the names under which drivers keep values are a format. A
change to any of them raises `store.checkpoints.STATE_VERSION`, and needs a step in `migration`.
"""

from bigridge.core.block import Axis
from bigridge.engine.split import Layout
from bigridge.fitting.als import Factors, Sweep
from bigridge.fitting.cross_validation import Tuning
from bigridge.fitting.curve import Curve
from bigridge.fitting.elastic_net import PathSoFar
from bigridge.fitting.forms import Evaluation
from bigridge.fitting.glm import GLMFit
from bigridge.fitting.iteration import Iterations, Outcome
from bigridge.fitting.kernel import Approximation, KernelFit
from bigridge.fitting.newton import NewtonState, Points
from bigridge.fitting.nystrom import Centres, Features
from bigridge.fitting.outer_iterations import Search
from bigridge.fitting.plan import Plan
from bigridge.fitting.refinement import Refinement, Solutions
from bigridge.fitting.split_ridge import SplitFit, SplitSolution
from bigridge.fitting.systems import Systems
from bigridge.linalg.cg import CGState
from bigridge.linalg.lanczos import KrylovSpace
from bigridge.linalg.pivoted_cholesky import CholeskyState
from bigridge.linalg.shifted_cg import ShiftedState
from bigridge.operators.design import ColumnSummary, Unpenalised
from bigridge.operators.kernel_matrix import RowSizes
from bigridge.operators.kernel_tiles import KernelFunction
from bigridge.operators.ratings import FactorMatrix
from bigridge.operators.screening import Candidates
from bigridge.operators.split_design import SplitColumns

RECORDS: dict[str, type] = {
    "approximation": Approximation,
    "axis": Axis,
    "candidates": Candidates,
    "centres": Centres,
    "cg": CGState,
    "cholesky": CholeskyState,
    "columns": ColumnSummary,
    "curve": Curve,
    "elastic net": PathSoFar,
    "evaluation": Evaluation,
    "factor matrix": FactorMatrix,
    "factors": Factors,
    "features": Features,
    "glm fit": GLMFit,
    "iterations": Iterations,
    "kernel fit": KernelFit,
    "kernel function": KernelFunction,
    "krylov space": KrylovSpace,
    "layout": Layout,
    "newton": NewtonState,
    "outcome": Outcome,
    "plan": Plan,
    "points": Points,
    "refinement": Refinement,
    "row sizes": RowSizes,
    "search": Search,
    "shifted cg": ShiftedState,
    "solutions": Solutions,
    "split columns": SplitColumns,
    "split fit": SplitFit,
    "split solution": SplitSolution,
    "sweep": Sweep,
    "systems": Systems,
    "tuning": Tuning,
    "unpenalised": Unpenalised,
}
