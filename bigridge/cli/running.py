"""What surrounds every command: progress, warnings, signals, and errors as exit codes."""

import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import click
from tqdm import tqdm

from bigridge.core import progress

FAILED, BAD_INPUT, NOT_CONVERGED = 1, 2, 3

_BAD_INPUT_ERRORS = (
    ValueError,  # which DataError and MemoryLimitError are
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


@contextmanager
def running(*, quiet: bool, threads: int | None) -> Iterator[None]:
    try:
        with ExitStack() as stack:
            # SIGTERM unwinds as Ctrl-C does, so that temporary files are removed.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
            stack.enter_context(warnings.catch_warnings())
            warnings.showwarning = _show_warning
            if threads is not None:
                import dask.config

                stack.enter_context(dask.config.set(num_workers=threads))
            if not quiet:
                on_terminal = sys.stderr.isatty()
                listener = (
                    stack.enter_context(closing(Bar())) if on_terminal else progress.LogLines()
                )
                stack.enter_context(progress.listening(listener))
            yield
    except click.ClickException:
        raise
    except (Exception, KeyboardInterrupt) as error:
        click.echo(f"Error: {_describe(error)}", err=True)
        raise SystemExit(BAD_INPUT if isinstance(error, _BAD_INPUT_ERRORS) else FAILED) from error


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
    tqdm.write(f"Warning: {message}", sys.stderr)  # above the bar, if there is one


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
