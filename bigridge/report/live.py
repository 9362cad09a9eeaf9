"""A running fit, as a cluster's dashboard sees it: a span, events, and a page of its own.

The page rests on Dask's internals. So a thread of its own talks to the scheduler, and whatever
goes wrong there leaves the fit alone.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import cloudpickle
import dask

from bigridge.core import progress
from bigridge.core.secrets import without_secrets
from bigridge.core.stopping import Stopped
from bigridge.engine.engine import Engine
from bigridge.engine.schedulers import active_client

if TYPE_CHECKING:
    from distributed import Client

    from bigridge.report.fit_status import FitStatus

log = logging.getLogger("bigridge")

_SECONDS_BETWEEN_EVENTS = 0.5
_SECONDS_FOR_THE_LAST_EVENT = 3.0
_LONGEST_TEXT = 1000  # characters

_card: ContextVar[FitStatus | None] = ContextVar("card", default=None)
_addresses: WeakKeyDictionary[Client, str | None] = WeakKeyDictionary()


def dashboard_link(client: Client) -> str | None:
    """Add the bigridge page to the dashboard of a client's cluster, and return its URL.

    The first fit adds the page too, so call this to have it open beforehand. The page stays for
    as long as the scheduler runs.

    Returns:
        The URL, or None if the page cannot be added. The logger `bigridge` then gives the cause
        at level DEBUG.
    """
    if client not in _addresses:
        try:
            html = files(__package__).joinpath("dashboard.html").read_text(encoding="utf-8")
            prefix = client.run_on_scheduler(_dashboard().install, html)
            # Dask's link has the prefix only if `distributed.dashboard.link` was set to give it.
            root = client.dashboard_link.removesuffix("/status").rstrip("/").removesuffix(prefix)
            _addresses[client] = f"{root}{prefix}/bigridge"
        except Exception:
            log.debug("The dashboard has no bigridge page.", exc_info=True)
            _addresses[client] = None
    return _addresses[client]


@contextmanager
def card(name: str, source: str | None) -> Iterator[FitStatus | None]:
    """Around work that has one card on the page, unless it is part of work that has one.

    Without a cluster, it does nothing.
    """
    if (status := _card.get()) is not None or (client := active_client()) is None:
        yield status
        return
    from bigridge.report.fit_status import FitStatus  # It imports the dashboard.

    status = FitStatus(name, source and _fit_to_send(source))
    ending = SimpleQueue[tuple[str, str]]()
    sender, token = _in_background(_follow, client, status, ending), _card.set(status)
    try:
        with progress.listening(status):
            yield status
    except BaseException as error:
        ending.put(("failed" if isinstance(error, Exception) else "stopped", _reason_for(error)))
        raise
    else:
        ending.put(("done", ""))
    finally:
        _card.reset(token)
        sender.join(_SECONDS_FOR_THE_LAST_EVENT)


@contextmanager
def shown_live(name: str, engine: Engine, source: str | None = None) -> Iterator[str | None]:
    """Around a fit's passes. It gives the id of the fit's card, if there is one."""
    with card(name, source) as status:
        if status is None:
            yield None
            return
        status.follow(name, engine)
        with _span_of(name):
            yield status.id


def show_convergence(fit: str | None, converged: bool, reason: str) -> None:
    """Tell the page whether a fit that `shown_live` has ended met its tolerance."""
    if fit is not None and (client := active_client()) is not None:
        event = {"fit": fit, "converged": bool(converged), "reason": reason}
        sender = _in_background(_send, client, _dashboard().CONVERGENCE_TOPIC, event)
        sender.join(_SECONDS_FOR_THE_LAST_EVENT)


@cache
def _dashboard() -> Any:
    """The scheduler's side. It imports `distributed`, which a fit on threads does without."""
    from bigridge.report import dashboard

    cloudpickle.register_pickle_by_value(dashboard)  # The scheduler may not have bigridge.
    return dashboard


def _reason_for(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    reason = str(error)
    if not isinstance(error, Stopped):
        reason = f"{type(error).__name__}: {reason}".removesuffix(": ")
    return _fit_to_send(reason)


def _fit_to_send(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, and Dask would refuse the whole event."""
    text = without_secrets(text).encode(errors="backslashreplace").decode()
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _span_of(name: str) -> AbstractContextManager[object]:
    """The scheduler never forgets a span, so fits of one name share one, except in a user's own."""
    from distributed import span

    if "span" in dask.get_annotations():
        return span(_dashboard().TOPIC, name)
    return dask.annotate(span=_shared_span(name))


@cache
def _shared_span(name: str) -> object:
    from distributed import span

    with span(_dashboard().TOPIC, name):
        return dask.get_annotations()["span"]


def _in_background(function: Callable[..., None], *arguments: Any) -> Thread:
    thread = Thread(target=function, args=arguments, name="bigridge-live", daemon=True)
    thread.start()
    return thread


def _follow(client: Client, status: FitStatus, ending: SimpleQueue[tuple[str, str]]) -> None:
    """Send events at a steady rate, however long a pass takes, and one more at the fit's end."""
    dashboard_link(client)
    state, reason = "running", ""
    while True:
        _send(client, _dashboard().TOPIC, status.next_event(state, reason) | {"client": client.id})
        if state != "running":
            return
        with suppress(Empty):
            state, reason = ending.get(timeout=_SECONDS_BETWEEN_EVENTS)


def _send(client: Client, topic: str, event: dict[str, Any]) -> None:
    try:
        client.log_event(topic, event)
    except Exception:
        log.debug("A progress event was not sent.", exc_info=True)
