import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import until

from grpo.scorer.batcher import Batcher


def calls_behind_a_busy_model(together, later):
    """The first call holds the model until all the later ones wait for it."""
    seen, go_on = [], threading.Event()

    def compute(items):
        seen.append(sorted(items))
        go_on.wait()
        return [10 // each for each in items]

    batcher = Batcher(compute, together)
    with ThreadPoolExecutor(4) as threads:
        first = threads.submit(batcher, [10])
        until(lambda: seen, "the first call")
        others = [threads.submit(batcher, each) for each in later]
        until(lambda: len(batcher._waiting) == len(later), "the later calls")
        go_on.set()
    assert first.result() == [1]
    return seen[1:], others


@pytest.mark.parametrize(("together", "expected"), [(True, [[1, 2, 5]]), (False, [[1, 2], [5]])])
def test_each_caller_gets_the_results_of_its_own_items(together, expected):
    seen, calls = calls_behind_a_busy_model(together, [[2, 1], [5]])
    assert sorted(seen) == expected and [each.result() for each in calls] == [[5, 10], [2]]


def test_an_error_reaches_all_the_callers_that_it_cost_a_result():
    _, calls = calls_behind_a_busy_model(True, [[0], [5]])
    assert all(isinstance(each.exception(), ZeroDivisionError) for each in calls)
