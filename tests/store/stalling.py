"""Processes that are killed in the middle of a write."""

import subprocess
import sys
from contextlib import contextmanager

STALL = """
import sys

def stall():
    print("stalled", flush=True)
    sys.stdin.read()
"""

WRITER = """
import numpy, bigridge

def blocks():
    yield numpy.ones((600, 500))
    stall()

bigridge.to_zarr(sys.argv[1], blocks(), overwrite=True)
"""


@contextmanager
def stalled(script, *arguments):
    """Run a script until it calls `stall()`, and send it SIGKILL at the end of the block."""
    command = [sys.executable, "-c", STALL + script, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().strip() == b"stalled"
            yield
        finally:
            process.kill()
