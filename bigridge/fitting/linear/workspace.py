"""The memory that each method for a linear model needs."""

import numpy as np

from bigridge.engine import vec
from bigridge.engine.passes import Blocks
from bigridge.engine.plan import entry_bytes
from bigridge.fitting.linear.forms import Form
from bigridge.fitting.linear.losses import Loss
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.workspace import Workspace, floats, gathered, larger, tiles
from bigridge.operators.leverage import triangle_bytes
from bigridge.operators.primal import rows_of_C_at_once
from bigridge.operators.tiles import padded

# Refinement keeps x and its residual. Conjugate gradients add a correction, r and p. A step copies
# p for the systems that are still active, and weights or scales that copy.
REFINED, CORRECTING, STEPPING = 2, 3, 2
EIGH_MATRICES = 3  # the matrix, which becomes the eigenvectors, and LAPACK's workspace


def _weights(form: Form) -> int:
    """What a form keeps for each fold, and its temporary vectors."""
    weights, n_rows = form.problem.weights, form.problem.design.n_rows
    if not form.is_primal:
        roots = 0 if weights.rows is None and weights.folds is None else weights.n_folds
        held_rows = form.problem.design.held_rows
        fitting_F = floats(4, held_rows)  # a vector by the unpenalised basis
        folds = range(weights.n_folds if weights.folds and held_rows else 0)
        held_out = 2 * sum(map(weights.held_out_size, folds))
        return floats(roots, held_rows) + floats(held_out) + fitting_F

    rows_of_C = weights.n_folds * len(weights.F)
    C, diagonals = floats(rows_of_C, form.held_size), floats(3, form.held_size)
    finding_C = tiles(form.blocks, min(max(1, rows_of_C), rows_of_C_at_once(form.held_size)))
    scaling_C = 2 * C
    summing = vec.part_bytes(weights.n_folds, n_rows) * 4 // 3
    return C + diagonals + max(summing, finding_C, scaling_C)


def _first_pass(form: Form, n_rhs: int) -> int:
    """The primal finds rows of C beside its right-hand sides, which can double their tiles."""
    if not form.is_primal:
        return 0
    weights = form.problem.weights
    rows_of_C = min(weights.n_folds * len(weights.F), rows_of_C_at_once(form.held_size))
    return tiles(form.blocks, n_rhs + rows_of_C)


def _gram_copies(form: Form, systems: Systems) -> int:
    """How many Gram matrices of the heavy columns are held while a preconditioner is built."""
    blocks = form.blocks
    if form.is_primal:
        return systems.n_folds * blocks.sums_held
    # One sum becomes the factor. The sweep over a copy of the columns may use every thread, even
    # where long vectors leave the matrix's own passes fewer.
    return blocks.sums_held - 1 if blocks.is_remote else form.problem.design.engine.budget.threads


def cg(form: Form, systems: Systems, n_heavy: int = 0) -> Workspace:
    """Refinement by preconditioned conjugate gradients."""
    count, preconditioners = len(systems), len(set(systems.preconditioners()))
    block = floats(n_heavy + len(form.problem.weights.F), n_heavy + len(form.problem.weights.F))
    starting = {"tiles": _first_pass(form, len(systems.distinct_rhs()[0]))}
    building = {"gram": _gram_copies(form, systems) * block, "diagonals": floats(4, form.held_size)}
    iterating = {
        "cg": floats(CORRECTING + STEPPING, count, form.held_size),
        "tiles": tiles(form.blocks, count),
    }
    return Workspace(
        weights=_weights(form),
        solutions=floats(REFINED, count, form.held_size),
        preconditioner=preconditioners * (block + (not form.is_primal) * floats(form.held_size)),
        **larger(starting, building, iterating),
    )


def products(form: Form, count: int) -> Workspace:
    """G times so many vectors, beside what the caller keeps of them."""
    return Workspace(
        weights=_weights(form),
        vectors=floats(2 + STEPPING, count, form.size),
        tiles=max(tiles(form.blocks, count), _first_pass(form, count)),
    )


def long_primal(n_columns: int, threads: int) -> Workspace:
    """About `cg` for one system of a wide matrix, without cutting that into blocks of rows."""
    return Workspace(
        weights=floats(8 + threads, n_columns),
        cg=floats(REFINED + CORRECTING + STEPPING, n_columns),
        tiles=floats(3 + threads, n_columns),
    )


def shifted_cg(form: Form, systems: Systems) -> Workspace:
    """For folds in the dual, only the predictions for held-out rows are followed."""
    weights, n_rhs = form.problem.weights, len(systems.distinct_rhs()[0])
    is_search = weights.folds is not None and not systems.is_certified.any()
    is_scored = is_search and not form.is_primal and form.held_size > 0
    sizes = np.array(
        [weights.held_out_size(fold) for fold in range(weights.n_folds)] if is_scored else 0
    )
    followed = floats(sizes[systems.fold].sum() if is_scored else len(systems) * form.held_size)
    starting = {"weights": _weights(form), "tiles": _first_pass(form, n_rhs)}
    iterating = {
        "weights": _weights(form),
        "directions": followed,
        "lanczos": floats(2 + STEPPING, n_rhs, form.held_size),
        "tiles": tiles(form.blocks, n_rhs),
    }
    checking: dict[str, int] = {} if is_scored else cg(form, systems[:1])
    if is_search and form.is_primal:
        looking = floats(4, len(systems), form.held_size) + tiles(form.blocks, len(systems))
        checking = iterating | {"tiles": looking}
    return Workspace(path=followed, **larger(starting, iterating, checking))


def direct(form: Form, systems: Systems) -> Workspace:
    matrix, n_folds = floats(form.size, form.size), systems.n_folds
    formed, kept = (n_folds, n_folds) if form.is_primal else (1, 2)
    forming = {"gram": formed * form.blocks.sums_held * matrix}
    solving = {"gram": kept * matrix, "factorisation": (EIGH_MATRICES + 1) * matrix}
    return Workspace(
        weights=_weights(form),
        solutions=floats(REFINED + CORRECTING + STEPPING, len(systems), form.size),
        tiles=tiles(form.blocks, len(systems)),
        **larger(forming, solving),
    )


def held_gram(form: Form, sparse_entries: int | None) -> int:
    """At its largest, as it is formed. `sparse_entries` counts those of all folds."""
    blocks, n_folds = form.blocks, form.problem.weights.n_folds if form.is_primal else 1
    counts = (n_folds * form.problem.design.held_rows * form.is_primal) + blocks.collect_bytes(4)
    if sparse_entries is None:
        return floats(n_folds * blocks.sums_held, form.size, form.size) + counts
    # A sum is copied as it grows. On a cluster, all blocks' matrices arrive at once.
    pairs = 2 * form.problem.design.entries_a_row * blocks.nnz
    arriving = 2 * pairs if blocks.is_remote else blocks.threads * sparse_entries / 2
    return int(12 * (1.5 * sparse_entries + arriving)) + counts


def newton(form: Form, n_systems: int, n_heavy: int) -> Workspace:
    """Newton's method on a loss that curves."""
    n_scores, n_rows = form.problem.n_scores, form.problem.design.held_rows
    count = n_systems * n_scores
    size = n_heavy + len(form.problem.weights.F)
    # Beside the gradient, two diagonals: the Hessian's or S, and the preconditioner's.
    system = 3
    iterating = {
        "cg": floats(system + CORRECTING + STEPPING + 1, count, form.size),
        "tiles": tiles(form.blocks, count),
        "scores": form.is_primal * form.blocks.collect_bytes(3 * count + padded(count)),
    }
    searching = {
        "steps": floats(count, n_rows + 2 * form.size),
        "line search": floats(8 + len(form.problem.weights.F), n_scores, n_rows),
    }
    return Workspace(
        weights=floats(2 * form.problem.weights.n_folds + 8, n_rows),
        solutions=floats(count, form.size + n_rows),
        derivatives=floats(2 + (n_scores > 1), count, n_rows),
        preconditioner=floats(n_systems, n_scores * size, n_scores * size),
        gram=floats(1 + form.problem.design.engine.budget.threads, size, size),
        **larger(iterating, searching),
    )


def lanczos(form: Form, block_size: int, capacity: int, at_once: int) -> Workspace:
    return Workspace(
        weights=_weights(form),
        basis=floats(capacity, form.size),
        blocks=floats(4 * block_size + STEPPING * at_once, form.size),
        tiles=tiles(form.blocks, at_once),
        projection=floats(1 + EIGH_MATRICES, capacity, capacity),
    )


def spectrum(form: Form) -> Workspace:
    matrices = max(form.blocks.sums_held, 2 + EIGH_MATRICES)
    return Workspace(
        weights=_weights(form),
        rhs=floats(4, len(form.problem.y), form.size),
        matrices=floats(matrices, form.size, form.size),
    )


def leave_one_out(form: Form, n_alphas: int, n_inverses: int) -> Workspace:
    """Beside the spectrum."""
    matrices, problem = floats(2, form.size, form.size), form.problem
    if not form.is_primal:
        vectors = floats(30, form.size)
        return Workspace(matrices=matrices, targets=4 * problem.y.nbytes, vectors=vectors)
    return Workspace(
        matrices=matrices,
        inverses=triangle_bytes(form.size, n_inverses),
        solutions=floats(4, n_alphas, len(problem.y) + len(problem.weights.F), form.size),
    )


def inverse(form: Form) -> Workspace:
    """(G + αI)⁻¹ whole, a product of it, and their triangles."""
    n_rows, n_columns = form.problem.design.engine.shape
    return Workspace(
        weights=_weights(form),
        matrices=floats(max(form.blocks.sums_held, 2 + EIGH_MATRICES), form.size, form.size),
        results=floats(4 + 2 * len(form.problem.weights.F), n_rows + n_columns),
    )


def screened_system(n_rows: int, n_scores: int, loss: object) -> int:
    """Its weights, its residuals plain and in a tile, and any derivatives of its loss."""
    return floats(n_rows, 1 + n_scores * (2 if loss is None else 6))


def screening(blocks: Blocks, systems: Systems, n_scores: int, loss: object) -> Workspace:
    """An ℓ1 penalty, apart from its working set."""
    count, n_folds = len(systems) * n_scores, systems.n_folds
    return Workspace(
        weights=floats(n_folds + 3, blocks.width),
        residuals=floats(count + padded(count), blocks.width),
        derivatives=0
        if loss is None
        else floats(3 * count + len(systems) + 10 * n_scores, blocks.width),
        gradients=gathered(blocks, count),
        columns=16 * blocks.held_height * blocks.is_remote,
    )


def working_sets(
    blocks: Blocks, systems: Systems, counts: np.ndarray, dtype: np.dtype, loss: Loss | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The first 0, 1, 2, … of columns with these counts: as they are, and as Gram matrices."""
    sizes, n_folds = np.arange(counts.size + 1.0), systems.n_folds
    coefficients, moments, descent = 4 * len(systems), 4 * n_folds, 40
    if loss is not None:  # Each system keeps its expansion, and one descent moves all scores.
        coefficients, descent = 10 * len(systems), descent * loss.n_scores
    vectors = 8 * sizes * (coefficients + moments + descent)
    entries = np.append(0, np.cumsum(counts)) * entry_bytes(dtype)
    sums = floats(blocks.width, len(systems), blocks.sums_held - 1)
    triangles = 4 * sizes * (sizes + 1)
    return vectors + entries, vectors + sums + n_folds * triangles
