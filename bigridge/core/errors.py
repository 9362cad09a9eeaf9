"""The errors that bigridge raises besides Python's own."""


class DataError(ValueError):
    """Bad data or a damaged store. The message names the file and the line, row or chunk."""


class MemoryLimitError(MemoryError, ValueError):
    """A job that cannot fit in `memory_limit`. The message gives the amount that it needs."""


class ClusterError(ValueError):
    """A cluster that cannot be reached, or that cannot run the job as it is set up."""
