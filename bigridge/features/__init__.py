"""The one step from a table's cells to a matrix's columns."""
