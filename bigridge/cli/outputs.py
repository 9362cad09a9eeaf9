"""Checks of where a command is to write, made before it does any work."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from bigridge.core.errors import DataError
from bigridge.store import location
from bigridge.store.container import Container, Kind, check_writable, fingerprint_of


def job_of(identity: object, settings: object) -> str | None:
    """What tells one command's result from another's. Input from a pipe has no identity."""
    return None if identity is None else fingerprint_of([identity, settings])


def check_place(out: str, inputs: Iterable[str]) -> None:
    """Refuse an output that would harm an input, or that cannot be created."""
    url = location.resolve(out)
    for given in inputs:
        ours, theirs = PurePath(url), PurePath(location.resolve(given))
        if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
            raise FileExistsError(
                f"Writing {out} would change the input {given}.\nChoose another path."
            )
    if location.is_local(url):
        folder = next(parent for parent in Path(url).parents if parent.exists())
        if not folder.is_dir():
            raise NotADirectoryError(f"{out} cannot be written, because {folder} is not a folder.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise PermissionError(f"{out} cannot be written, because {folder} is read-only.")


def is_already_done(out: str, kind: Kind, job: str | None, *, overwrite: bool) -> bool:
    """Whether the output holds this job's result, intact. If not, it must be free to write."""
    try:
        existing = None if overwrite or job is None else Container(out, kind)
    except (DataError, FileNotFoundError):
        existing = None
    if existing is None or existing.job != job:
        check_writable(out, kind, overwrite=overwrite)
        return False
    try:
        existing.verify()
    except DataError as error:
        raise DataError(f"{error} To make it again, pass --overwrite.") from error
    return True
