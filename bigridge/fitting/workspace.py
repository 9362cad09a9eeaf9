"""The memory that each method needs, in bytes, as a sum of named terms.

It is what the method allocates in this process. The blocks that threads are reading, and results
that the job holds, are counted elsewhere. `tests/fitting/test_workspace.py` measures each formula.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from bigridge.engine.passes import Blocks
from bigridge.engine.plan import LazyBlock, entry_bytes
from bigridge.fitting.systems import Systems
from bigridge.kernels.factor_rows import LANES
from bigridge.linalg.pivoted_cholesky import STRIP, draw_size
from bigridge.operators.design import ColumnSummary
from bigridge.operators.kernel_centres import SKETCH_TILES
from bigridge.operators.kernel_matrix import KernelMatrix
from bigridge.operators.kernel_tiles import PANEL_ROWS, KernelFunction, tile_rows
from bigridge.operators.leverage import triangle_bytes
from bigridge.operators.primal import rows_of_C_at_once
from bigridge.operators.ratings import table_width
from bigridge.operators.tiles import WIDEST, padded

if TYPE_CHECKING:
    from bigridge.fitting.forms import Form

# Refinement keeps x and its residual. Conjugate gradients add a correction, r and p. A step copies
# p for the systems that are still active, and weights or scales that copy.
_REFINED, _CORRECTING, _STEPPING = 2, 3, 2
_EIGH_MATRICES = 3  # the matrix, which becomes the eigenvectors, and LAPACK's workspace


class Workspace(dict[str, int]):
    @property
    def total(self) -> int:
        return sum(self.values())


def _floats(*lengths: int) -> int:
    return 8 * math.prod(map(int, lengths))


def _larger(*stages: dict[str, int]) -> dict[str, int]:
    """Of stages that follow each other."""
    return max(stages, key=lambda terms: sum(terms.values()))


def tiles(blocks: Blocks, count: int) -> int:
    """A pass that takes and gives `count` vectors: tiles going in, partial sums, and the result."""
    if count == 1 and not blocks.is_remote:  # one vector is its own tile
        return _floats(blocks.width, blocks.sums_held)
    return _floats(blocks.width, padded(count) * (1 + blocks.sums_held) + count)


def product(blocks: Blocks, count: int, at_once: int, *, gathers: bool) -> Workspace:
    gathering = _floats(blocks.width, padded(at_once)) + blocks.collect_bytes(at_once)
    # A task packs its block's part of all the vectors before it scatters them.
    scattering = tiles(blocks, at_once) + blocks.collect_bytes(padded(at_once))
    return Workspace(
        vectors=_floats(count, blocks.height + blocks.width),
        tiles=gathering if gathers else scattering,
    )


def moments(blocks: Blocks) -> Workspace:
    """Measuring the columns, and finding their scales and norms from that."""
    n, p = (blocks.width, blocks.height) if blocks.axis else (blocks.height, blocks.width)
    sums = blocks.collect_bytes(3) if blocks.axis else _floats(p, 4 * blocks.sums_held + 1)
    summarising = {"summary": _floats(4, p), "masks": 4 * p}
    return Workspace(
        moments=_floats(3, p), weights=_floats(n), **_larger({"sums": sums}, summarising)
    )


def design(shape: tuple[int, int], columns: ColumnSummary) -> Workspace:
    """What stays, once the columns are measured."""
    return Workspace(
        norms=_floats(shape[1]),
        spreads=_floats(shape[1]) + shape[1],
        scales=0 if columns.scale is None else _floats(2, shape[1]),
        basis=_floats(1 + columns.free.size, shape[0]),
    )


def projection(n_rows: int, n_free: int) -> Workspace:
    """Finding the unpenalised basis."""
    return Workspace(columns=_floats(2, n_free, n_rows), svd=_floats(4, 1 + n_free, n_rows))


def _weights(form: "Form") -> int:
    """What a form keeps for each fold, and its temporary vectors."""
    weights, n_rows = form.problem.weights, form.problem.design.n_rows
    roots = 0 if weights.rows is None and weights.folds is None else weights.n_folds
    fitting_F = _floats(4, n_rows)  # a vector by the unpenalised basis
    if not form.is_primal:
        held_out = 0 if weights.folds is None else 2 * weights.n_folds * weights.held_out_size
        return _floats(roots, n_rows) + _floats(held_out) + fitting_F

    rows_of_C = weights.n_folds * len(weights.F)
    C, diagonals = _floats(rows_of_C, form.size), _floats(3, form.size)
    finding_C = tiles(form.blocks, min(max(1, rows_of_C), rows_of_C_at_once(form.size)))
    scaling_C = 2 * C
    return _floats(roots, n_rows) + C + diagonals + max(fitting_F, finding_C, scaling_C)


def _first_pass(form: "Form", n_rhs: int) -> int:
    """The primal finds rows of C beside its right-hand sides, which can double their tiles."""
    if not form.is_primal:
        return 0
    weights = form.problem.weights
    rows_of_C = min(weights.n_folds * len(weights.F), rows_of_C_at_once(form.size))
    return tiles(form.blocks, n_rhs + rows_of_C)


def _gram_copies(form: "Form", systems: Systems) -> int:
    """How many Gram matrices of the heavy columns are held while a preconditioner is built."""
    blocks = form.blocks
    if form.is_primal:
        return systems.n_folds * blocks.sums_held
    # One sum becomes the factor. The sweep over a copy of the columns may use every thread, even
    # where long vectors leave the matrix's own passes fewer.
    return blocks.sums_held - 1 if blocks.is_remote else form.problem.design.engine.budget.threads


def cg(form: "Form", systems: Systems, n_heavy: int = 0) -> Workspace:
    """Refinement by preconditioned conjugate gradients."""
    count, preconditioners = len(systems), len(set(systems.preconditioners()))
    block = _floats(n_heavy + len(form.problem.weights.F), n_heavy + len(form.problem.weights.F))
    starting = {"tiles": _first_pass(form, len(systems.distinct_rhs()[0]))}
    building = {"gram": _gram_copies(form, systems) * block, "diagonals": _floats(4, form.size)}
    iterating = {
        "cg": _floats(_CORRECTING + _STEPPING, count, form.size),
        "tiles": tiles(form.blocks, count),
    }
    return Workspace(
        weights=_weights(form),
        solutions=_floats(_REFINED, count, form.size),
        preconditioner=preconditioners * (block + (not form.is_primal) * _floats(form.size)),
        **_larger(starting, building, iterating),
    )


def long_primal(n_columns: int, threads: int) -> Workspace:
    """About `cg` for one system of a wide matrix, without cutting that into blocks of rows."""
    return Workspace(
        weights=_floats(8 + threads, n_columns),
        cg=_floats(_REFINED + _CORRECTING + _STEPPING, n_columns),
        tiles=_floats(3 + threads, n_columns),
    )


def shifted_cg(form: "Form", systems: Systems) -> Workspace:
    """For folds in the dual, only the predictions for held-out rows are followed."""
    weights, n_rhs = form.problem.weights, len(systems.distinct_rhs()[0])
    is_scored = not form.is_primal and weights.folds is not None
    followed = _floats(len(systems), weights.held_out_size if is_scored else form.size)
    starting = {"weights": _weights(form), "tiles": _first_pass(form, n_rhs)}
    iterating = {
        "weights": _weights(form),
        "directions": followed,
        "lanczos": _floats(2 + _STEPPING, n_rhs, form.size),
        "tiles": tiles(form.blocks, n_rhs),
    }
    checking = {} if is_scored else cg(form, systems[:1])
    return Workspace(path=followed, **_larger(starting, iterating, checking))


def direct(form: "Form", systems: Systems) -> Workspace:
    matrix, n_folds = _floats(form.size, form.size), systems.n_folds
    formed, kept = (n_folds, n_folds) if form.is_primal else (1, 2)
    forming = {"gram": formed * form.blocks.sums_held * matrix}
    solving = {"gram": kept * matrix, "factorisation": (_EIGH_MATRICES + 1) * matrix}
    return Workspace(
        weights=_weights(form),
        solutions=_floats(_REFINED + _CORRECTING + _STEPPING, len(systems), form.size),
        tiles=tiles(form.blocks, len(systems)),
        **_larger(forming, solving),
    )


def newton(form: "Form", n_systems: int, n_scores: int, n_heavy: int) -> Workspace:
    """Newton's method, beside its points."""
    count, n_rows = n_systems * n_scores, form.problem.design.n_rows
    size = n_heavy + len(form.problem.weights.F)
    # The gradient and the diagonals, and in the dual the floored Hessian and its inverse.
    system = 2 if form.is_primal else 4
    iterating = {
        "cg": _floats(system + _CORRECTING + _STEPPING + 1, count, form.size),
        "tiles": tiles(form.blocks, count),
        "scores": form.is_primal * form.blocks.collect_bytes(3 * count + padded(count)),
    }
    searching = {
        "steps": _floats(count, n_rows + 2 * form.size),
        "line search": _floats(8 + len(form.problem.weights.F), n_scores, n_rows),
    }
    return Workspace(
        weights=_floats(n_systems + 2, n_rows),
        derivatives=_floats(2 + (n_scores > 1), count, n_rows),
        preconditioner=_floats(n_systems, n_scores * size, n_scores * size),
        gram=_floats(1 + form.problem.design.engine.budget.threads, size, size),
        **_larger(iterating, searching),
    )


def lanczos(form: "Form", block_size: int, capacity: int, at_once: int) -> Workspace:
    return Workspace(
        weights=_weights(form),
        basis=_floats(capacity, form.size),
        blocks=_floats(4 * block_size + _STEPPING * at_once, form.size),
        tiles=tiles(form.blocks, at_once),
        projection=_floats(1 + _EIGH_MATRICES, capacity, capacity),
    )


def spectrum(form: "Form") -> Workspace:
    matrices = max(form.blocks.sums_held, 2 + _EIGH_MATRICES)
    return Workspace(
        weights=_weights(form),
        rhs=_floats(4, len(form.problem.y), form.size),
        matrices=_floats(matrices, form.size, form.size),
    )


def leave_one_out(form: "Form", n_alphas: int, n_inverses: int) -> Workspace:
    """Beside the spectrum."""
    matrices, problem = _floats(2, form.size, form.size), form.problem
    if not form.is_primal:
        vectors = _floats(30, form.size)
        return Workspace(matrices=matrices, targets=4 * problem.y.nbytes, vectors=vectors)
    return Workspace(
        matrices=matrices,
        inverses=triangle_bytes(form.size, n_inverses),
        solutions=_floats(4, n_alphas, len(problem.y) + len(problem.weights.F), form.size),
    )


def inverse(form: "Form") -> Workspace:
    """(G + αI)⁻¹ whole, a product of it, and their triangles."""
    n_rows, n_columns = form.problem.design.engine.shape
    return Workspace(
        weights=_weights(form),
        matrices=_floats(max(form.blocks.sums_held, 2 + _EIGH_MATRICES), form.size, form.size),
        results=_floats(4 + 2 * len(form.problem.weights.F), n_rows + n_columns),
    )


def screening(blocks: Blocks, systems: Systems) -> Workspace:
    """The elastic net, apart from its working set."""
    count, n_folds = len(systems), systems.n_folds
    return Workspace(
        weights=_floats(n_folds + 3, blocks.width),
        residuals=_floats(count + padded(count), blocks.width),
        gradients=blocks.collect_bytes(count + padded(min(count, WIDEST))),
        columns=blocks.height * (2 + 20 * blocks.is_remote),
    )


def working_sets(
    blocks: Blocks, systems: Systems, counts: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The first 0, 1, 2, … of columns with these counts: as they are, and as Gram matrices."""
    sizes, n_folds = np.arange(counts.size + 1.0), systems.n_folds
    coefficients, moments, descent = 4 * len(systems), 4 * n_folds, 40
    vectors = 8 * sizes * (coefficients + moments + descent)
    entries = np.append(0, np.cumsum(counts)) * entry_bytes(dtype)
    sums = _floats(blocks.width, len(systems), blocks.sums_held - 1)
    triangles = 4 * sizes * (sizes + 1)
    return vectors + entries, vectors + sums + n_folds * triangles


def _local_tasks(blocks: Blocks) -> int:
    return 0 if blocks.is_remote else blocks.threads


def kernel_tiles(
    blocks: Blocks, function: KernelFunction, others: list[LazyBlock], width: int = PANEL_ROWS
) -> int:
    """What running tasks take for the panels of two blocks, and for tiles of this width."""
    panels = sum(
        max(function.panel_bytes(lazy.height, lazy.nbytes) for lazy in some)
        for some in (blocks.lazy_blocks, others)
    )
    this_and_last_tile = _floats(2, width, tile_rows(width))
    return _local_tasks(blocks) * (panels + this_and_last_tile)


def picked_rows(matrix: KernelMatrix, rows: np.ndarray) -> int:
    """Picking them, as an index and a value for each entry, and their panel."""
    nbytes = _floats(2, matrix.lengths[rows].sum())
    return nbytes * matrix.blocks.sums_held + matrix.function.panel_bytes(rows.size, nbytes)


def _kernel_vectors(blocks: Blocks, n_targets: int, length: int) -> int:
    return _floats(_REFINED + _CORRECTING + _STEPPING + 2 + blocks.sums_held, n_targets, length)


def kernel_prediction(
    blocks: Blocks, function: KernelFunction, others: list[LazyBlock], vectors: np.ndarray
) -> Workspace:
    return Workspace(
        coefficients=2 * vectors.nbytes,
        predictions=_floats(len(vectors), blocks.height) + blocks.collect_bytes(len(vectors)),
        tiles=kernel_tiles(blocks, function, others),
    )


def exact_kernel(matrix: KernelMatrix, n_targets: int, rank: int) -> Workspace:
    blocks, drawn = matrix.blocks, draw_size(rank)
    longest = np.argpartition(matrix.lengths, -drawn)[-drawn:]
    tasks = kernel_tiles(blocks, matrix.function, blocks.lazy_blocks)
    reading = {"rows": blocks.collect_bytes(drawn) + picked_rows(matrix, longest), "tiles": tasks}
    eliminating = {"strips": _floats(4, drawn, STRIP), "overlaps": _floats(2, drawn, rank)}
    decomposing = {"eigenvectors": _floats(_EIGH_MATRICES, rank, rank), "lapack": _floats(40, rank)}
    rotating = {"eigenvectors": _floats(rank, rank), "strips": _floats(rank, STRIP)}
    iterating = {"cg": _kernel_vectors(blocks, n_targets, matrix.size), "tiles": tasks}
    return Workspace(
        preconditioner=_floats(rank, matrix.size),
        pivoting=_floats(5, matrix.size),
        **_larger(reading, eliminating, decomposing, rotating, iterating),
    )


def sketch(n_centres: int) -> int:
    """A task's sketch, its features, and the last one's."""
    return _floats(3, SKETCH_TILES, tile_rows(n_centres), n_centres)


def nystrom(matrix: KernelMatrix, n_targets: int, rows: np.ndarray) -> Workspace:
    blocks, m = matrix.blocks, rows.size
    # A sketch has no more rows than its block.
    tallest = max(lazy.height for lazy in blocks.lazy_blocks)
    return Workspace(
        matrices=_floats(max(2 + _EIGH_MATRICES, blocks.sums_held + 1), m, m),
        sketches=_local_tasks(blocks) * min(sketch(m), _floats(3, tallest, m)),
        targets=_floats(3 + 2 * n_targets, matrix.size),
        cg=_kernel_vectors(blocks, n_targets, m),
        centres=picked_rows(matrix, rows),
        tiles=kernel_tiles(blocks, matrix.function, blocks.lazy_blocks, m),
    )


def alternation(count: int, rank: int) -> Workspace:
    """For so many rows and columns together.

    The copy is a pass's results, or the model's. The search for the biases' penalty, which comes
    first, needs five narrow tables at most.
    """
    table = 4 * count * table_width(rank)
    stages = {"factors": table, "copy": table}, {"biases": 4 * count * 5 * LANES}
    return Workspace(**_larger(*stages), counts=100 * count)
