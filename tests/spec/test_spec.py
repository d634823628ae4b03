import harness
import pytest
import seeing_model
import yaml
from harness import ROOT, document

from grpo.env.workload import Workload
from grpo.spec import SpecError, load_run, parse_run
from grpo.spec.plan import Role, plan

MINIMAL = """\
apiVersion: grpo.dev/v1alpha1
kind: GRPORun
metadata: {name: run}
spec:
  model: {name: some/model}
  environments:
  - {name: math, dataset: {path: train.jsonl}, rewards: [{builtin: math}]}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        (tmp_path / "run.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_run(tmp_path / "run.yaml", overrides).spec

    return load


@pytest.mark.parametrize(
    "file",
    sorted({*ROOT.glob("examples/*.yaml"), *ROOT.glob("examples/*/run.yaml")}),
    ids=lambda file: f"{file.parent.name}/{file.name}",
)
def test_every_example_is_valid(file, model, tmp_path):
    """The tiny model stands in for the real one, and a row of our own for data on the hub or on a volume."""
    if "images:" in file.read_text():
        model = seeing_model.save(tmp_path / "seeing")
    spec = load_run(file, [f"model.name={model}", "sampling.maxTokens=8", "env.packages=[]"]).spec
    if spec.sandbox_in_use and harness.LACKS_BUBBLEWRAP:
        pytest.skip("needs bubblewrap")
    (tmp_path / "row.jsonl").write_text(
        '{"question": "1 + 1?", "answer": "#### 2", "prompt": "1 + 1?", "reward_model": {"ground_truth": 2}}'
    )
    for teacher in spec.teachers.values():
        teacher.name = str(model)
    for environment in spec.environments:
        for dataset in filter(None, (environment.dataset, environment.eval_dataset)):
            if dataset.path and dataset.path not in spec.files and not (file.parent / dataset.path).exists():
                dataset.path, dataset.config = str(tmp_path / "row.jsonl"), None
    workload = Workload(spec, file.parent, tmp_path, {})
    workload.pool.close()
    assert plan(spec).pods and workload.inputs.max_model_len > 8


def test_a_model_and_an_environment_are_enough(load):
    spec = load(MINIMAL)
    assert (spec.sampling.group_size, spec.algorithm.loss, spec.training.max_staleness) == (8, "dapo", 1)


def test_a_learning_rate_without_a_point_is_a_number(load):
    assert load(MINIMAL + "  training: {learningRate: 3e-6}").training.learning_rate == 3e-6


@pytest.mark.parametrize(
    "content",
    [
        MINIMAL.encode("utf-8-sig"),
        MINIMAL.encode("utf-16"),
        MINIMAL.replace("\n", "\r\n"),
        f"# a title\n---\n{MINIMAL}---\n",
    ],
)
def test_a_file_as_editors_save_it_reads_the_same(load, content):
    assert load(content) == load(MINIMAL)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("  training: {step: 3}", "spec.training.step: unknown field; did you mean steps?"),
        ("  training: {learning_rate: 1}", "did you mean learningRate?"),
        ("  Sampling: {}", "spec.Sampling: unknown field; did you mean sampling?"),
        ("  training: {steps: 0}", "spec.training.steps: Input should be greater than or equal to 1 (got 0)"),
        ("  training: {steps: yes}", "spec.training.steps: must not be true or false"),
        ("  training: {learningRate: .nan}", "spec.training.learningRate"),
        ("  training: 3", "spec.training: must be a mapping with some of: steps"),
        ("  seed: 1\n  seed: 2", "seed is set twice"),
        ("\tseed: 1", "line 8"),
        ("  files: {../x.py: ''}", "spec.files: '../x.py' must be a relative path"),
        ("  files: {a: '', a/b: ''}", "spec.files: 'a/b' clashes"),
        (f"  files: {{a: {'x' * 800_000}}}", "spec.files: 800,000 bytes is over the limit"),
        ("  inference: {maxModelLen: 512}", "spec.inference.maxModelLen: 512 leaves no room"),
        (
            "  - {name: b, dataset: {path: x}, rewards: [{}]}",
            "spec.environments[1].rewards[0]: set exactly one",
        ),
        ("  - {name: b, rewards: [{builtin: math}]}", "spec.environments[1]: dataset is required"),
        ("  - {name: math, dataset: {path: x}, rewards: [{builtin: math}]}", "named 'math'"),
        ("---\nkind: Secret", "must hold one GRPORun"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_named_by_its_path(load, addition, message):
    with pytest.raises(SpecError) as error:
        load(MINIMAL + addition)
    assert message in str(error.value)


def test_a_file_for_another_command_says_which(load):
    with pytest.raises(
        SpecError, match=r"is a GRPOComparison, which is for `grpo compare`; this needs a GRPORun$"
    ):
        load(MINIMAL.replace("GRPORun", "GRPOComparison"))


def test_lora_mode_implies_an_adapter_and_a_learning_rate_to_suit(load):
    training = load(MINIMAL, "weightSync.mode=lora").training
    assert (training.lora.rank, training.lora.alpha, training.learning_rate) == (16, 32, 1e-5)
    assert load(MINIMAL, "training.lora={}", "training.learningRate=1e-6").training.learning_rate == 1e-6
    assert load(MINIMAL).training.lora is None


@pytest.mark.parametrize(
    "flag",
    ["--port", "--port=1", "--port 1", "--max_model_len", "-tp", "--no-async-scheduling", "--tensor-par"],
)
def test_a_vllm_flag_of_ours_is_refused(load, flag):
    with pytest.raises(SpecError, match=r"^spec\.inference\.extraArgs: -\S+ cannot be passed"):
        load(MINIMAL, f"inference.extraArgs=['--enforce-eager', '{flag}']")


def test_overrides_reach_any_field(load):
    spec = load(MINIMAL, "training.steps=5", "spec.environments[0].systemPrompt=a=b", "environments.0.name=x")
    assert (spec.training.steps, spec.environments[0].system_prompt, spec.environments[0].name) == (
        5,
        "a=b",
        "x",
    )


@pytest.mark.parametrize("override", ["steps", "environments[3].name=x", "model.name.x=1", "seed=["])
def test_a_bad_override_is_quoted_back(load, override):
    with pytest.raises(SpecError, match=r"^--set"):
        load(MINIMAL, override)


def test_a_dumped_spec_loads_as_itself(load):
    run = parse_run(document())
    assert load(run.model_dump_json()) == load(yaml.safe_dump(run.model_dump())) == run.spec


def pods(**changes):
    layout = plan(harness.spec(**changes))
    return layout.engine, layout.sync_mode, {pod.name: (pod.roles, pod.gpus) for pod in layout.pods[2:]}


def test_layouts():
    inference, trainer = (Role.INFERENCE,), (Role.TRAINER,)
    assert pods() == ("transformers", "nccl", {"inference-0": (inference, 0), "trainer": (trainer, 0)})
    assert pods(training={"gpus": None}) == ("vllm", "shared", {"trainer": (trainer + inference, 1)})
    assert pods(training={"gpus": 1}, inference={"gpus": 2, "dataParallel": 2, "replicas": 2}) == (
        "vllm",
        "nccl",
        {"inference-0": (inference, 4), "inference-1": (inference, 4), "trainer": (trainer, 1)},
    )


def test_a_trainer_on_several_nodes_has_a_process_for_each_gpu():
    layout = plan(harness.spec(training={"gpus": 2, "nodes": 2}, inference={"gpus": 1}))
    assert [(pod.name, len(pod.roles), pod.first_rank) for pod in layout.pods[-2:]] == [
        ("trainer", 2, 0),
        ("trainer-1", 2, 2),
    ]


def test_the_scorer_starts_only_where_a_frozen_model_needs_it():
    kl = {"algorithm": {"klCoef": 0.1}}
    assert "scorer" not in pods()[2] | pods(**kl, training={"lora": {}})[2]
    assert pods(**kl, training={"gpus": 1})[2]["trainer"][0] == (Role.TRAINER, Role.SCORER, Role.INFERENCE)
    assert pods(**kl, training={"gpus": 1}, scorer={"gpus": 1})[2]["scorer"] == ((Role.SCORER,), 1)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"training": {"gpus": 1}, "weightSync": {"mode": "nccl"}}, "weightSync.mode: NCCL cannot"),
        ({"weightSync": {"mode": "shared"}}, "weightSync.mode"),
        ({"training": {"gpus": 1}, "inference": {"replicas": 2}}, "inference.replicas"),
        ({"training": {"gpus": 2}}, "inference.gpus"),
        ({"inference": {"engine": "vllm"}}, "inference.engine"),
        ({"scorer": {"gpus": 1}}, "scorer.gpus"),
    ],
)
def test_what_cannot_run_is_refused(changes, field):
    with pytest.raises(SpecError, match=f"^spec.{field}"):
        plan(harness.spec(**changes))


TEACHER = {"name": "some/teacher"}
SERVED = TEACHER | {"url": "http://teacher:8000"}
ALONE, UNREWARDED = {"sampling": {"groupSize": 1}}, {"environment": {"rewards": None}}


@pytest.mark.parametrize(
    ("algorithm", "changes", "field"),
    [
        ({}, UNREWARDED, "environments[0]: rewards is required"),
        ({"critic": {}}, {}, "algorithm.critic"),
        ({"advantage": "critic", "critic": {"revision": "a"}}, {}, "algorithm.critic: revision"),
        ({"teacher": SERVED | {"revision": "a"}}, {}, "algorithm.teacher: revision"),
        ({"teacher": TEACHER | {"tokenVariable": "A"}}, {}, "algorithm.teacher: tokenVariable"),
        ({"advantage": "rloo", "scaleRewards": "batch"}, {}, "algorithm.scaleRewards"),
        ({"advantage": "critic", "teacher": TEACHER}, UNREWARDED, "algorithm.advantage"),
        ({"advantage": "critic", "loss": "gspo"}, {}, "algorithm.loss"),
        ({"teacher": TEACHER, "loss": "gspo"}, {}, "algorithm.loss"),
        ({"teacher": TEACHER, "refills": 1}, {}, "algorithm.refills"),
        ({"advantage": "critic", "refills": 1}, ALONE, "algorithm.refills"),
        ({}, ALONE, "sampling.groupSize"),
        ({"advantage": "rloo"}, ALONE, "sampling.groupSize"),
        ({"teacher": TEACHER}, ALONE, "sampling.groupSize"),
        ({"teacher": SERVED}, {"sampling": {"temperature": 0.7}}, "sampling.temperature"),
        ({"teacher": SERVED}, {"scorer": {"gpus": 2}}, "scorer.gpus"),
        ({}, {"scorer": {"gpus": 2}}, "scorer.gpus"),
        ({"teacher": TEACHER}, UNREWARDED | {"evaluation": {"keepBest": True}}, "evaluation.keepBest"),
    ],
)
def test_settings_that_contradict_each_other_are_refused_by_name(algorithm, changes, field):
    with pytest.raises(SpecError) as refusal:
        harness.spec(algorithm=algorithm, **changes)
    assert str(refusal.value).startswith(f"spec.{field}")


def test_a_teacher_brings_the_scorer_only_to_a_run_that_trains():
    def scorers(**changes):
        layout = plan(harness.spec(algorithm={"teacher": TEACHER}, **changes))
        return [(pod.name, pod.gpus) for pod in layout.pods if Role.SCORER in pod.roles]

    assert scorers(training={"gpus": 1}) == [("trainer", 1)]
    assert scorers(training={"gpus": 1}, scorer={"gpus": 4}) == [("scorer", 4)]
    assert scorers(evaluateOnly={}) == scorers(checkSync={}) == []
