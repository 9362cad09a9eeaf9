import threading
import time

import pytest

from bigridge.engine.pipeline import map_in_order
from bigridge.engine.scratch import scratch_folder


def test_threads_end_before_their_folder_is_removed():
    def write(number):
        time.sleep(0.1 * number)
        (folder / str(number)).mkdir(parents=True)

    with pytest.raises(KeyboardInterrupt), scratch_folder() as folder:  # noqa: PT012
        next(results := map_in_order(write, range(3), 2))
        raise KeyboardInterrupt
    results.close()
    assert not folder.exists()


def test_an_interrupt_while_a_thread_starts_leaves_no_work_running(monkeypatch):
    start, has_begun, finished = threading.Thread.start, threading.Event(), []

    def interrupted(thread):
        start(thread)
        has_begun.wait()
        raise KeyboardInterrupt

    def work(item):
        has_begun.set()
        time.sleep(0.1)
        finished.append(item)

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), scratch_folder():
        list(map_in_order(work, range(3), 2))
    assert finished == [0]
