"""What a caller holds in Python, as a dataset: SciPy, NumPy, pandas and Dask matrices."""
