"""Where a command writes: checked before it does any work, and written all or nothing."""

import time

from bigridge.cli.results import Result
from bigridge.core.errors import DataError
from bigridge.core.version import __version__
from bigridge.store.container import Container, Kind, check_writable, fingerprint_of
from bigridge.store.plain_file import PlainFile
from bigridge.store.plain_file import check_place as check_place


def job_of(identity: object, settings: object) -> str | None:
    """What tells one command's result from another's. Input from a pipe has no identity."""
    return None if identity is None else fingerprint_of([__version__, identity, settings])


def is_already_done(out: str, kind: Kind, job: str | None, *, overwrite: bool) -> bool:
    """Whether the output holds this job's result, intact. If not, it must be free to write."""
    try:
        existing = None if overwrite or job is None else Container(out, kind)
    except (DataError, FileNotFoundError):
        existing = None
    if existing is None or existing.job != job:
        check_writable(out, kind, overwrite=overwrite)
        return False
    try:
        existing.verify()
    except DataError as error:
        raise DataError(f"{error} To make it again, pass --overwrite.") from error
    return True


class OutputFile(PlainFile):
    def result(self, facts: Result, started: float) -> Result:
        seconds = round(time.monotonic() - started, 2)
        return {"path": self.url, **facts, "reused": self.is_kept, "seconds": seconds}
