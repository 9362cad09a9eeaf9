"""What a job remembers, so that it can stop and later carry on.

A resumed job runs from the top again. `remembered` gives it back each result and each solver's
state in place of the work that made them, until it reaches the point at which it stopped.

Values are kept by reference, so a checkpoint costs no memory, and holds them as they are at a
`safe_point`. Without a checkpoint, all of this does nothing.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")
Record = TypeVar("Record", bound=type)
Entries = dict[str, Any]

RECORDS: dict[str, type] = {}


def record(kind: Record) -> Record:
    """Let checkpoints hold a dataclass, named tuple or enum. Its name and fields are a format.

    Beside records, they can hold arrays, numbers, text, None, lists, tuples and dictionaries.
    """
    assert RECORDS.setdefault(kind.__name__, kind) is kind
    return kind


class _Memory:
    def __init__(self, restored: Entries, offer: Callable[[Entries], None]) -> None:
        self.restored, self.offer = restored, offer
        self.entries: Entries = {}
        self.stages: list[tuple[str, Counter[str]]] = [("", Counter())]

    def next_key(self, name: str) -> str:
        prefix, uses = self.stages[-1]
        uses[name] += 1
        return f"{prefix}/{name} {uses[name]}"

    @contextmanager
    def within(self, key: str) -> Iterator[None]:
        if not any(inner.startswith(f"{key}/") for inner in self.restored):
            self.restored.clear()  # this is new work, so what is left belongs to another path
        self.stages.append((key, Counter()))
        try:
            yield
        finally:
            self.stages.pop()
            for inner in [inner for inner in self.entries if inner.startswith(f"{key}/")]:
                del self.entries[inner]


_memory: ContextVar[_Memory | None] = ContextVar("memory", default=None)


@contextmanager
def remembering(restored: Entries, offer: Callable[[Entries], None]) -> Iterator[Entries]:
    """Start from `restored`, and show `offer` what is remembered at each safe point."""
    memory = _Memory(restored, offer)
    token = _memory.set(memory)
    try:
        yield memory.entries
    finally:
        _memory.reset(token)


def remembered(name: str, compute: Callable[[], Value]) -> Value:
    """`compute()`, unless the checkpoint has its value. Either way, later checkpoints have it.

    The value may go on changing, as a solver's state does. It is kept until the enclosing
    `remembered` or `stage` ends, and takes the place of whatever `compute` itself remembered.
    Effects of `compute` on anything else, such as the memory budget, are skipped with it.
    """
    if (memory := _memory.get()) is None:
        return compute()
    key = memory.next_key(name)
    if key in memory.restored:
        memory.entries[key] = memory.restored.pop(key)
    else:
        with memory.within(key):
            memory.entries[key] = compute()
    return memory.entries[key]


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Forget, at the end of the block, what is remembered within it.

    It suits one round of a loop whose own state is remembered. A resumed loop starts in the
    middle, so the name must tell the rounds apart, as "round 3" does.
    """
    if (memory := _memory.get()) is None:
        yield
    else:
        with memory.within(memory.next_key(name)):
            yield


def safe_point() -> None:
    """Say that all that is remembered is consistent.

    A checkpoint is saved if one is due. If the job has been asked to stop, this raises.
    """
    if (memory := _memory.get()) is not None:
        memory.offer(memory.entries | memory.restored)
