"""Rows of cells, from delimited text, Parquet or a DataFrame. Tables and triplets both read them."""
