"""Loaded by each worker that a command starts.

A terminal or a batch scheduler signals every process of a job. The workers must outlast that, so
that the command can end its pass and save. It then stops them, and they exit if it is killed.
"""

import signal

from bigridge.core.stopping import STOP_SIGNALS


def dask_setup(worker: object) -> None:
    for number in (signal.SIGINT, *STOP_SIGNALS):
        signal.signal(number, signal.SIG_IGN)
