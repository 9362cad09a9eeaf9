"""What the primal does to each row between gathering a tile and scattering it.

A tile has a column for each system, whose fold is given. A row's weight in a fold is its weight
times its count there. None stands for ones.
"""

from numpy import ndarray, uint64

from bigridge.kernels.jit import kernel

_CACHED_ROWS = 256


@kernel
def weigh(tile: ndarray, folds: ndarray, weights: ndarray | None, counts: ndarray) -> None:
    for row in range(len(tile)):
        weight = 1.0 if weights is None else weights[row]
        for system, fold in enumerate(folds):
            tile[row, system] *= weight * counts[fold, row]


@kernel
def curve(
    tile: ndarray, coordinates: ndarray, which: ndarray, h: ndarray, F: ndarray, sums: ndarray
) -> None:
    """Turn scores s into W(s + Fᵀθ), where W = diag(h[which]), and add F times that to `sums`."""
    for start in range(0, len(tile), _CACHED_ROWS):
        rows = range(uint64(start), uint64(min(start + _CACHED_ROWS, len(tile))))
        for system, own in enumerate(which):
            for f in range(len(F)):
                for row in rows:
                    tile[row, system] += coordinates[system, f] * F[f, row]
            for row in rows:
                tile[row, system] *= h[own, row]
        for f in range(len(F)):
            for row in rows:
                for system in range(tile.shape[1]):
                    sums[f, system] += F[f, row] * tile[row, system]


@kernel
def weighted_residuals(
    tile: ndarray,
    coordinates: ndarray,
    folds: ndarray,
    targets: ndarray,
    y: ndarray | None,
    weights: ndarray | None,
    train: ndarray | None,
    test: ndarray | None,
    F: ndarray,
    sums: ndarray,
) -> None:
    """Turn fitted values into W r, where r = y − fitted − Fᵀθ and a negative target is y = 0.

    F W r is added to `sums`, and Σ w r² over the test rows to its last row.
    """
    for row in range(len(tile)):
        weight = 1.0 if weights is None else weights[row]
        for system, fold in enumerate(folds):
            fitted = tile[row, system]
            for f in range(len(F)):
                fitted += coordinates[system, f] * F[f, row]
            r = -fitted
            if y is not None:  # noqa: SIM102, as Numba prunes only a plain test for None
                if targets[system] >= 0:
                    r += y[targets[system], row]
            sums[-1, system] += weight * (1 if test is None else test[fold, row]) * r * r
            r *= weight * (1 if train is None else train[fold, row])
            for f in range(len(F)):
                sums[f, system] += F[f, row] * r
            tile[row, system] = r
