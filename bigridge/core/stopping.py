"""Asking a job to save and stop, as a batch scheduler's signal does."""

import signal
from contextvars import ContextVar
from dataclasses import dataclass, field

# What a batch scheduler sends, and a terminal that closes.
STOP_SIGNALS = [getattr(signal, x) for x in ("SIGTERM", "SIGUSR1", "SIGHUP") if hasattr(signal, x)]


class Stopped(BaseException):
    """The job stopped because it was asked to, and the same job carries on from there."""


@dataclass
class Supervisor:
    """How the command line stops a job, and learns which checkpoints it may remove."""

    wants_stop: bool = False
    can_save: bool = False  # whether a job is running that will heed `wants_stop`
    finished: list[str] = field(default_factory=list)  # the names of finished jobs' folders

    def stop(self, *received: object) -> None:
        """Stop at the job's next safe point or, outside a job, at once."""
        was_asked, self.wants_stop = self.wants_stop, True
        if not (self.can_save or was_asked):
            raise Stopped("Stopped.")


supervisor: ContextVar[Supervisor | None] = ContextVar("supervisor", default=None)
