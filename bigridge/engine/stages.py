"""The stages of writing a store, which a checkpoint may keep along with their files."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol

from bigridge.core.checkpoint import Checkpoint, State, Value
from bigridge.engine.scratch import scratch_folder


class Saver(Protocol):
    def step(self) -> AbstractContextManager[None]: ...

    def save(self) -> None: ...


class Stage(Checkpoint):
    """A checkpoint whose values may refer to files. A plain `Stage()` saves nothing.

    A job may be stopped and saved at any moment outside a `step`. So what it keeps must change in
    a step, or by one assignment, and a file must be complete before a kept value counts on it.
    """

    def __init__(
        self, state: State | None = None, saver: Saver | None = None, folder: Path = Path()
    ) -> None:
        super().__init__(state)
        self._saver, self._folder = saver, folder

    @property
    def is_saved(self) -> bool:
        return self._saver is not None

    def step(self) -> AbstractContextManager[None]:
        """Around a change to what is kept. A save that is due comes at its end."""
        return self._saver.step() if self._saver else nullcontext()

    def finish(self, name: str, driver: Callable[..., Value], *arguments: Any) -> Value:
        """Like `run`, but the result is saved at once, and the part's files are then removed."""
        if name not in self.state:
            with self.part(name) as part:
                stage = Stage(part.state, self._saver, self._folder / name)
                self.state[name] = driver(*arguments, stage)
            self._save()
        self._remove(name)  # even if the result is an earlier run's, which may have been killed
        return self.state[name]

    @contextmanager
    def in_blocks(self, name: str, block_bytes: int) -> Iterator[tuple["Stage", Path, int]]:
        """For work that is cut into blocks: its stage, its scratch folder, and the size to cut by.

        Work that was saved carries on with its own size. If that is too large, it starts again.
        """
        if not self.is_saved:
            with scratch_folder() as folder:
                yield Stage(), folder, block_bytes
            return
        size, state = self.state.setdefault(name, (block_bytes, {}))
        if size > block_bytes:
            size, state = self.state[name] = block_bytes, {}
            self._save()
            self._remove(name)
        # A task that outlives a killed run then cannot overwrite a file with other content.
        folder = self._folder / name / str(size)
        folder.mkdir(parents=True, exist_ok=True)
        yield Stage(state, self._saver, folder), folder, size

    def _save(self) -> None:
        if self._saver:
            self._saver.save()

    def _remove(self, name: str) -> None:
        if self._saver:
            shutil.rmtree(self._folder / name, ignore_errors=True)
