"""Which method "auto" stands for: the one with the least estimated time that fits in memory.

Times are in units of one nonzero's part in a pass with one vector. They need be right only to a
small factor, as the methods differ by far more than that wherever the choice matters.
"""

import numpy as np

from bigridge.operators.problem import Lanes, System
from bigridge.solvers import rsvd
from bigridge.solvers.block_lanczos import plan_space

_PASS_OVERHEAD = 200_000
_READING = 3  # a nonzero that is not resident
_FURTHER_VECTOR = 0.35
_DENSE_OPERATIONS = 60  # done by BLAS in one unit
_PRECONDITIONED_ITERATIONS = 100
_LARGEST_DIRECT = 5_000
_LARGEST_CACHED_GRAM = 1_000
_SHORTEST_TRIAL = 15  # iterations; hardly any problem is solved in fewer


def choose_solver(
    system: System, lanes: Lanes, subspace: rsvd.Subspace, *, direct_fits: bool
) -> str:
    n_sides, n_folds, size = len(lanes.distinct_sides()[0]), system.problem.n_folds, system.size
    is_path, iterations = n_sides < len(lanes), float(_PRECONDITIONED_ITERATIONS)
    if is_positive := lanes.alpha.min() > 0:
        # Squared column lengths stand in for the spectrum; sparse columns are nearly orthogonal.
        conditions = 1 + _leading_magnitudes(system) / lanes.alpha.min()
        # Each large eigenvalue costs CG about three iterations, as rounding brings it back.
        plain = _iterations(conditions, 3)
        iterations = plain if is_path else min(plain, iterations)
    times = {"cg": iterations * _pass_time(system, n_sides)}
    if is_path and is_positive:
        # A block removes about half as many as it has vectors in each of its iterations.
        block = subspace.block_size(system, n_sides // n_folds)
        iterations = _iterations(conditions, 2 / block)
        basis = min(iterations * block, size)
        if basis <= plan_space(system, block, rsvd.LARGEST_BASIS)[0]:
            orthogonalising = 4 * (size + basis) * basis**2
            one_fold = iterations * _pass_time(system, block) + orthogonalising / _DENSE_OPERATIONS
            times["rsvd"] = n_folds * one_fold
    if direct_fits and size <= _LARGEST_DIRECT:
        times["direct"] = _direct_time(system, lanes)
    return min(times, key=times.__getitem__)


def trial_iterations(system: System, lanes: Lanes) -> int:
    """How long to try conjugate gradients before a direct solve: as long as that would take.

    Nothing cheap foretells their speed. On nearly orthogonal columns they need a dozen steps,
    and where they fail, the trial at most doubles the time.
    """
    if system.is_formed or system.size <= _LARGEST_CACHED_GRAM or lanes.alpha.min() == 0:
        return 0
    iterations = int(_direct_time(system, lanes) / _pass_time(system, len(lanes)))
    return iterations if iterations >= _SHORTEST_TRIAL else 0


def _direct_time(system: System, lanes: Lanes) -> float:
    n_folds, size = system.problem.n_folds, system.size
    per_pair = 1 / 3 if size <= _LARGEST_CACHED_GRAM else 1
    gram = per_pair * _pairs_of_nonzeros(system) * (n_folds if system.is_primal else 1)
    factorisation = size**3 / 3 / _DENSE_OPERATIONS + 5 * size**2
    return gram + np.unique(lanes.alpha).size * n_folds * factorisation


def _pairs_of_nonzeros(system: System) -> float:
    return system.blocks.nnz**2 / system.blocks.height


def decomposing_is_cheap(system: System) -> bool:
    """Whether all eigenvectors, and leverages from them, cost less than cross-validation by CG."""
    decomposing = 20 * system.size**3 / _DENSE_OPERATIONS + 5 / 3 * _pairs_of_nonzeros(system)
    return decomposing < 3 * _PRECONDITIONED_ITERATIONS * _pass_time(system, 5)


def _pass_time(system: System, n_vectors: int) -> float:
    blocks = system.blocks
    streamed = max(0.0, 1 - blocks.free_bytes / max(12 * blocks.nnz, 1))
    per_nonzero = 1 + _FURTHER_VECTOR * (n_vectors - 1) + _READING * streamed
    return blocks.nnz * per_nonzero + _PASS_OVERHEAD


def _leading_magnitudes(system: System) -> np.ndarray:
    """Falling, and ending in zero if they reach the rank."""
    magnitudes = system.problem.design.magnitudes
    count = min(rsvd.LARGEST_BASIS, system.size, magnitudes.size)
    leading = np.sort(np.partition(magnitudes, -count)[-count:])[::-1]
    return np.append(leading, 0.0) if count == system.size else leading


def _iterations(conditions: np.ndarray, per_eigenvalue: float) -> float:
    """Remove the best number of leading eigenvalues; six digits on the rest take 7√κ steps."""
    return float(np.min(per_eigenvalue * np.arange(conditions.size) + 7 * np.sqrt(conditions)))
