"""Kernel ridge, exact or on centres."""
