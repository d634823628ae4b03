"""The tasks whose leases a heartbeat renews, as a worker's threads end them."""

import time
from concurrent.futures import ThreadPoolExecutor

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Task
from grpo.spec.plan import Role


def test_tasks_that_end_together_take_only_their_own_leases(monkeypatch):
    # A comparison of tasks runs Python code, during which another thread may go on.
    monkeypatch.setattr(Task, "__eq__", lambda one, other: time.sleep(0.001) or one.slot == other.slot)
    heartbeat = Heartbeat(None, Role.ENV, 10)
    tasks = [Task(attempt=1, kind="train", step=1, slot=slot, tries=0) for slot in range(16)]
    heartbeat.tasks += tasks
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(heartbeat.stop_renewing, tasks[1::2]))
    assert [each.slot for each in heartbeat.tasks] == list(range(0, 16, 2))
