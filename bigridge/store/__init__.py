"""The Zarr layouts of datasets and models."""
