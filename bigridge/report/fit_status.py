"""How a fit or a command is going, gathered from its progress events."""

import math
import time
from collections import deque
from threading import Lock
from typing import Any
from uuid import uuid4

from bigridge.core.progress import Measure, Progress
from bigridge.engine.engine import Engine
from bigridge.report.dashboard import Point, thinned

_POINTS_AN_EVENT = 16  # of one curve; the scheduler keeps its last thousand events
_STEPS_OF_THE_RATE = 20


class FitStatus:
    """A progress listener. Another thread may take its events."""

    def __init__(self, name: str, source: str | None = None) -> None:
        self.id, self._name, self._source = uuid4().hex, name, source
        self._lock, self._started, self._started_at = Lock(), time.monotonic(), time.time()
        self._latest = Progress("Starting", None, "")
        self._phases = self._sweeps = 0
        self._phase_start: tuple[float, float] | None = None  # a time, and the fraction then
        self._phase_end: float | None = None  # as expected
        self._engine: Engine | None = None
        self._first_read = self._started, 0  # a time, and the nonzeros that were read by then
        self._reads = deque([self._first_read], _STEPS_OF_THE_RATE)
        self._points: dict[str, list[Point]] = {}  # since the last event

    def follow(self, name: str, engine: Engine) -> None:
        """From when the data has been read and checked, and the model's passes begin."""
        with self._lock:
            self._name, self._engine = name, engine
            self._first_read = time.monotonic(), engine.nonzeros_read
            self._reads = deque([self._first_read], _STEPS_OF_THE_RATE)

    def __call__(self, event: Progress) -> None:
        with self._lock:
            now = time.monotonic()
            self._follow_phase(event, now)
            if self._engine and self._engine.nonzeros_read > self._reads[-1][1]:
                self._reads.append((now, self._engine.nonzeros_read))
            if self._engine and event.measure is not None:
                self._add_point(event.measure, self._engine.passes)
            self._latest = event

    def next_event(self, state: str, reason: str = "") -> dict[str, Any]:
        """Plain numbers and text. `points` are those that no earlier event had."""
        with self._lock:
            now, latest, running = time.monotonic(), self._latest, state == "running"
            engine, points, self._points = self._engine, self._points, {}
            start, before = self._reads[0] if running else self._first_read
            stop, after = (now, engine.nonzeros_read) if engine and not running else self._reads[-1]
            phase_end = self._phase_end if running else None
        return {
            "fit": self.id,
            "name": self._name,
            "data": self._source,
            "shape": engine and [int(length) for length in engine.shape],
            "state": state,
            "reason": reason,
            "phase": latest.phase,
            "fraction": None if latest.fraction is None else float(latest.fraction),
            "detail": latest.detail,
            "passes": engine.passes if engine else 0,
            "nonzeros_per_second": float(after - before) / (stop - start) if stop > start else None,
            "started": self._started_at,
            "seconds": now - self._started,
            "seconds_left": None if phase_end is None else float(max(0, phase_end - now)),
            "points": points,
        }

    def _follow_phase(self, event: Progress, now: float) -> None:
        """Expect the rest of a phase to go as fast as it has gone so far."""
        restarted = (event.fraction or 0) < (self._latest.fraction or 0)
        if event.phase != self._latest.phase or restarted:
            self._phases += 1
            self._phase_start = self._phase_end = None
        if event.fraction is not None:
            then, fraction_then = self._phase_start = self._phase_start or (now, event.fraction)
            if (gained := event.fraction - fraction_then) > 0:
                self._phase_end = now + (now - then) * (1 - event.fraction) / gained

    def _add_point(self, measure: Measure, passes: int) -> None:
        by_sweep = measure.name != "error"
        self._sweeps += by_sweep
        if 0 < measure.value < math.inf:  # A solver with no system left to solve reports 0.
            at = self._sweeps if by_sweep else passes
            points = [*self._points.get(measure.name, ()), [at, float(measure.value), self._phases]]
            self._points[measure.name] = thinned(points, _POINTS_AN_EVENT)
