"""Progress events. Work reports them; whoever listens decides how to show them."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import NamedTuple

from tqdm import tqdm


class Measure(NamedTuple):
    """How good the answer is so far."""

    name: str  # "error", which is to fall to `tol`, or "validation RMSE"
    value: float


@dataclass(frozen=True)
class Progress:
    phase: str
    fraction: float | None  # of the phase, where it can be known
    detail: str
    measure: Measure | None = None  # after a step of a solver


Listener = Callable[[Progress], None]
_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
_is_explaining: ContextVar[bool] = ContextVar("is_explaining", default=False)


def report(
    phase: str, fraction: float | None, detail: str = "", measure: Measure | None = None
) -> None:
    for listener in _listeners.get():
        listener(Progress(phase, fraction, detail, measure))


@contextmanager
def listening(*listeners: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), *listeners))
    try:
        yield
    finally:
        _listeners.reset(token)


def explain(plan: object) -> None:
    """Print a plan on standard error, within `explaining`."""
    if _is_explaining.get():
        tqdm.write(str(plan), sys.stderr)  # above the bar, if there is one


@contextmanager
def explaining() -> Iterator[None]:
    token = _is_explaining.set(True)
    try:
        yield
    finally:
        _is_explaining.reset(token)


@contextmanager
def as_part(name: str, index: int, count: int) -> Iterator[None]:
    """Report what happens within as one of `count` equal parts of its phase."""
    listeners = _listeners.get()

    def forward(event: Progress) -> None:
        fraction = (index + (event.fraction or 0)) / count
        detail = f"{name} {index + 1} of {count}, {event.detail}"
        for listener in listeners:
            listener(replace(event, fraction=fraction, detail=detail) if count > 1 else event)

    token = _listeners.set((forward,))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def log_on_stderr(level: int = logging.INFO) -> Iterator[None]:
    """Show what bigridge logs, such as that a fit resumes, unless logging is set up already."""
    log, handler = logging.getLogger("bigridge"), logging.StreamHandler()
    previous = log.level
    log.setLevel(level)
    if not log.hasHandlers():
        log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(previous)


class LogLines:
    """Writes a plain line to standard error when the phase changes, and now and then within it."""

    def __init__(self, interval: float = 10.0) -> None:
        self._interval = interval
        self._started = self._written = time.monotonic()
        self._phase = ""

    def __call__(self, event: Progress) -> None:
        now = time.monotonic()
        if event.phase == self._phase and now - self._written < self._interval:
            return
        self._phase, self._written = event.phase, now
        percentage = "" if event.fraction is None else f" {event.fraction:.0%}"
        detail = f", {event.detail}" if event.detail else ""
        print(f"[{now - self._started:7.1f} s] {event.phase}{percentage}{detail}", file=sys.stderr)
