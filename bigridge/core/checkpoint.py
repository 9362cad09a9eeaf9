"""What a job keeps under names, so that it can stop and later carry on.

A resumed job runs from the top again. It is given back each result and each solver's state in
place of the work that made them, until it reaches the point at which it stopped.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import dask.config
from dask.utils import parse_timedelta

Value = TypeVar("Value")
State = dict[str, Any]
# A driver at work. It yields wherever its state is fit to be saved, and returns its result.
Work = Generator[None, None, Value]
PART = "part in hand"

_MOST_OF_THE_TIME = 0.05  # that saving may take
_SHORTEST_GAP = 2.0
# Long jobs save less often, which spares a shared file system.
_WORTH_LOSING, _LONGEST_GAP = 0.02, 600.0


def gap_between_saves(seconds_to_save: float, seconds_running: float) -> float:
    if (configured := dask.config.get("bigridge.checkpoint-interval", None)) is not None:
        return parse_timedelta(configured)
    return max(
        _SHORTEST_GAP,
        seconds_to_save * (1 / _MOST_OF_THE_TIME - 1),
        min(_WORTH_LOSING * seconds_running, _LONGEST_GAP),
    )


class Checkpoint:
    """Values are kept by reference, and are saved as they stand when `offer` is called.

    Attributes:
        offer: Call it when all that is kept is consistent. It saves that if a save is due, and
            raises if the job has been asked to stop. By default it does nothing.
    """

    def __init__(self, state: State | None = None, offer: Callable[[], None] = lambda: None):
        self.state: State = {} if state is None else state
        self.offer, self.is_resumed = offer, bool(state)

    def keep(self, name: str, compute: Callable[..., Value], *arguments: Any) -> Value:
        """The value of this name, which is `compute(*arguments)` unless it is here already."""
        if name not in self.state:
            self.state[name] = compute(*arguments)
        return self.state[name]

    def follow(self, work: Work[Value], name: str | None = None) -> Value:
        """Run a driver whose state is kept here. With a name, its result is kept too."""
        if name in self.state:
            return self.state[name]
        with closing(work):
            while True:
                try:
                    next(work)
                except StopIteration as end:
                    self.state.update({} if name is None else {name: end.value})
                    return end.value
                self.offer()

    def run(self, name: str, driver: Callable[..., Value], *arguments: Any) -> Value:
        """Like `keep`, but `driver` gets a `part` to work in as its last argument."""
        if name not in self.state:
            with self.part(name) as part:
                self.state[name] = driver(*arguments, part)
        return self.state[name]

    @contextmanager
    def part(self, name: str) -> Iterator["Checkpoint"]:
        """A checkpoint within this one, which is forgotten at the end of the block.

        One part is in hand at a time. So a saved part of another name, as a job that resumes with
        other memory may find, is dropped.
        """
        if PART not in self.state or self.state[PART][0] != name:
            self.state[PART] = name, {}
        yield Checkpoint(self.state[PART][1], self.offer)
        self.state.pop(PART)[1].clear()
