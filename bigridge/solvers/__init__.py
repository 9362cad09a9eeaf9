"""Numerical methods, one a file, written in NumPy against the operators."""
