"""Runnable jobs on the public interface. README.md lists them."""
