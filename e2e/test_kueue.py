"""Pod groups under a real Kueue. Skipped on a cluster without one."""

import pytest
from cluster import NAMESPACE, apply, eventually, get, kubectl


def kueue_object(kind, **spec):
    return {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": kind,
        "metadata": {"name": NAMESPACE},
        "spec": spec,
    }


def set_queue(stop_policy):
    quotas = [{"name": "cpu", "nominalQuota": 1}, {"name": "memory", "nominalQuota": "8Gi"}]
    group = {"coveredResources": ["cpu", "memory"], "flavors": [{"name": NAMESPACE, "resources": quotas}]}
    apply(kueue_object("ClusterQueue", namespaceSelector={}, resourceGroups=[group], stopPolicy=stop_policy))


def holds_quota():
    return get("clusterqueue", NAMESPACE)["status"]["reservingWorkloads"] > 0


@pytest.fixture(scope="module", autouse=True)
def queue():
    if not get("crd/clusterqueues.kueue.x-k8s.io"):
        pytest.skip("the cluster has no Kueue")
    apply(kueue_object("ResourceFlavor"))
    apply(kueue_object("LocalQueue", clusterQueue=NAMESPACE))
    yield
    kubectl("delete", "localqueue,clusterqueue,resourceflavor", NAMESPACE, "--timeout=60s")


def test_a_run_is_admitted_evicted_suspended_and_completed(start):
    set_queue("Hold")
    run = start("queued", reward="slow", queueName=NAMESPACE, training={"steps": 40, "promptsPerStep": 1})
    run.wait(state="Queued")
    set_queue("None")
    run.wait_for_progress()
    assert holds_quota()

    before = run.pod_ids()
    kubectl("delete", "pod/queued-env-0", "--timeout=60s")
    eventually(lambda: len(run.pod_ids()) == 4)
    run.wait(state="Running")
    assert len(run.pod_ids().items() & before.items()) == 3

    set_queue("HoldAndDrain")
    eventually(
        lambda: len(ids := run.pod_ids()) == 4 and not ids.items() & before.items() and not holds_quota()
    )
    run.wait(state="Queued")
    set_queue("None")
    run.wait_for_progress()

    run.edit(suspend=True)
    run.wait(state="Suspended")
    run.edit(suspend=False, env={"replicas": 2})
    run.wait_for_progress()
    for worker in ("env-0", "env-1"):
        run.execute(worker, "touch", "/tmp/hurry")
    assert run.wait(state="Complete")["restarts"] == 0
    eventually(lambda: not run.pod_ids() and not holds_quota())


def test_deleting_a_waiting_run_leaves_nothing_in_the_queue(start):
    set_queue("Hold")
    run = start("waiting", queueName=NAMESPACE)
    run.wait(state="Queued")
    eventually(lambda: get("clusterqueue", NAMESPACE)["status"]["pendingWorkloads"] == 1)
    run.delete()
    eventually(
        lambda: not run.pod_ids() and get("clusterqueue", NAMESPACE)["status"]["pendingWorkloads"] == 0
    )
