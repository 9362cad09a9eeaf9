"""A running fit, as a cluster's dashboard sees it."""

from collections.abc import Iterator
from contextlib import contextmanager

from distributed import span

from bigridge.engine.passes import Engine
from bigridge.engine.schedulers import active_client


@contextmanager
def shown_live(name: str, engine: Engine) -> Iterator[None]:
    """Around a fit. Without a cluster, it does nothing."""
    if active_client() is None:
        yield
    else:
        with span("bigridge", name):
            yield
