"""Writing a Zarr group all or nothing, on a local disk or on an object store.

An object store has neither rename nor locks, so a group is written in place. From the first request
to the last its root is marked as unfinished, and the writer keeps changing the mark. A mark that
stands still is a killed writer's, whose place the next one takes.
"""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any, NamedTuple

import zarr

from bigridge.core import progress
from bigridge.store import location

_MARK = "bigridge_unfinished"
_SECONDS_A_BEAT = 2.0
_BEATS_MISSED_BY_THE_DEAD = 5


class Draft(NamedTuple):
    """A group that is being written, and the attributes that its root gets when it is finished."""

    url: str
    group: zarr.Group
    attributes: dict[str, Any]


def is_free(url: str) -> bool:
    """Whether nothing is there, or nothing but an unfinished write."""
    location.recover(url)
    return (not location.is_local(url) and _mark_at(url) is not None) or not location.exists(url)


@contextmanager
def drafting(url: str) -> Iterator[Draft]:
    if location.is_local(url):
        with location.all_or_nothing(url) as place:
            yield (draft := Draft(place, location.new_group(place), {}))
            location.uninterrupted(lambda: draft.group.attrs.put(draft.attributes))
        return
    _wait_until_free(url)
    claim = _Claim(url)
    try:
        with location.naming_full_disk(url):
            with claim.held():
                _clear_below_root(url)
                store = location.zarr_store(url, read_only=False)
                yield (draft := Draft(url, zarr.open_group(store, mode="r+", zarr_format=3), {}))
            if not claim.is_ours():
                raise _taken(url)
            draft.group.attrs.put(draft.attributes)
    except BaseException:
        with suppress(Exception):  # what cannot be removed now is still marked
            if claim.is_ours():
                _clear_below_root(url)
                location.remove(f"{url}/zarr.json")
        raise


class _Claim:
    def __init__(self, url: str) -> None:
        self._url, self._writer, self._released = url, uuid.uuid4().hex, Event()

    def is_ours(self) -> bool:
        return (_mark_at(self._url) or "").startswith(self._writer)

    @contextmanager
    def held(self) -> Iterator[None]:
        self._mark()
        heart = Thread(target=self._beat, name="bigridge-claim", daemon=True)
        heart.start()
        try:
            yield
        finally:
            self._released.set()
            heart.join()

    def _beat(self) -> None:
        while not self._released.wait(_SECONDS_A_BEAT):
            with suppress(Exception):  # a lasting fault stops the write itself
                if self.is_ours():
                    self._mark()

    def _mark(self) -> None:
        attributes = {_MARK: f"{self._writer} {time.time()}"}
        root = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        filesystem, path = location.filesystem_of(f"{self._url}/zarr.json")
        filesystem.pipe_file(path, json.dumps(root).encode())


def _wait_until_free(url: str) -> None:
    if (mark := _mark_at(url)) is None:
        if location.exists(url):
            raise _taken(url)
        return
    for beat in range(_BEATS_MISSED_BY_THE_DEAD):
        progress.report("Watching an unfinished write", beat / _BEATS_MISSED_BY_THE_DEAD)
        time.sleep(_SECONDS_A_BEAT)
        if _mark_at(url) != mark:
            raise _taken(url)


def _mark_at(url: str) -> str | None:
    with suppress(KeyError, TypeError):
        return location.parse_json(location.read_file(url, "zarr.json"))["attributes"][_MARK]
    return None


def _clear_below_root(url: str) -> None:
    for name in set(location.names_in(url)) - {"zarr.json"}:
        location.remove(f"{url}/{name}")


def _taken(url: str) -> FileExistsError:
    return FileExistsError(f"Another process is writing {url}.\nChoose another path.")
