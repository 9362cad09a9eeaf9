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
