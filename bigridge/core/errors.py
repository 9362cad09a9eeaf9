"""The errors that bigridge raises besides Python's own."""

from bigridge.core.secrets import without_secrets


class _Error(ValueError):
    def __init__(self, message: str = "") -> None:
        super().__init__(without_secrets(message))


class DataError(_Error):
    """Bad data or a damaged store. The message names the file and the line, row or chunk."""


class MemoryLimitError(_Error, MemoryError):
    """A job that cannot fit in `memory_limit`. The message gives the amount that it needs."""


class ClusterError(_Error):
    """A cluster that cannot be reached, or that cannot run the job as it is set up."""
