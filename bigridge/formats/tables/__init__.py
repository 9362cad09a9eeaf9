"""The table reader: batches of cells from text, Parquet or a DataFrame, whatever they mean."""
