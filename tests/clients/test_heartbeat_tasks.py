"""The tasks whose leases a heartbeat renews, as a worker's threads end them."""

import threading

from grpo.clients.heartbeat import Heartbeat
from grpo.clients.messages import Task
from grpo.spec.plan import Role


def test_a_task_can_end_while_another_is_being_looked_for(monkeypatch):
    heartbeat = Heartbeat(None, Role.ENV, 10)
    heartbeat.tasks += [Task(attempt=1, kind="train", step=1, slot=slot, tries=0) for slot in range(3)]
    first, second, _ = heartbeat.tasks
    other = threading.Thread(target=heartbeat.stop_renewing, args=[first])

    def equal_after_a_switch_of_threads(one, another):
        if other.ident is None:
            other.start()
            other.join(0.2)
        return one.slot == another.slot

    monkeypatch.setattr(Task, "__eq__", equal_after_a_switch_of_threads)
    heartbeat.stop_renewing(second)
    other.join()
    assert [each.slot for each in heartbeat.tasks] == [2]
