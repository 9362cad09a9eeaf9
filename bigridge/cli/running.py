"""What surrounds every command: its cluster, progress, warnings, signals and exit codes."""

import atexit
import gc
import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

import click
from tqdm import tqdm

from bigridge.core import progress
from bigridge.core.secrets import without_secrets
from bigridge.core.stopping import STOP_SIGNALS, Stopped, Supervisor, supervisor

FAILED, BAD_INPUT, NOT_CONVERGED, STOPPED = 1, 2, 3, 75

_BAD_INPUT_ERRORS = (
    ValueError,  # which all of bigridge's own are
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


class Work(NamedTuple):
    """What a command's surroundings need to know of it."""

    name: str
    data: str | None = None
    resumes: bool = False
    memory_limit: str | None = None


class Where(NamedTuple):
    """The flags that say where a command runs."""

    threads: int | None = None
    workers: int | None = None
    scheduler: str | None = None
    dashboard: str | None = None
    performance_report: str | None = None

    def check(self) -> None:
        if self.workers and self.scheduler:
            raise click.UsageError("Start workers with --workers or join some with --scheduler.")
        if self.dashboard and not self.workers:
            raise click.UsageError("--dashboard is for the cluster that --workers starts.")
        if self.performance_report and not (self.workers or self.scheduler):
            raise click.UsageError("--performance-report needs --workers or --scheduler.")


@contextmanager
def importing() -> Iterator[None]:
    """Around a command's imports, whose objects live to the end.

    Searching them for garbage, as they load and again at exit, takes a quarter of a small command.
    """
    loaded = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > loaded:
            gc.freeze()
            atexit.register(gc.freeze)
        gc.enable()


@contextmanager
def running(where: Where, work: Work, *, quiet: bool, verbose: bool) -> Iterator[None]:
    where.check()
    try:
        with ExitStack() as stack:
            _handle_signals(stack, work.resumes)
            stack.enter_context(warnings.catch_warnings())
            warnings.showwarning = _show_warning
            stack.enter_context(progress.log_on_stderr(logging.WARNING if quiet else logging.INFO))
            _run_there(stack, where, work)
            if verbose:
                stack.enter_context(progress.explaining())
            if not quiet:
                on_terminal = sys.stderr.isatty()
                listener = (
                    stack.enter_context(closing(Bar())) if on_terminal else progress.LogLines()
                )
                stack.enter_context(progress.listening(listener))
            yield
    except Stopped as stop:
        _say(f"{stop} Run the same command to carry on.")
        raise SystemExit(STOPPED) from None
    except click.ClickException as error:
        if (message := without_secrets(error.message)) == error.message:
            raise
        raise click.UsageError(message) from None
    except (Exception, KeyboardInterrupt) as error:
        _say(f"Error: {_describe(error)}")
        raise SystemExit(BAD_INPUT if isinstance(error, _BAD_INPUT_ERRORS) else FAILED) from error


def _handle_signals(stack: ExitStack, resumes: bool) -> None:
    """Without a checkpoint they unwind as Ctrl-C does, so that temporary files are removed."""
    watcher = Supervisor()
    stack.callback(supervisor.reset, supervisor.set(watcher))
    handler = watcher.stop if resumes else _interrupt
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN or number.name != "SIGHUP":  # as by nohup
            stack.callback(signal.signal, number, signal.signal(number, handler))


def _interrupt(number: int, frame: object) -> None:
    """A closing terminal and its shell each send one, and the second must not end the clean-up."""
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _say(message: str) -> None:
    with suppress(OSError):  # The terminal may have closed.
        tqdm.write(without_secrets(message), sys.stderr)  # above the bar, if there is one


def _run_there(stack: ExitStack, where: Where, work: Work) -> None:
    if where.threads:
        import dask.config

        stack.enter_context(dask.config.set(num_workers=where.threads))
    if where.workers or where.scheduler:
        from bigridge.cli import clusters

        client = stack.enter_context(
            clusters.started(where.workers, where.threads, work.memory_limit, where.dashboard)
            if where.workers
            else clusters.joined(str(where.scheduler))
        )
        stack.enter_context(clusters.shown(client, work.name, work.data, where.performance_report))


def _describe(error: BaseException) -> str:
    match error:
        case KeyboardInterrupt():
            return "Interrupted."
        case OSError(strerror=str(cause), filename=name):
            return f"{name}: {cause}." if name else cause
        case ValueError() | OSError():
            return str(error)
        case MemoryError():
            return "The machine ran out of memory.\nLower --memory-limit to what is free."
    return f"{type(error).__name__}: {error}"


def _show_warning(message: Warning | str, *origin: object, **more: object) -> None:
    _say(f"Warning: {message}")


class Bar:
    """Shows the current phase as a bar, and leaves nothing on the screen."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def __call__(self, event: progress.Progress) -> None:
        if self._bar is None or self._bar.desc != event.phase:
            self.close()
            measure = "{percentage:3.0f}% |{bar}| " if event.fraction is not None else ""
            self._bar = tqdm(
                desc=event.phase,
                total=1,
                bar_format="{desc} " + measure + "{elapsed}{postfix}",
                miniters=0,
                dynamic_ncols=True,
                leave=False,
            )
        self._bar.set_postfix_str(event.detail, refresh=False)
        self._bar.update(min(event.fraction or 0, 1) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
