"""What a job keeps under names, so that it can stop and later carry on.

A resumed job runs from the top again. It is given back each result and each solver's state in
place of the work that made them, until it reaches the point at which it stopped.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Value = TypeVar("Value")
State = dict[str, Any]
PART = "part in hand"


class Checkpoint:
    """Values are kept by reference, and are saved as they stand when `offer` is called.

    Attributes:
        offer: Call it when all that is kept is consistent. It saves that if a save is due, and
            raises if the job has been asked to stop. By default it does nothing.
    """

    def __init__(self, state: State | None = None, offer: Callable[[], None] = lambda: None):
        self.state: State = {} if state is None else state
        self.offer = offer

    def keep(self, name: str, compute: Callable[..., Value], *arguments: Any) -> Value:
        """The value of this name, which is `compute(*arguments)` unless it is here already."""
        if name not in self.state:
            self.state[name] = compute(*arguments)
        return self.state[name]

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
