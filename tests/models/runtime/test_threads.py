import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.polling import wait_until
from models.runtime.threads import ThreadBudget, map_in_order


@given(st.integers(0, 40), st.integers(1, 4))
def test_map_in_order_keeps_the_order_and_bounds_pending_items(item_count, thread_count):
    started, results = [], []
    for index, result in enumerate(
        map_in_order(lambda item: started.append(item) or -item, range(item_count), thread_count)
    ):
        assert len(started) <= index + 1 + 2 * thread_count
        results.append(result)
    assert results == [-item for item in range(item_count)]


def test_one_field_uses_all_threads_and_concurrent_fields_divide_them():
    budget = ThreadBudget(8)
    with budget.acquire_slot():
        assert budget.threads_per_session == 8
        with budget.acquire_slot():
            assert budget.threads_per_session * budget.max_concurrency == 8
        wait_until(lambda: budget.threads_per_session == 8)


@pytest.mark.parametrize("thread_count", [1, 2])
def test_stop_iteration_in_a_mapped_function_does_not_truncate_the_result(thread_count):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(ThreadBudget(thread_count).map(next, [iter([1]), iter([]), iter([3])]))
