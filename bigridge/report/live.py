"""A running fit, as a cluster's dashboard sees it: a span, events, and a page of its own.

The page rests on Dask's internals. So a thread of its own talks to the scheduler, and whatever
goes wrong there leaves the fit alone.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib.resources import files
from queue import Empty, SimpleQueue
from threading import Thread
from weakref import WeakKeyDictionary

import cloudpickle
import dask
from distributed import Client, span

from bigridge.core import progress
from bigridge.engine.passes import Engine
from bigridge.engine.schedulers import active_client
from bigridge.report import dashboard
from bigridge.report.fit_status import FitStatus

log = logging.getLogger("bigridge")

_SECONDS_BETWEEN_EVENTS = 0.5
_SECONDS_FOR_THE_LAST_EVENT = 3.0

cloudpickle.register_pickle_by_value(dashboard)  # the scheduler may not have bigridge
_addresses: WeakKeyDictionary[Client, str | None] = WeakKeyDictionary()


def page_address(client: Client) -> str | None:
    """The URL of the dashboard's bigridge page, which is added if need be. None if it cannot be."""
    if client not in _addresses:
        try:
            html = files(__package__).joinpath("dashboard.html").read_text(encoding="utf-8")
            prefix = client.run_on_scheduler(dashboard.install, html)
            # Dask's link has the prefix only if `distributed.dashboard.link` was set to give it.
            root = client.dashboard_link.removesuffix("/status").rstrip("/").removesuffix(prefix)
            _addresses[client] = f"{root}{prefix}/bigridge"
        except Exception:
            log.debug("The dashboard has no bigridge page.", exc_info=True)
            _addresses[client] = None
    return _addresses[client]


@contextmanager
def shown_live(name: str, engine: Engine) -> Iterator[None]:
    """Around a fit. Without a cluster, it does nothing."""
    if (client := active_client()) is None:
        yield
        return
    status, ending = FitStatus(name, engine), SimpleQueue[str]()
    sender = Thread(target=_send, args=(client, status, ending), name="bigridge-live", daemon=True)
    sender.start()
    try:
        with _span_of(name), progress.listening(status):
            yield
    except BaseException as error:
        ending.put("failed" if isinstance(error, Exception) else "stopped")
        raise
    else:
        ending.put("done")
    finally:
        sender.join(_SECONDS_FOR_THE_LAST_EVENT)


def _span_of(name: str) -> AbstractContextManager[object]:
    """The scheduler never forgets a span, so fits of one name share one, except in a user's own."""
    if "span" in dask.get_annotations():
        return span(dashboard.TOPIC, name)
    return dask.annotate(span=_shared_span(name))


@cache
def _shared_span(name: str) -> object:
    with span(dashboard.TOPIC, name):
        return dask.get_annotations()["span"]


def _send(client: Client, status: FitStatus, ending: SimpleQueue[str]) -> None:
    """Send events at a steady rate, however long a pass takes, and one more at the fit's end."""
    page_address(client)
    state = "running"
    while True:
        try:
            client.log_event(dashboard.TOPIC, status.next_event(state))
        except Exception:
            log.debug("A progress event was not sent.", exc_info=True)
        if state != "running":
            return
        with suppress(Empty):
            state = ending.get(timeout=_SECONDS_BETWEEN_EVENTS)
