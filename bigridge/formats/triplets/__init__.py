"""Logs of (row id, column id, rating or count), perhaps with a time and among other columns."""
