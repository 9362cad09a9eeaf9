"""Rows of cells from text, Parquet or a DataFrame, which tables and triplets both read."""
