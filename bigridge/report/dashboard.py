"""The scheduler's side of the dashboard page: it keeps the latest events, and serves them.

This module reaches the scheduler by value, and imports nothing that Dask does not bring.
"""

import asyncio
import math
import sys
from collections import Counter
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.metrics import monotonic
from tornado.web import RequestHandler

TOPIC = "bigridge"
# Whether a fit converged is judged after its passes, which may be after its last event.
CONVERGENCE_TOPIC = "bigridge-convergence"
MOST_FITS = 24
MOST_POINTS = 256  # of one curve
SILENT_SECONDS = 60  # A process that is suspended, or cut off, still seems to be connected.
_SECONDS_FOR_A_LAST_LOOK = 1.5  # An open page asks twice a second.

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

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._fits: dict[str, dict[str, Any]] = {}  # in the order that they began
        self._last_look, self._has_news = -math.inf, False

    def log_event(self, topic: str, msg: Any) -> None:
        self._has_news |= topic in (TOPIC, CONVERGENCE_TOPIC)
        if topic == CONVERGENCE_TOPIC and msg["fit"] in self._fits:
            self._fits[msg["fit"]]["convergence"] = msg
        elif topic == TOPIC:
            fit = self._fits.setdefault(msg["fit"], {"curves": {}})
            fit.update(msg, points=None, heard=monotonic())
            curves = fit["curves"]
            for name, points in msg["points"].items():
                curves[name] = thinned([*curves.get(name, ()), *points], MOST_POINTS)
            if len(self._fits) > MOST_FITS:
                del self._fits[self._least_missed()]

    def _least_missed(self) -> str:
        """One client's many fits, as in scikit-learn's searches, do not crowd out the others."""
        fits = self.shown()[::-1]
        counts = Counter(fit.get("client") for fit in fits)
        return min(fits, key=lambda x: (x["state"] == "running", -counts[x.get("client")]))["fit"]

    async def before_close(self) -> None:
        """A cluster often closes as soon as its fit ends. Let an open page see how that went."""
        if self._has_news and monotonic() - self._last_look < _SECONDS_FOR_A_LAST_LOOK:
            await asyncio.sleep(_SECONDS_FOR_A_LAST_LOOK)

    def feed(self) -> dict[str, Any]:
        self._last_look, self._has_news = monotonic(), False
        return {"fits": self.shown(), "workers": len(self._scheduler.workers)}

    def shown(self) -> list[dict[str, Any]]:
        """Running fits first, and the newest first."""
        fits = [fit | self._status_of(fit) for fit in self._fits.values()]
        return sorted(fits, key=lambda fit: fit["state"] == "running")[::-1]

    def _status_of(self, fit: dict[str, Any]) -> dict[str, str]:
        """What the page says of a fit. A process that is killed cannot say so itself."""
        if fit["state"] == "done" and (convergence := fit.get("convergence")):
            status = "converged" if convergence["converged"] else "not converged"
            return {"status": status, "reason": convergence["reason"]}
        if fit["state"] != "running":
            return {"status": "finished" if fit["state"] == "done" else fit["state"]}
        if "client" in fit and fit["client"] not in self._scheduler.clients:
            reason = "Its process has left the cluster in mid-fit, as when it is killed."
            return {"state": "silent", "status": "lost", "reason": reason}
        if monotonic() - fit["heard"] > SILENT_SECONDS:
            reason = "Its process has sent nothing for a minute. It may be suspended or cut off."
            return {"state": "silent", "status": "silent", "reason": reason}
        if not self._scheduler.workers:
            return {"status": "waiting for workers", "reason": "The cluster has no worker."}
        if not self._scheduler.running:
            reason = "Every worker is closing, or is paused because its memory is nearly full."
            return {"status": "waiting for workers", "reason": reason}
        return {"status": "running"}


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
        fits = Fits(dask_scheduler)
        contents = {"bigridge": lambda: html, "bigridge.json": fits.feed}
        application.add_handlers(
            ".*", [(f"{prefix}/{at}", _Serving, {"content": get}) for at, get in contents.items()]
        )
        dask_scheduler.add_plugin(fits, name=Fits.name)
        if bokeh_pages := sys.modules.get("distributed.dashboard.scheduler"):
            bokeh_pages.template_variables(dask_scheduler)["pages"].append("bigridge")
    return prefix
