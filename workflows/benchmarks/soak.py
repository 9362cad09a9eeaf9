"""Commands that are killed again and again, and must still end with an unkilled run's answer.

A command's clock ticks at each progress event and, from the first of those, at each change to a
folder. A kill comes just after a tick that is drawn from a seed. So kills fall on the work, the
saving and the publishing, and not on Python's start, however busy the machine is.
"""

import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import dask.config
import numpy as np
import zarr
from sklearn.datasets import dump_svmlight_file

import bigridge as br
from bigridge.cli.main import main
from bigridge.core import progress
from bigridge.store.container import Container
from data_generators import Ratings, Text
from workflows.benchmarks.measuring import Figure

# Each runs in a folder of its own, beside the data.
COMMANDS = {
    "conversion": "convert ../rows.svm out",
    "ridge": "fit ../rows.zarr --out out --alpha 1 --solver cg",
    "logistic": "fit ../labels.zarr --out out --model logistic --alpha 1",
    "completion": "complete ../ratings.zarr --out out --rank 3 --alpha 5",
}
_FLAGS = "--checkpoint saved --threads 1 --quiet"
_SETTINGS = {"bigridge.checkpoint-interval": "0s", "bigridge.block-size": "200kB"}
_CHANGES_TO_A_FOLDER = ("os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir")
# A job's first run lives up to two such shares of an unkilled run's ticks, and each later run up to
# one more. So a job is killed about five times, and gets to its end even if it repeats some work.
_SHARE_OF_LIFE = 1 / 8
_LONGEST_DELAY = 0.005  # seconds from the tick to the kill
_SECONDS_OF_SILENCE = 300  # after which a command is taken to hang
# Commands are forked from a process that has imported these, which spares most of their cost.
_PRELOADED = [__name__, "bigridge._api", "bigridge.cli.completing", "bigridge.cli.fitting"]


class Run(NamedTuple):
    steps: list[progress.Progress]
    ticks: int
    was_killed: bool

    def skipped_work_of(self, unkilled: "Run") -> bool:
        """Whether it got further than its own steps could take it. Its log is not trusted."""
        reached = [unkilled.steps.index(step) + 1 for step in self.steps if step in unkilled.steps]
        furthest = max(reached, default=0) if self.was_killed else len(unkilled.steps)
        return furthest > len(self.steps)


@dataclass
class Tally:
    kills: int = 0  # and so resumed runs
    reused: int = 0  # resumed runs that skipped work
    jobs: int = 0
    equal: int = 0  # jobs with the unkilled run's answer
    tidy: int = 0  # jobs that left nothing but their output and empty folders
    phases: Counter[str] = field(default_factory=Counter)  # in which the kills fell


def killed_and_resumed(folder: Path, kills: int = 100, seed: int = 0) -> Iterator[Figure | str]:
    _write_data(folder)
    yield f"{kills} kills, from seed {seed}"
    for number, (name, command) in enumerate(COMMANDS.items()):
        share, moments = len(range(number, kills, len(COMMANDS))), random.Random(f"{seed} {name}")
        tally = _soak(command, folder / name, share, moments)
        jobs, reused = tally.jobs, f"{tally.reused} of {tally.kills} resumed runs"
        equal = f"{tally.equal} of {jobs} jobs equal, after {tally.kills} kills"
        yield Figure(name, equal, "all", tally.equal == jobs, is_answer=True)
        # A run that is killed before its first save, or its first step, has nothing to show.
        yield Figure("  reused work", reused, "≥ half", 2 * tally.reused >= share, is_answer=True)
        yield Figure("  left no litter", f"{tally.tidy} of {jobs} jobs", "all", tally.tidy == jobs)
        yield "  killed in: " + ", ".join(f"{phase} {n}" for phase, n in tally.phases.items())


def _write_data(folder: Path) -> None:
    X, y = Text(1500, 3000, per_row=20).in_memory()
    dump_svmlight_file(X, y, str(folder / "rows.svm"))
    br.to_zarr(folder / "rows.zarr", X, y)
    br.to_zarr(folder / "labels.zarr", X, y > np.median(y))
    Ratings(400, 150, 10_000, rank=3).write(folder / "ratings.zarr")


def _soak(command: str, stem: Path, kills: int, moments: random.Random) -> Tally:
    """Take the command from nothing to its end, as often as it takes to use up the kills."""
    unkilled, tally = _run(command, stem), Tally()
    answer = _arrays_in(stem / "out")
    while tally.kills < kills:
        tally.jobs += 1
        folder = stem.with_name(f"{stem.name}-{tally.jobs}")
        for attempt in count():
            tick = moments.randint(1, int((attempt + 2) * _SHARE_OF_LIFE * unkilled.ticks))
            delay = moments.uniform(0, _LONGEST_DELAY)
            run = _run(command, folder, tick if tally.kills < kills else None, delay)
            tally.reused += attempt > 0 and run.skipped_work_of(unkilled)
            if not run.was_killed:
                break
            tally.kills += 1
            tally.phases[run.steps[-1].phase] += 1
            if (folder / "out").exists():  # It must never be seen in part.
                Container(folder / "out").verify()
        tally.equal += _arrays_in(folder / "out") == answer
        in_use = {path.name for path in folder.iterdir() if path.is_file() or any(path.iterdir())}
        tally.tidy += in_use == {"out"}
    return tally


def _arrays_in(store: Path) -> dict[str, bytes]:
    Container(store).verify()
    members = zarr.open_group(store, mode="r").members(max_depth=None)
    return {
        name: np.asarray(member).tobytes()
        for name, member in members
        if isinstance(member, zarr.Array)
    }


def _run(command: str, folder: Path, last_tick: int | None = None, delay: float = 0.0) -> Run:
    """To its end, or until it is killed so long after that tick."""
    folder.mkdir(exist_ok=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_run_ticking, args=(command, folder, theirs))
    process.start()
    theirs.close()
    ticks: list[progress.Progress | None] = []
    try:
        with ours, suppress(EOFError):
            while ours.poll(_SECONDS_OF_SILENCE):
                ticks.append(ours.recv())
                if len(ticks) == last_tick:
                    time.sleep(delay)
                    process.kill()
            raise TimeoutError(f"`bigridge {command}` hangs.")
        process.join()
    finally:
        process.kill()
    was_killed = process.exitcode == -signal.SIGKILL and last_tick is not None
    if process.exitcode and not was_killed:
        raise ChildProcessError(f"`bigridge {command}` ended with the code {process.exitcode}.")
    return Run([step for step in ticks if step is not None], len(ticks), was_killed)


def _run_ticking(command: str, folder: Path, clock: Connection) -> None:
    has_begun = False

    def on_progress(event: progress.Progress) -> None:
        nonlocal has_begun
        has_begun = True
        # A solver's fraction counts from where it resumed, so its error names the step instead.
        clock.send(replace(event, fraction=None) if event.measure else event)

    def on_audit(event: str, arguments: object) -> None:
        if has_begun and event in _CHANGES_TO_A_FOLDER:
            clock.send(None)

    # As in a real command. Under the fork server, a kill would leak the locks that libraries make.
    multiprocessing.set_start_method("fork", force=True)
    os.chdir(folder)
    sys.addaudithook(on_audit)
    sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    dask.config.set(_SETTINGS | {"temporary-directory": str(folder / "temporary")})
    with progress.listening(on_progress):
        main([*command.split(), *_FLAGS.split()])
