"""Plots and the HTML report, drawn from plain arrays."""
