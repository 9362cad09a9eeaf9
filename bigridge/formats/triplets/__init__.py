"""Files of (row id, column id, rating)."""
