import threading
from concurrent.futures import CancelledError

import pytest

from wavescale.common.threads import thread_map


def test_results_keep_their_order_and_items_are_not_read_ahead():
    together, finished = threading.Barrier(3, timeout=30), []

    def items():
        for item in range(12):
            assert item - len(finished) < 3
            yield item

    def work(item):
        together.wait()
        finished.append(item)
        return -item

    assert thread_map(work, items(), 3) == [-item for item in range(12)]


@pytest.mark.parametrize("caller_fails", [True, False])
def test_the_first_error_cancels_the_rest_and_is_the_one_raised(caller_fails):
    caller, together = threading.current_thread(), threading.Barrier(2, timeout=30)
    cancelled, begun = threading.Event(), []

    def work(item):
        begun.append(item)
        together.wait()
        if (threading.current_thread() is caller) == caller_fails:
            raise KeyboardInterrupt
        assert cancelled.wait(30)
        raise CancelledError

    with pytest.raises(KeyboardInterrupt):
        thread_map(work, range(9), 2, cancelled.set)
    assert sorted(begun) == [0, 1] and cancelled.is_set()
