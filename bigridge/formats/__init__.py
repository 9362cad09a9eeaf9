"""Readers of files and arrays, and their conversion to a store."""
