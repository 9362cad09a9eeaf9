"""Formats that hold a matrix outright: Matrix Market, NumPy, 10x and AnnData."""
