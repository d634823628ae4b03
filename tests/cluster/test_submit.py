import pytest
import yaml
from harness import ROOT
from operator_.fake_cluster import resource

from grpo.cluster.kubectl import Kubectl
from grpo.cluster.submit import packed, rendered
from grpo.plumbing.errors import RunError
from grpo.spec import SpecError, load_run, parse_run
from grpo.spec.run import MAX_FILES_BYTES


def run_with(path, function="package.module:f", **spec):
    rewards = [{"function": function}]
    environment = {"name": "e", "dataset": {"path": path}, "evalDataset": {"path": path}, "rewards": rewards}
    return parse_run(resource(environments=[environment], **spec))


def test_local_files_are_packed_and_nothing_else_is_added(tmp_path):
    (tmp_path / "specs").mkdir()
    (tmp_path / "data.jsonl").write_bytes(b"{}\r\n")
    (tmp_path / "specs/r.py").write_text("def f(): ...")
    run = run_with("../data.jsonl", "./r.py:f", training={"learningRate": "1e-6"})
    spec = packed(run, tmp_path / "specs")["spec"]
    assert spec["files"] == {"_parent/data.jsonl": "{}\r\n", "r.py": "def f(): ..."}
    assert spec["environments"][0]["evalDataset"] == {"path": "_parent/data.jsonl"}
    assert spec["environments"][0]["rewards"] == [{"function": "r.py:f"}]
    assert spec["training"] == {"learningRate": 1e-6} and "seed" not in spec


def test_tools_templates_and_scripts_travel_and_remote_data_does_not():
    for name, files in [
        ("tools", {"train.csv", "test.csv", "calculator.py", "template.jinja"}),
        ("atropos", {"sums.py"}),
    ]:
        file = ROOT / "examples" / name / "run.yaml"
        assert set(packed(load_run(file), file.parent)["spec"]["files"]) == files
    for path in ("team/data", "s3://bucket/rows.csv"):
        assert "files" not in packed(run_with(path), ROOT)["spec"]


def test_a_glob_and_a_list_of_shards_travel(tmp_path):
    for name in ("a-1.jsonl", "a-2.jsonl", "b.csv", "other.jsonl"):
        (tmp_path / name).write_text(name)
    spec = packed(run_with(["./a-*.jsonl", "b.csv", "s3://bucket/c-*.parquet"]), tmp_path)["spec"]
    assert set(spec["files"]) == {"a-1.jsonl", "a-2.jsonl", "b.csv"}
    assert spec["environments"][0]["dataset"]["path"] == ["a-*.jsonl", "b.csv", "s3://bucket/c-*.parquet"]


def test_absolute_paths_and_files_of_the_spec_are_left_alone(tmp_path):
    spec = packed(run_with("/data/train.jsonl", "r.py:f", files={"r.py": "inline"}), tmp_path)["spec"]
    assert spec["files"] == {"r.py": "inline"}


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "No such file"), (b"x" * (MAX_FILES_BYTES + 1), "716,801 bytes"), (b"\xff", "not UTF-8")],
    ids=["missing", "large", "binary"],
)
def test_a_file_that_cannot_travel_is_refused_by_its_field(tmp_path, content, words):
    if content is not None:
        (tmp_path / "data.jsonl").write_bytes(content)
    with pytest.raises(SpecError, match=rf"^spec\.environments\[0\]\.dataset\.path: .*{words}"):
        packed(run_with("data.jsonl"), tmp_path)


def test_a_local_model_is_refused(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(SpecError, match=r"^spec\.model\.name"):
        packed(run_with("/data.jsonl", model={"name": "model"}), tmp_path)


def test_render_prints_every_kind_in_the_namespace(tmp_path):
    children = list(yaml.safe_load_all(rendered(packed(run_with("/data.jsonl"), tmp_path), "other")))
    assert {child["metadata"]["namespace"] for child in children} == {"other"}
    assert {child["kind"] for child in children} == {
        "ConfigMap",
        "NetworkPolicy",
        "PersistentVolumeClaim",
        "Pod",
        "Secret",
        "Service",
    }


def test_a_missing_kubectl_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RunError, match="needs kubectl"):
        Kubectl()("version")


def test_a_file_that_outgrows_a_config_map_once_indented_is_refused(tmp_path):
    (tmp_path / "data.jsonl").write_text("{}\n" * 200_000)
    with pytest.raises(SpecError, match=r"^spec\.files: .*ConfigMap"):
        packed(run_with("data.jsonl"), tmp_path)
