"""Runnable jobs on the public interface. Run each from a clone, with `python -m`."""
