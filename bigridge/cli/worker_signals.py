"""Loaded by each worker that a command starts.

A terminal or a batch scheduler signals every process of a job. The workers must outlast that, so
that the command can end its pass and save. It then stops them, and they exit if it is killed.
"""

import signal


def dask_setup(worker: object) -> None:
    for name in ("SIGINT", "SIGTERM", "SIGUSR1"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
