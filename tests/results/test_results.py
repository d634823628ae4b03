import harness
import pytest

from grpo.outputs.folder import phase_seconds
from grpo.results.figures import Results, paces
from grpo.results.report.verdict import bottleneck

TAKING_TURNS = [{"step_seconds": seconds, "completion_tokens": 600} for seconds in (4, 2, 4, 2, 4)]


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_batches_that_are_sampled_together_have_one_pace(count):
    assert paces(TAKING_TURNS[:count], 1) == [{"step_seconds": 3, "tokens_per_second": 200}] * (count - 1)


def test_a_short_run_has_the_pace_of_the_steps_that_it_has():
    assert paces([], 1) == []
    assert paces(TAKING_TURNS[:1], 3) == [{"step_seconds": 4, "tokens_per_second": 150}]


def test_what_no_phase_covers_is_other():
    step = {"step_seconds": 10, "wait_seconds": 4, "train_seconds": 3, "sync_seconds": 1}
    assert phase_seconds(step) == {"wait": 4, "train": 3, "sync": 1, "other": 2}


@pytest.mark.parametrize(
    ("tail", "stragglers", "words"),
    [(1, "wait", "maxStaleness to 1"), (7, "wait", "stragglers to replace"), (7, "replace", "sparePrompts")],
)
def test_the_report_names_the_setting_for_a_wait(tail, stragglers, words):
    step = {"step_seconds": 10, "wait_seconds": 8, "train_seconds": 1, "sync_seconds": 1}
    steps = [step | {"straggler_seconds": tail, "gpu_memory_bytes": None}]
    assert words in bottleneck(
        Results(None, harness.spec(training={"stragglers": stragglers}), {}, steps, [])
    )


@pytest.mark.parametrize(("late", "staleness", "said"), [(8, 4, True), (2, 4, False), (8, 0, False)])
def test_the_report_says_when_many_groups_are_sampled_in_vain(late, staleness, said):
    step = {"step_seconds": 10, "wait_seconds": 3, "train_seconds": 7, "sync_seconds": 0, "late_groups": late}
    spec = harness.spec(training={"stragglers": "replace", "maxStaleness": staleness, "promptsPerStep": 32})
    verdict = bottleneck(Results(None, spec, {}, [step | {"gpu_memory_bytes": None}], []))
    assert verdict.startswith("The update is the limit")
    assert ("20% of the groups were sampled in vain" in verdict) == ("in vain" in verdict) == said


@pytest.mark.parametrize(
    ("prompt", "length", "words"),
    [(7000, 500, "microBatchTokens to 11264"), (7000, 100, "training.gpus"), (100, 4000, "training.gpus")],
)
def test_the_report_says_when_a_long_prompt_is_computed_several_times(prompt, length, words):
    step = {"step_seconds": 10, "wait_seconds": 1, "train_seconds": 8, "sync_seconds": 1}
    steps = [step | {"completion_length": length, "gpu_memory_bytes": 1}]
    spec = harness.spec(sampling={"groupSize": 8}, training={"microBatchTokens": 8192})
    assert words in bottleneck(Results(None, spec, {}, steps, [], longest_prompt=prompt))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "a GPU of its own"),
        ({"weightSync": {"pause": True}}, "training.gpus"),
        ({"inference": {"gpus": 1}}, "training.gpus"),
    ],
)
def test_the_report_says_when_sampling_stretches_the_update(changes, words):
    step = {"step_seconds": 20, "wait_seconds": 0.1, "train_seconds": 19.8, "sync_seconds": 0.1}
    steps = [step | {"completion_length": 600, "gpu_memory_bytes": 1}]
    spec = harness.spec(training={"maxStaleness": 4, "gpus": 1}, **changes)
    assert words in bottleneck(Results(None, spec, {}, steps, []))


@pytest.mark.parametrize(
    ("length", "keeps", "words"),
    [(1200, False, "keepCaches to true"), (1200, True, "a GPU of its own"), (200, False, "a GPU of its own")],
)
def test_the_report_says_when_long_samples_are_read_again_after_each_sync(length, keeps, words):
    step = {"step_seconds": 10, "wait_seconds": 8, "train_seconds": 1, "sync_seconds": 1}
    steps = [step | {"completion_length": length, "gpu_memory_bytes": 1}]
    spec = harness.spec(training={"maxStaleness": 1, "gpus": 1}, weightSync={"keepCaches": keeps})
    assert words in bottleneck(Results(None, spec, {}, steps, []))
