import json

import pytest
from operator_.fake_cluster import RUN, FakeCluster, running

from grpo.clients.messages import Progress
from grpo.spec.status import Alarm, Figures, Images
from grpo_operator.api import ApiError, Ref
from grpo_operator.kueue import FINALIZER
from grpo_operator.settings import Settings

PODS = {"rollout", "env-0", "inference-0", "trainer"}
CLAIM = "PersistentVolumeClaim"
DONE = Progress(phase="complete", step=200, reward=0.5, eval_after=0.75).model_dump_json()


def verdict(cluster):
    return cluster.status["state"], cluster.status["reason"]


def test_a_pass_writes_the_status_once_and_nothing_while_nothing_changes():
    cluster = FakeCluster()
    cluster.reconcile()
    assert cluster.names("Pod") == PODS
    assert [verb for verb, *_ in cluster.writes].count("status") == 1
    cluster.start_pods()
    writes = len(cluster.writes)
    cluster.restart_operator()
    cluster.settle(seconds=3600)
    assert len(cluster.writes) == writes


def test_progress_reaches_the_status_and_survives_a_restart_of_the_rollout_api():
    assert set(Progress.model_fields) - {"total", "last_timeout"} == set(Figures.model_fields)
    cluster = running()
    cluster.progress = Progress(
        phase="training", step=7, reward=1 / 3, tokens_per_second=99.6
    ).model_dump_json()
    assert cluster.settle() == 5
    for cluster.progress in (Progress().model_dump_json(), b"{", b'{"reward": NaN}', b'{"step": -1}', b"[]"):
        cluster.settle()
        assert [cluster.status[key] for key in ("step", "reward", "tokensPerSecond")] == [7, 0.3333, 100]


def test_a_complete_run_keeps_only_its_outputs_and_the_trainers_log():
    cluster = running()
    cluster.exit("trainer", 0, DONE)
    cluster.pod("trainer")["status"]["phase"] = "Running"  # as the kubelet first reports it
    cluster.settle()
    cluster.finish_deletions()
    assert (cluster.status["step"], cluster.status["evalAfter"]) == (200, 0.75)
    assert [(each["type"], each["status"]) for each in cluster.status["conditions"]] == [("Complete", "True")]
    assert (cluster.names("Pod"), cluster.names(CLAIM), cluster.names("Service")) == (
        {"trainer"},
        {"outputs"},
        set(),
    )
    assert cluster.events == [("Normal", "Starting"), ("Normal", "Running"), ("Normal", "Complete")]


@pytest.mark.parametrize("failed", [False, True])
def test_accepted_changes_replace_all_pods_together_and_revive_a_finished_run(failed):
    cluster = running()
    if failed:
        cluster.exit("env-0", 3, "a typo")
        cluster.settle()
        cluster.finish_deletions()
        assert cluster.status["state"] == "Failed"
    old = {cluster.pod(name)["metadata"]["uid"] for name in cluster.names("Pod")}
    cluster.edit(seed=1, acceptChanges="now")
    present = {cluster.pod(name)["metadata"]["uid"] for name in cluster.names("Pod")}
    assert present.isdisjoint(old) if failed else present == old  # Pods that have ended go at once.
    cluster.finish_deletions()
    cluster.start_pods()
    assert cluster.status["state"] == "Running" and "completionTime" not in cluster.status
    assert all(each["status"] == "False" for each in cluster.status["conditions"])
    new = {cluster.pod(name)["metadata"]["uid"] for name in PODS}
    assert not new & old
    cluster.edit(acceptChanges=None)  # The next plain `grpo submit` drops the field.
    assert {cluster.pod(name)["metadata"]["uid"] for name in PODS} == new and cluster.status[
        "state"
    ] == "Running"


def test_the_operator_may_be_killed_after_any_write():
    def story(kill_after):
        cluster = FakeCluster()
        cluster.kill_after = kill_after
        cluster.settle()
        cluster.start_pods()
        cluster.exit("env-0", 1, "boom")
        cluster.settle()
        cluster.settle(seconds=5)
        cluster.start_pods()
        cluster.edit(suspend=True)
        cluster.finish_deletions()
        cluster.edit(suspend=False)
        cluster.start_pods()
        cluster.exit("trainer", 0, DONE)
        cluster.settle()
        cluster.finish_deletions()
        return cluster

    calm = story(None)
    assert (calm.status["state"], calm.status["restarts"]) == ("Complete", 1)
    for write in range(1, len(calm.writes) + 1):
        cluster = story(write)
        assert (cluster.status["state"], cluster.status["restarts"]) == ("Complete", 1)
        assert cluster.objects.keys() == calm.objects.keys()


def test_an_invalid_run_fails_with_a_readable_reason():
    cluster = FakeCluster(files={"a": "", "a/b": ""})
    cluster.settle()
    assert verdict(cluster) == ("Failed", "InvalidSpec") and "spec.files" in cluster.status["message"]
    assert list(cluster.objects) == [RUN]


def test_a_slip_in_an_edit_does_not_end_the_run():
    cluster = running()
    cluster.edit(suspend=True)
    cluster.finish_deletions()
    cluster.refusals["Pod"] = ApiError(422, "no such volume")
    assert cluster.edit(suspend=False) == 10
    assert verdict(cluster) == ("Pending", "InvalidSpec")
    cluster.refusals.clear()
    cluster.settle()
    assert cluster.names("Pod") == PODS


def test_a_quota_is_reported_and_an_outage_is_not():
    cluster = FakeCluster()
    cluster.refusals["Pod"] = ApiError(403, "exceeded quota")
    cluster.settle()
    assert (cluster.status["reason"], cluster.status["message"]) == ("Forbidden", "exceeded quota")
    cluster.refusals["Pod"] = ApiError(503, "unavailable")
    with pytest.raises(ApiError):
        cluster.reconcile()


def test_a_pod_that_exists_already_is_not_made_twice():
    cluster = running()
    before = cluster.pod_ids()
    del cluster.pod("env-0")["metadata"]["labels"]
    cluster.settle()
    assert cluster.pod_ids() == before and verdict(cluster) == ("Running", "Running")


@pytest.mark.parametrize(
    ("kind", "suffix"), [("Secret", "token"), ("ConfigMap", "spec"), (CLAIM, "outputs"), ("Pod", "rollout")]
)
def test_someone_elses_object_is_neither_used_nor_changed(kind, suffix):
    cluster = FakeCluster()
    cluster.store({"kind": kind, "metadata": {"name": f"run-{suffix}", "namespace": "team"}})
    cluster.settle()
    assert verdict(cluster) == ("Pending", "NameConflict")
    assert not [
        write for write in cluster.writes if write[1] == "Pod" or write[1:] == (kind, f"run-{suffix}")
    ]


def test_a_bad_image_is_reported_and_has_a_deadline():
    cluster = FakeCluster(startupDeadlineSeconds=60)
    cluster.settle()
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": cluster.now.isoformat()}
    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "not found"}}
    cluster.set_pod("trainer", "Pending", waiting, conditions=[scheduled])
    assert cluster.settle() == 60
    assert verdict(cluster) == ("Pending", "ImagePullFailed")
    cluster.settle(seconds=60)
    assert (
        verdict(cluster) == ("Failed", "StartupDeadlineExceeded") and "not found" in cluster.status["message"]
    )


def test_crashes_back_off_are_counted_and_then_fail_the_run():
    cluster = running(backoffLimit=3)
    for restarts, delay in enumerate([5, 10, 20], 1):
        before = cluster.pod_ids()
        cluster.exit("env-0", 1, "Traceback\nKeyError: 'x'\n")
        cluster.settle()
        cluster.settle(seconds=delay - 1)
        assert cluster.pod_ids() == before and cluster.status["restarts"] == restarts
        assert verdict(cluster) == ("Restarting", "Crashed")
        cluster.settle(seconds=1)
        assert dict(cluster.pod_ids().items() - before.items()).keys() == {"env-0"}
        cluster.start_pods()
    cluster.exit("env-0", 1, "Traceback\nKeyError: 'x'\n")
    cluster.settle()
    assert verdict(cluster) == ("Failed", "BackoffLimitExceeded")
    assert cluster.status["message"] == (
        "run-env-0 exited with code 1: KeyError: 'x' (after 3 restarts with no new checkpoint)"
    )


def crash_after(cluster, committed):
    cluster.progress = Progress(phase="training", step=committed + 1, committed=committed).model_dump_json()
    cluster.settle()
    cluster.exit("env-0", 1, "KeyError: 'x'")
    cluster.settle()
    cluster.settle(seconds=5)
    cluster.start_pods()


def test_a_new_checkpoint_gives_back_the_restarts_and_the_short_delay():
    cluster = running(backoffLimit=1)
    for committed in range(50, 550, 50):
        crash_after(cluster, committed)
        assert verdict(cluster) == ("Running", "Running")
    assert (cluster.status["restarts"], cluster.status["restartsSinceCheckpoint"]) == (10, 1)


def test_reaching_a_lost_checkpoint_again_gives_no_restart_back():
    cluster = running(backoffLimit=1)
    crash_after(cluster, 100)
    cluster.progress = Progress(phase="training", step=51, committed=50).model_dump_json()
    cluster.settle()
    crash_after(cluster, 100)
    assert verdict(cluster) == ("Failed", "BackoffLimitExceeded") and cluster.status["committed"] == 100


@pytest.mark.parametrize("pod", sorted(PODS))
def test_a_lost_pod_alone_comes_back_uncounted(pod):
    cluster = running(backoffLimit=0)
    before = cluster.pod_ids()
    cluster.remove(Ref.of(cluster.pod(pod)))
    cluster.settle()
    assert dict(cluster.pod_ids().items() - before.items()).keys() == {pod}
    assert verdict(cluster) == ("Starting", "Starting")


@pytest.mark.parametrize(
    "status",
    [
        {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]},
        {"reason": "Terminated", "message": "the node shuts down"},
        {"why": "ContainerStatusUnknown"},
    ],
)
def test_a_disruption_is_not_a_crash(status):
    cluster = running(backoffLimit=0)
    before = cluster.pod_ids()
    cluster.exit("trainer", 137, **status)
    cluster.settle()
    cluster.settle(seconds=5)
    assert cluster.pod_ids()["trainer"] != before["trainer"] and cluster.status["restarts"] == 0


def test_giving_up_on_a_peer_that_waits_for_a_node_is_not_a_crash():
    cluster = FakeCluster(backoffLimit=0)
    cluster.settle()
    cluster.exit("env-0", 1, "waited 1800 s")
    cluster.settle(seconds=1800)
    assert verdict(cluster) == ("Restarting", "Disrupted")


@pytest.mark.parametrize("pod", sorted(PODS))
@pytest.mark.parametrize("code", [0, 1, 2, 3, 137, 143])
def test_every_exit_ends_in_a_retry_or_a_verdict(pod, code):
    cluster = running()
    before = cluster.pod_ids()
    cluster.exit(pod, code, "the last line")
    cluster.settle()
    cluster.settle(seconds=5)
    if code == 3:
        assert (cluster.status["state"], cluster.status["message"]) == ("Failed", f"run-{pod}: the last line")
    elif (pod, code) == ("trainer", 0):
        assert cluster.status["state"] == "Complete"
    else:
        assert cluster.pod_ids()[pod] != before[pod] and cluster.status["restarts"] == 1


def test_the_fatal_error_is_the_one_reported():
    cluster = running(backoffLimit=0)
    cluster.exit("rollout", 1, "an effect")
    cluster.exit("trainer", 3, "the cause")
    cluster.settle()
    assert cluster.status["message"] == "run-trainer: the cause"


@pytest.mark.parametrize("code", [0, 3])
def test_a_finished_run_never_gets_children_again(code):
    cluster = running()
    cluster.exit("trainer", code)
    cluster.settle()
    state = cluster.status["state"]
    for ref in [ref for ref in cluster.objects if ref != RUN]:
        cluster.remove(ref)
    cluster.edit(suspend=True)
    cluster.edit(suspend=False)
    assert list(cluster.objects) == [RUN] and cluster.status["state"] == state


def test_a_resume_waits_for_every_old_pod_and_restarts_the_deadline():
    cluster = running(activeDeadlineSeconds=100)
    cluster.settle(seconds=90)
    cluster.edit(suspend=True)
    assert cluster.status["state"] == "Suspending" and cluster.status["conditions"] == []
    cluster.remove(Ref.of(cluster.pod("env-0")))
    cluster.edit(suspend=False)
    assert cluster.names("Pod") == PODS - {"env-0"} and verdict(cluster) == ("Pending", "PodsStopping")
    assert cluster.finish_deletions() == 100
    assert cluster.names("Pod") == PODS
    cluster.settle(seconds=100)
    assert verdict(cluster) == ("Failed", "DeadlineExceeded") and not cluster.names("Pod")


def test_nothing_is_created_for_a_run_that_is_being_deleted():
    cluster = running()
    cluster.run["metadata"]["deletionTimestamp"] = cluster.now.isoformat()
    for ref in [ref for ref in cluster.objects if ref != RUN]:
        cluster.remove(ref)
    cluster.settle()
    assert list(cluster.objects) == [RUN]


@pytest.mark.parametrize("ttl", [0, 60])
def test_ttl_runs_from_the_finish(ttl):
    cluster = running(ttlSecondsAfterFinished=ttl)
    cluster.exit("trainer", 0, DONE)
    assert cluster.settle(seconds=500) == (ttl or None)
    cluster.settle(seconds=ttl)
    assert RUN not in cluster.objects


def test_an_upgrade_of_the_operator_replaces_no_pod_and_keeps_the_runs_images():
    cluster = running()
    before, image = cluster.pod_ids(), cluster.pod("trainer")["spec"]["containers"][0]["image"]
    cluster.restart_operator(Settings(images=Images(cpu="new", gpu="new"), userId=5))
    cluster.remove(Ref.of(cluster.pod("trainer")))
    cluster.start_pods()
    assert dict(cluster.pod_ids().items() - before.items()).keys() == {"trainer"}
    assert cluster.pod("trainer")["spec"]["containers"][0]["image"] == image
    cluster.edit(suspend=True)
    cluster.finish_deletions()
    cluster.edit(suspend=False)
    assert cluster.pod("trainer")["spec"]["containers"][0]["image"] == "new"


def test_a_trainer_that_finishes_just_as_steps_are_raised_runs_on():
    cluster = running()
    cluster.exit("trainer", 0, DONE)
    cluster.edit(training={"steps": 300})
    assert "completionTime" not in cluster.status and "status" not in cluster.pod("trainer")
    assert "steps: 300" in json.dumps(cluster.child("ConfigMap", "spec"))


def test_scaling_down_removes_the_replica_and_its_cache():
    cluster = running(inference={"gpus": 1, "replicas": 2})
    assert "inference-1-cache" in cluster.names(CLAIM)
    before = cluster.pod_ids()
    cluster.edit(inference={"gpus": 1})
    cluster.finish_deletions()
    assert cluster.pod_ids() == {name: before[name] for name in PODS}
    assert cluster.names(CLAIM) == {"outputs", "ledger", "inference-0-cache"}


def test_a_new_token_replaces_every_pod():
    cluster = running()
    before = cluster.pod_ids()
    cluster.remove(Ref.of(cluster.child("Secret", "token")))
    cluster.settle()
    cluster.finish_deletions()
    assert cluster.names("Pod") == PODS and not cluster.pod_ids().items() & before.items()


def test_a_retained_volume_is_taken_over_by_the_next_run_of_its_name():
    cluster = running()
    cluster.exit("trainer", 3)
    cluster.settle()
    cluster.edit(storage={"retain": True})
    claim = cluster.child(CLAIM, "outputs")
    assert "ownerReferences" not in claim["metadata"] and cluster.status["outputs"]["retained"]
    for ref in [ref for ref in cluster.objects if ref != Ref.of(claim)]:
        cluster.remove(ref)
    cluster.add_run()
    cluster.settle()
    assert cluster.child(CLAIM, "outputs")["metadata"]["uid"] == claim["metadata"]["uid"]
    assert cluster.names("Pod") == PODS


def test_pods_that_kueue_preempts_are_replaced_once_they_have_stopped():
    cluster = running(queueName="research")
    before = cluster.pod_ids()
    for name in PODS:
        cluster.pod(name)["metadata"] |= {
            "finalizers": [FINALIZER],
            "deletionTimestamp": cluster.now.isoformat(),
        }
    cluster.settle()
    assert cluster.pod_ids() == before
    cluster.finish_deletions()
    assert cluster.names("Pod") == PODS and not cluster.pod_ids().items() & before.items()
    assert cluster.status["restarts"] == 0


def test_the_default_that_a_newer_crd_fills_in_replaces_no_queued_pod():
    cluster = running(queueName="research")
    before = cluster.pod_ids()
    cluster.edit(inference={"replicas": 1})
    cluster.settle()
    assert cluster.pod_ids() == before


def test_ttl_removes_an_invalid_run_too():
    cluster = FakeCluster(files={"a": "", "a/b": ""}, ttlSecondsAfterFinished=60)
    assert cluster.settle() == 60
    cluster.settle(seconds=60)
    assert not cluster.objects


def test_a_failing_init_container_is_named_and_counted():
    cluster = running(backoffLimit=0)
    init = {"name": "mesh", "state": {"terminated": {"exitCode": 2}}}
    cluster.set_pod("env-0", "Failed", {"waiting": {}}, initContainerStatuses=[init])
    cluster.settle()
    assert verdict(cluster) == ("Failed", "BackoffLimitExceeded")
    assert "init container mesh exited with code 2" in cluster.status["message"]


def test_one_fault_does_not_hide_another():
    cluster = FakeCluster()
    cluster.settle()
    cluster.set_pod("env-0", "Pending", {"waiting": {"reason": "ErrImagePull", "message": "no image"}})
    cluster.set_pod(
        "trainer", "Pending", conditions=[{"type": "PodScheduled", "status": "False", "message": "no GPU"}]
    )
    cluster.settle()
    assert "no image" in cluster.status["message"] and "no GPU" in cluster.status["message"]


def test_an_alarm_is_a_condition_and_an_event_until_it_clears():
    cluster = running()
    alarm = Alarm(type="NotLearning", reason="Truncated", message="raise maxTokens")
    for alarms, holds in (([alarm], "True"), ([], "False")):
        cluster.progress = Progress(phase="training", step=3, alarms=alarms).model_dump_json()
        cluster.settle()
        assert [(each["type"], each["status"]) for each in cluster.status["conditions"]] == [
            ("NotLearning", holds)
        ]
    assert cluster.events.count(("Warning", "Truncated")) == 1


def test_a_trainers_pods_restart_together_and_count_once():
    cluster = running(training={"nodes": 2})
    cluster.exit("trainer-1", 1, "boom")
    cluster.exit("trainer", 4, "the trainer's rank 1 has ended")
    cluster.settle()
    assert (cluster.status["state"], cluster.status["restarts"]) == ("Restarting", 1)
    assert cluster.child(CLAIM, "outputs")["spec"]["accessModes"] == ["ReadWriteMany"]


@pytest.mark.parametrize("queued", [False, True])
def test_a_pod_on_a_lost_node_is_removed_by_force_once_it_is_overdue_and_is_no_crash(queued):
    cluster = running(training={"nodes": 2}, backoffLimit=0, **{"queueName": "research"} if queued else {})
    before = cluster.pod_ids()
    cluster.pod("trainer-1")["metadata"]["finalizers"] = [FINALIZER] if queued else []
    cluster.exit("trainer", 4, "the trainer's rank 1 has ended")
    cluster.evict("trainer-1")
    cluster.settle(seconds=129)
    assert cluster.pod_ids()["trainer-1"] == before["trainer-1"]
    cluster.settle(seconds=1)
    cluster.start_pods()
    assert dict(cluster.pod_ids().items() - before.items()).keys() == {"trainer", "trainer-1"}
    assert (cluster.status["state"], cluster.status["restarts"]) == ("Running", 0)
    assert [each["reason"] for each in cluster.status["failures"]] == ["Disrupted"] * 2


def test_a_lost_node_does_not_hold_up_a_suspension_and_no_other_eviction_is_forced():
    cluster = running()
    cluster.evict("env-0", reason="EvictionByEvictionAPI")
    cluster.edit(suspend=True)
    assert cluster.evict("trainer") == 130
    cluster.settle(seconds=3600)
    assert cluster.names("Pod") == PODS - {"trainer"}


@pytest.mark.parametrize("queued", [False, True])
def test_pods_from_before_the_short_tolerations_stay_and_a_queued_group_keeps_its_shape(queued):
    def short(name):
        return [each for each in cluster.pod(name)["spec"]["tolerations"] if "tolerationSeconds" in each]

    cluster = running(**{"queueName": "research"} if queued else {})
    before = cluster.pod_ids()
    for name in PODS:
        cluster.pod(name)["spec"]["tolerations"] = []
    cluster.remove(Ref.of(cluster.pod("trainer")))
    cluster.settle()
    assert dict(cluster.pod_ids().items() - before.items()).keys() == {"trainer"}
    assert len(short("trainer")) == (0 if queued else 2)


def test_a_collective_that_fails_on_every_node_is_one_crash_each_time():
    cluster = running(training={"nodes": 4}, backoffLimit=2)
    for restarts in (1, 2):
        for name in ("trainer", "trainer-1", "trainer-2", "trainer-3"):
            cluster.exit(name, 134, "NCCL error: remote process exited or there was a network error")
        cluster.settle()
        cluster.settle(seconds=10)
        cluster.start_pods()
        assert (cluster.status["state"], cluster.status["restarts"]) == ("Running", restarts)
