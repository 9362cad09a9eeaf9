"""The ridge regressions of matrix completion, one for each line of a block.

`own` has a row for each of the block's lines and `other` one for each position in a line. Both are
C-ordered float32 tables, `width` as `factor_rows` counts it. `lines` places the block's lines in
the matrix, and `split` is (salt, threshold, axis): see `_is_held_out`.
"""

import numpy as np
from numpy import float32, float64, ndarray, uint32, uint64

from bigridge.kernels.factor_rows import dot, load, prefetch, store
from bigridge.kernels.jit import kernel

_AHEAD = 32  # entries; without a prefetch, a pass mostly waits for rows of `other`
TINY = 1e-30  # keeps 0/0 out of a lane that has neither data nor penalty
SOLVED = 1e-10  # of the first squared gradient; float32 can resolve no less


@kernel
def _is_held_out(line: int, position: int, split: tuple) -> np.bool_:
    """Whether the SplitMix64 hash of an entry's row and column is below the threshold.

    So the rows and the columns agree on it without a stored mask.
    """
    salt, threshold, axis = split
    key, shift = uint64(salt) + (uint64(line) << uint64(32 - 32 * axis)), uint64(32 * axis)
    z = (key + (uint64(position) << shift)) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z >> uint64(32) < uint64(threshold)


@kernel
def held_out_mask(indptr: ndarray, indices: ndarray, lines: ndarray, split: tuple) -> ndarray:
    mask = np.empty(indices.size, np.bool_)
    for i in range(lines.size):
        for k in range(indptr[i], indptr[i + 1]):
            mask[k] = _is_held_out(lines[i], indices[k], split)
    return mask


@kernel
def _deal(
    indices: ndarray,
    values: ndarray,
    line: int,
    mean: float,
    split: tuple,
    positions: ndarray,
    targets: ndarray,
) -> int:
    """Copy a line's centred entries, those to train on first. Returns how many those are."""
    front, back = 0, indices.size
    for k in range(indices.size):
        if _is_held_out(line, indices[k], split):
            back -= 1
            place = uint64(back)
        else:
            place = uint64(front)
            front += 1
        positions[place], targets[place] = indices[k], values[k] - mean
    return front


@kernel
def _room_for_a_line(indptr: ndarray) -> tuple[ndarray, ndarray]:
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
    lines: ndarray,
    mean: float,
    split: tuple,
) -> None:
    """out[:, line] += its entries, those to train on, Σ(x − mean) and Σ(x − mean)²."""
    positions, targets = _room_for_a_line(indptr)
    for i in range(lines.size):
        entries = slice(indptr[i], indptr[i + 1])
        out[0, i] += indptr[i + 1] - indptr[i]
        out[1, i] += _deal(
            indices[entries], values[entries], lines[i], mean, split, positions, targets
        )
        for value in values[entries]:
            out[2, i] += value - mean
            out[3, i] += (value - mean) ** 2


@kernel
def solve_biases(
    own: ndarray,
    held_out_losses: ndarray,
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    lines: ndarray,
    mean: float,
    split: tuple,
    penalties: ndarray,
    other: ndarray,
) -> None:
    """own = Σ(x − mean − other)/(n + penalty), with a different penalty in each of 16 lanes."""
    positions, targets = _room_for_a_line(indptr)
    width = (0,)
    penalty = load(penalties, 0, width)
    for i in range(lines.size):
        entries = slice(indptr[i], indptr[i + 1])
        n = _deal(indices[entries], values[entries], lines[i], mean, split, positions, targets)
        total = loss = 0 * penalty
        for k in range(uint64(n)):
            total += targets[k] - load(other, positions[k], width)
        bias = total / (penalty + n + TINY)
        for k in range(n, indptr[i + 1] - indptr[i]):
            residual = targets[k] - load(other, positions[k], width) - bias
            loss += residual * residual
        store(own, i, bias)
        store(held_out_losses, i, loss)


@kernel
def solve_factors(
    own: ndarray,
    losses: ndarray,
    width: tuple,
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    lines: ndarray,
    mean: float,
    split: tuple,
    penalties: tuple,
    roles: ndarray,
    steps: int,
    confidence: float | None,
    other: ndarray,
) -> None:
    """Move each row x of `own` towards the minimum of ‖t − Bx‖² + xᵀ diag(ridge) x.

    t is the line's centred entries and B their rows of `other`. The method is conjugate gradients
    with a diagonal preconditioner, so a step costs one look at B and never raises the objective.
    `roles` marks the lanes that are factors, and the lane that is the bias; the rest stay fixed.
    `losses[:, line]` gets ‖t − Bx‖² over the entries trained on, and over those held out.

    With a `confidence`, the loss is that of clicks: over the entries, c(1 − b·x)² − (b·x)² with
    c = 1 + confidence·t, plus xᵀ diag(shared) x for all cells, where `shared` is the third role.
    """
    alpha, count_power, bias_alpha = penalties
    is_factor, is_bias = load(roles, 0, width), load(roles, 1, width)
    is_free, zero, shared = is_factor + is_bias, 0 * is_bias, load(roles, 2, width)
    positions, targets = _room_for_a_line(indptr)
    for i in range(lines.size):
        entries = slice(indptr[i], indptr[i + 1])
        n = _deal(indices[entries], values[entries], lines[i], mean, split, positions, targets)
        penalty = alpha * n**count_power * is_factor + bias_alpha * is_bias
        ridge = penalty + shared
        x = load(own, i, width)
        if n == 0:
            x -= is_free * x

        descent, diagonal, objective = zero - ridge * x, ridge, float64(dot(x, ridge * x))
        for k in range(uint64(n)):
            prefetch(other, positions[k + uint64(_AHEAD)], width)
            b = load(other, positions[k], width)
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
        size = first_size = dot(direction, descent)
        for _ in range(steps):
            if not size > SOLVED * first_size + TINY:
                break
            product = ridge * direction
            for k in range(uint64(n)):
                prefetch(other, positions[k + uint64(_AHEAD)], width)
                b = load(other, positions[k], width)
                along = dot(b, direction)
                product += (along if confidence is None else along * targets[k]) * b
            curvature = dot(direction, product)
            if not curvature > SOLVED * size:
                break
            length = size / curvature
            x += length * direction
            descent -= length * product
            objective -= length * size
            last_size, size = size, dot(preconditioner * descent, descent)
            direction = preconditioner * descent + size / last_size * direction

        store(own, i, x)
        losses[0, i] = max(0.0, objective - dot(x, penalty * x))
        losses[1, i] = 0.0
        for k in range(n, indptr[i + 1] - indptr[i]):
            losses[1, i] += (targets[k] - dot(load(other, positions[k], width), x)) ** 2


@kernel
def entry_products(
    indptr: ndarray, indices: ndarray, own: ndarray, other: ndarray, width: tuple
) -> ndarray:
    """At each entry, the dot product of its rows of `own` and `other`."""
    products = np.empty(indices.size, float32)
    for i in range(indptr.size - 1):
        x = load(own, i, width)
        for k in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            prefetch(
                other, uint32(indices[min(k + uint64(_AHEAD), uint64(indices.size - 1))]), width
            )
            products[k] = dot(load(other, uint32(indices[k]), width), x)
    return products
