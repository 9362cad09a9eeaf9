"""Datasets, their blocks, and passes over the blocks on Dask."""
