"""The ridge regressions of matrix completion, one for each row of a block.

`unknown` has a row for each of the block's rows, and `fixed` one for each of its columns. Both are
C-ordered float32 tables, `width` as `factor_rows` counts it. `rows` places the block's rows in the
matrix, and `holdout` is (salt, threshold, axis): see `_is_held_out`.
"""

import numpy as np
from numpy import float32, float64, ndarray, uint32, uint64

from bigridge.kernels.factor_rows import dot, load, prefetch, store
from bigridge.kernels.jit import kernel

_AHEAD = 32  # entries; without a prefetch, a pass mostly waits for rows of `fixed`
_CACHED_LINES = 2048  # So few are still near the core when a row looks at them again.
TINY = 1e-30  # keeps 0/0 out of a lane that has neither data nor penalty
SOLVED = 1e-10  # of the first squared gradient; float32 can resolve no less


@kernel
def _is_held_out(row: int, position: int, holdout: tuple) -> np.bool_:
    """Whether the SplitMix64 hash of an entry's row and column is below the threshold.

    So the rows and the columns agree on it without a stored mask. If a block's indices are not the
    matrix's own positions, the last part of `holdout` gives those.
    """
    salt, threshold, axis, positions = holdout
    position = positions[position] if positions.size else position
    key, shift = uint64(salt) + (uint64(row) << uint64(32 - 32 * axis)), uint64(32 * axis)
    z = (key + (uint64(position) << shift)) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z >> uint64(32) < uint64(threshold)


@kernel
def held_out_mask(indptr: ndarray, indices: ndarray, rows: ndarray, holdout: tuple) -> ndarray:
    mask = np.empty(indices.size, np.bool_)
    for i in range(rows.size):
        for k in range(indptr[i], indptr[i + 1]):
            mask[k] = _is_held_out(rows[i], indices[k], holdout)
    return mask


@kernel
def _copy_row(
    indices: ndarray,
    values: ndarray,
    entries: slice,
    row: int,
    mean: float,
    holdout: tuple,
    positions: ndarray,
    targets: ndarray,
) -> int:
    """Copy a row's centred entries, those to train on first. Returns how many those are.

    The next rows' positions follow, so that a prefetch runs on into them.
    """
    indices, values = indices[entries.start : entries.stop + _AHEAD], values[entries]
    for k in range(indices.size):
        positions[k] = indices[k]
    if holdout[1] == 0:
        for k in range(values.size):
            targets[k] = values[k] - mean
        return values.size
    front, back = 0, values.size
    for k in range(values.size):
        if _is_held_out(row, indices[k], holdout):
            back -= 1
            place = uint64(back)
        else:
            place = uint64(front)
            front += 1
        positions[place], targets[place] = indices[k], values[k] - mean
    return front


@kernel
def _row_buffers(indptr: ndarray) -> tuple[ndarray, ndarray]:
    """Positions and targets for the longest row. Prefetching reads past a row's last position."""
    longest = 0
    for i in range(indptr.size - 1):
        longest = max(longest, indptr[i + 1] - indptr[i])
    return np.zeros(longest + _AHEAD, uint32), np.empty(longest, float32)


@kernel
def tally(
    out: ndarray,
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    rows: ndarray,
    mean: float,
    holdout: tuple,
) -> None:
    """out[:, i] += the count of entries, of those to train on, Σ(x − mean) and Σ(x − mean)²."""
    positions, targets = _row_buffers(indptr)
    for i in range(rows.size):
        entries = slice(indptr[i], indptr[i + 1])
        out[0, i] += indptr[i + 1] - indptr[i]
        n = _copy_row(indices, values, entries, rows[i], mean, holdout, positions, targets)
        out[1, i] += n
        total = squares = 0.0
        for k in range(uint64(entries.start), uint64(entries.stop)):
            total += values[k] - mean
            squares += (values[k] - mean) ** 2
        out[2, i] += total
        out[3, i] += squares


@kernel
def solve_biases(
    unknown: ndarray,
    held_out_losses: ndarray,
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    rows: ndarray,
    mean: float,
    holdout: tuple,
    penalties: ndarray,
    fixed: ndarray,
) -> None:
    """unknown = Σ(x − mean − fixed)/(n + penalty), with a different penalty in each lane."""
    positions, targets = _row_buffers(indptr)
    width = (0,)
    penalty = load(penalties, 0, width)
    for i in range(rows.size):
        entries = slice(indptr[i], indptr[i + 1])
        n = _copy_row(indices, values, entries, rows[i], mean, holdout, positions, targets)
        total = loss = 0 * penalty
        for k in range(uint64(n)):
            total += targets[k] - load(fixed, positions[k], width)
        bias = total / (penalty + n + TINY)
        for k in range(n, indptr[i + 1] - indptr[i]):
            residual = targets[k] - load(fixed, positions[k], width) - bias
            loss += residual * residual
        store(unknown, i, bias)
        store(held_out_losses, i, loss)


@kernel
def solve_factors(
    unknown: ndarray,
    losses: ndarray,
    width: tuple,
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    rows: ndarray,
    mean: float,
    holdout: tuple,
    penalties: tuple,
    roles: ndarray,
    effort: tuple,
    confidence: float | None,
    fixed: ndarray,
) -> None:
    """Move each row x of `unknown` towards the minimum of ‖t − Bx‖² + xᵀ diag(ridge) x.

    t is the row's centred entries and B their rows of `fixed`. The method is conjugate gradients
    with a diagonal preconditioner, so a step costs one look at B and never raises the objective.
    `effort` is that of `operators.ratings.Effort`.
    `roles` marks the lanes that are factors, and the lane that is the bias; the rest do not change.
    `losses[:, i]` gets ‖t − Bx‖² over the entries trained on, and over those held out.

    With a `confidence`, the loss is that of clicks: over the entries, c(1 − b·x)² − (b·x)² with
    c = 1 + confidence·t, plus xᵀ diag(shared) x for all cells, where `shared` is the third role.
    """
    (alpha, count_power, bias_alpha), (steps, enough, relaxation) = penalties, effort
    is_factor, is_bias = load(roles, 0, width), load(roles, 1, width)
    is_free, zero, shared = is_factor + is_bias, 0 * is_bias, load(roles, 2, width)
    positions, targets = _row_buffers(indptr)
    for i in range(rows.size):
        entries = slice(indptr[i], indptr[i + 1])
        n = _copy_row(indices, values, entries, rows[i], mean, holdout, positions, targets)
        penalty = alpha * n**count_power * is_factor + bias_alpha * is_bias
        ridge = penalty + shared
        x = load(unknown, i, width)
        if n == 0:
            x -= is_free * x

        descent, diagonal, objective = zero - ridge * x, ridge, float64(dot(x, ridge * x))
        for k in range(uint64(n)):
            prefetch(fixed, positions[k + uint64(_AHEAD)], width)
            b = load(fixed, positions[k], width)
            fitted = dot(b, x)
            if confidence is None:
                residual = targets[k] - fitted
                descent += residual * b
                diagonal += b * b
                objective += residual * residual
            else:
                targets[k] = weight = float32(confidence) * targets[k]  # It is c − 1 from here on.
                descent += (weight * (1 - fitted) + 1) * b
                diagonal += weight * b * b
                objective += weight * (1 - fitted) ** 2 + 1 - 2 * fitted

        preconditioner = is_free / (diagonal + TINY)
        direction = preconditioner * descent
        rz = first_rz = dot(direction, descent)
        for _ in range(steps):
            if not rz > enough * first_rz + TINY:
                break
            product = ridge * direction
            for k in range(uint64(n)):
                if n * len(width) > _CACHED_LINES:
                    prefetch(fixed, positions[k + uint64(_AHEAD)], width)
                b = load(fixed, positions[k], width)
                along = dot(b, direction)
                product += (along if confidence is None else along * targets[k]) * b
            pAp = dot(direction, product)
            if not pAp > SOLVED * rz:
                break
            length = rz / pAp
            x += relaxation * length * direction
            descent -= length * product
            objective -= relaxation * (2 - relaxation) * length * rz
            last_rz, rz = rz, dot(preconditioner * descent, descent)
            direction = preconditioner * descent + rz / last_rz * direction

        store(unknown, i, x)
        losses[0, i] = max(0.0, objective - dot(x, penalty * x))
        losses[1, i] = 0.0
        for k in range(n, indptr[i + 1] - indptr[i]):
            losses[1, i] += (targets[k] - dot(load(fixed, positions[k], width), x)) ** 2


@kernel
def entry_products(
    indptr: ndarray, indices: ndarray, unknown: ndarray, fixed: ndarray, width: tuple
) -> ndarray:
    """At each entry, the dot product of its rows of `unknown` and `fixed`."""
    products = np.empty(indices.size, float32)
    for i in range(indptr.size - 1):
        x = load(unknown, i, width)
        for k in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            ahead = min(k + uint64(_AHEAD), uint64(indices.size - 1))
            prefetch(fixed, uint32(indices[ahead]), width)
            products[k] = dot(load(fixed, uint32(indices[k]), width), x)
    return products


@kernel
def add_terms(
    indptr: ndarray, indices: ndarray, factors: ndarray, table: ndarray, total: ndarray, first: int
) -> None:
    """total[j, first:] += factor · table[i], for each entry (i, j) and its factor."""
    for i in range(indptr.size - 1):
        row = table[i]
        for k in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            out = total[uint32(indices[k]), first : first + row.size]
            for lane in range(row.size):
                out[lane] += factors[k] * row[lane]
