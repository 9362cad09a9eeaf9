"""Seeded dense matrices whose spectra are known."""

import numpy as np


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def with_eigenvalues(eigenvalues, seed=100):
    """A symmetric matrix with random eigenvectors."""
    size = len(eigenvalues)
    vectors, _ = np.linalg.qr(normal(size, size, seed=seed))
    matrix = (vectors * eigenvalues) @ vectors.T
    return (matrix + matrix.T) / 2


def definite(size, condition=100, seed=100):
    """Its eigenvalues rise from 1 to `condition`."""
    return with_eigenvalues(np.geomspace(1, condition, size), seed)
