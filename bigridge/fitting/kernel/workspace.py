"""The memory that kernel ridge needs."""

import numpy as np

from bigridge.engine.passes import Blocks
from bigridge.engine.plan import LazyBlock
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.workspace import CORRECTING, EIGH_MATRICES, REFINED, STEPPING
from bigridge.fitting.workspace import Workspace, floats, larger
from bigridge.linalg.pivoted_cholesky import STRIP, draw_size
from bigridge.operators.kernel_centres import SKETCH_TILES
from bigridge.operators.kernel_matrix import KernelMatrix
from bigridge.operators.kernel_tiles import PANEL_ROWS, KernelFunction, tile_rows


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
    this_and_last_tile = floats(2, width, tile_rows(width))
    return _local_tasks(blocks) * (panels + this_and_last_tile)


def picked_rows(matrix: KernelMatrix, rows: np.ndarray) -> int:
    """Picking them, as an index and a value for each entry, and their panel."""
    nbytes = floats(2, matrix.lengths[rows].sum())
    return nbytes * matrix.blocks.sums_held + matrix.function.panel_bytes(rows.size, nbytes)


def _kernel_vectors(blocks: Blocks, n_systems: int, length: int) -> int:
    return floats(REFINED + CORRECTING + STEPPING + 2 + blocks.sums_held, n_systems, length)


def kernel_prediction(
    blocks: Blocks, function: KernelFunction, others: list[LazyBlock], vectors: np.ndarray
) -> Workspace:
    return Workspace(
        coefficients=2 * vectors.nbytes,
        predictions=floats(len(vectors), blocks.height) + blocks.collect_bytes(len(vectors)),
        tiles=kernel_tiles(blocks, function, others),
    )


def exact_kernel(
    matrix: KernelMatrix, n_systems: int, rank: int, n_folds: int, *, is_built: bool
) -> Workspace:
    blocks, drawn = matrix.blocks, draw_size(rank)
    longest = np.argpartition(matrix.lengths, -drawn)[-drawn:]
    tasks = kernel_tiles(blocks, matrix.function, blocks.lazy_blocks)
    spectra = {"spectra": floats(n_folds, rank, rank)}
    reading = {"rows": blocks.collect_bytes(drawn) + picked_rows(matrix, longest), "tiles": tasks}
    eliminating = {"strips": floats(4, drawn, STRIP), "overlaps": floats(2, drawn, rank)}
    summing = spectra | {"strips": floats(rank, STRIP + rank)}
    decomposing = spectra | {"lapack": floats(2 * rank + 40, rank)}
    iterating = spectra | {"cg": _kernel_vectors(blocks, n_systems, matrix.size), "tiles": tasks}
    building = [] if is_built else [reading, eliminating, summing, decomposing]
    return Workspace(
        preconditioner=floats(rank, matrix.size),
        pivoting=floats(5, matrix.size),
        folds=floats(2, n_folds - 1, matrix.size),
        **larger(*building, iterating),
    )


def sketch(n_centres: int) -> int:
    """A task's sketch, its features, and the last one's."""
    return floats(3, SKETCH_TILES, tile_rows(n_centres), n_centres)


def nystrom(matrix: KernelMatrix, problem: Problem, n_systems: int, rows: np.ndarray) -> Workspace:
    blocks, m = matrix.blocks, rows.size
    # A sketch has no more rows than its block.
    tallest = max(lazy.height for lazy in blocks.lazy_blocks)
    n_folds, tasks = problem.weights.n_folds, _local_tasks(blocks)
    sketching = {"sketches": tasks * min(sketch(m), floats(3, tallest, m))}
    iterating = {
        "misfits": tasks * floats(3, max(n_systems, n_folds), tile_rows(m)),
        "cg": _kernel_vectors(blocks, n_systems + n_folds, m),
    }
    return Workspace(
        matrices=floats(max(2 + EIGH_MATRICES, blocks.sums_held + 1), m, m),
        weights=floats(3 + n_folds, matrix.size),
        centres=picked_rows(matrix, rows),
        tiles=kernel_tiles(blocks, matrix.function, blocks.lazy_blocks, m),
        **larger(sketching, iterating),
    )
