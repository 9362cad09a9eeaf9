"""The scheduler's side of the dashboard page: it keeps the latest events, and serves them.

This module reaches the scheduler by value, and imports nothing that Dask does not bring.
"""

import sys
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.metrics import monotonic
from tornado.web import RequestHandler

TOPIC = "bigridge"
MOST_FITS = 24
MOST_POINTS = 256  # of one curve
SILENT_SECONDS = 60  # a killed process sends no last event

Point = list[float]  # the pass or sweep, the value, and the number of the phase


def thinned(points: list[Point], most: int) -> list[Point]:
    """At most `most` points, evenly spaced, with the first and the last."""
    if len(points) <= most:
        return points
    first, *between, last = points
    # A power of two, so that thinning again keeps to the same grid.
    gap = 2 ** int((last[0] - first[0]) / (most - 4)).bit_length()
    return [first, *{point[0] // gap: point for point in between}.values(), last]


class Fits(SchedulerPlugin):
    """The last event of each recent fit, with its curves so far."""

    name = "bigridge-page"

    def __init__(self) -> None:
        self._fits: dict[str, dict[str, Any]] = {}  # in the order that they began

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        curves = self._fits.get(msg["fit"], {}).get("curves", {})
        for name, points in msg["points"].items():
            curves[name] = thinned([*curves.get(name, ()), *points], MOST_POINTS)
        self._fits[msg["fit"]] = {**msg, "points": None, "curves": curves, "heard": monotonic()}
        if len(self._fits) > MOST_FITS:
            del self._fits[self.shown()[-1]["fit"]]

    def shown(self) -> list[dict[str, Any]]:
        """Running fits first, and the newest first."""
        for fit in self._fits.values():
            if fit["state"] == "running" and monotonic() - fit["heard"] > SILENT_SECONDS:
                fit["state"] = "silent"
        return sorted(self._fits.values(), key=lambda fit: fit["state"] == "running")[::-1]


class _Serving(RequestHandler):
    def initialize(self, content: Any) -> None:
        self._content = content

    def get(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.write(self._content())


def install(html: str, dask_scheduler: Scheduler) -> str:
    """Add the page unless it is there, and return the dashboard's prefix, such as "" or "/dask"."""
    application = dask_scheduler.http_application
    # Dask keeps its prefix nowhere but in its routes.
    routes = [rule.matcher.regex.pattern for rule in application.wildcard_router.rules]
    health = next((route for route in routes if route.endswith("/health$")), "")
    prefix = health.removesuffix("/health$")
    if Fits.name not in dask_scheduler.plugins:
        fits = Fits()
        contents = {"bigridge": lambda: html, "bigridge.json": lambda: {"fits": fits.shown()}}
        application.add_handlers(
            ".*", [(f"{prefix}/{at}", _Serving, {"content": get}) for at, get in contents.items()]
        )
        dask_scheduler.add_plugin(fits, name=Fits.name)
        if bokeh_pages := sys.modules.get("distributed.dashboard.scheduler"):
            bokeh_pages.template_variables(dask_scheduler)["pages"].append("bigridge")
    return prefix
