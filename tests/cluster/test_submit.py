import io
import sqlite3

import pytest
import yaml
from harness import ROOT
from operator_.fake_cluster import resource

from grpo.cluster import packing
from grpo.cluster.archive import receive
from grpo.cluster.kubectl import Kubectl
from grpo.cluster.submit import rendered
from grpo.plumbing import archives
from grpo.plumbing.errors import RunError
from grpo.spec import SpecError, load_run, parse_run
from grpo.spec.run import MAX_FILES_BYTES


def packed(run, folder):
    return packing.packed(run, folder).document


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


def test_a_missing_file_is_refused_by_its_field(tmp_path):
    with pytest.raises(SpecError, match=r"^spec\.environments\[0\]\.dataset\.path: .*No such file"):
        packed(run_with("data.jsonl"), tmp_path)


@pytest.mark.parametrize(
    "content",
    [b"x" * (MAX_FILES_BYTES + 1), b"\xff", b"{}\n" * 200_000],
    ids=["large", "binary", "too large once indented"],
)
def test_what_does_not_fit_in_the_spec_goes_into_the_bundle(tmp_path, content):
    (tmp_path / "data.jsonl").write_bytes(content)
    result = packing.packed(run_with("data.jsonl"), tmp_path)
    assert (
        result.bundled == {"data.jsonl": tmp_path / "data.jsonl"} and "files" not in result.document["spec"]
    )
    assert rendered(result.document, None)


def test_a_datasets_files_stay_together(tmp_path):
    (tmp_path / "rows").mkdir()
    (tmp_path / "rows/train.jsonl").write_text("{}")
    (tmp_path / "rows/test.parquet").write_bytes(b"PAR1\xff")
    assert set(packing.packed(run_with("rows"), tmp_path).bundled) == {
        "rows/train.jsonl",
        "rows/test.parquet",
    }


def test_over_a_gibibyte_is_refused(tmp_path):
    (tmp_path / "model").mkdir()
    with (tmp_path / "model/model.safetensors").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(SpecError, match=r"^spec\.model\.name: .*over the limit of 1 GiB; put it on a volume"):
        packed(run_with("/data.jsonl", model={"name": "model"}), tmp_path)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("function", ["r.py:f", "r:f"])
def test_the_modules_that_code_imports_travel_and_no_others(tmp_path, function):
    needed = {
        "r.py": "import json, math\nfrom pkg.sub import thing\ndef f():\n    import late",
        "pkg/__init__.py": "",
        "pkg/sub.py": "from . import near\nfrom .deep.er import x",
        "pkg/near.py": "import importlib; importlib.import_module('named')",
        "pkg/deep/er.py": "",
        "late.py": "",
        "named.py": "",
    }
    write(tmp_path, needed | {"math.py": "", "other.py": "", "pkg/unused.py": ""})
    assert packed(run_with("/data.jsonl", function), tmp_path)["spec"]["files"] == needed


def test_a_module_behind_a_changed_path_travels_or_is_warned_of(tmp_path):
    source = "import pathlib, sys\nsys.path.append(str(pathlib.Path(__file__).parent / 'lib'))\nimport tool\n"
    write(tmp_path, {"r.py": source, "lib/tool.py": "def f():\n    import more", "lib/more.py": ""})
    run, warnings = run_with("/data.jsonl", "r.py:f"), []
    assert set(packed(run, tmp_path)["spec"]["files"]) == {"r.py", "lib/tool.py", "lib/more.py"}
    write(tmp_path, {"r.py": "import only_in_the_image\n" + source})
    packing.packed(run, tmp_path, warnings.append)
    assert "only_in_the_image" in warnings[0] and "spec.include" in warnings[0]


def test_the_specs_own_copy_of_a_module_wins(tmp_path):
    write(tmp_path, {"r.py": "import helper", "helper.py": "import old", "old.py": "", "new.py": ""})
    files = packed(run_with("/data.jsonl", "r.py:f", files={"helper.py": "import new"}), tmp_path)["spec"][
        "files"
    ]
    assert files == {"helper.py": "import new", "r.py": "import helper", "new.py": ""}


def test_included_files_arrive_whole_and_the_bundle_depends_only_on_their_contents(tmp_path):
    write(tmp_path, {"assets/words.txt": "a", "assets/.git/HEAD": "", "assets/check": "#!/bin/sh"})
    (tmp_path / "assets/check").chmod(0o755)
    sqlite3.connect(tmp_path / "facts.db").executescript("CREATE TABLE facts (x)")
    run = run_with("/data.jsonl", include=["assets", "*.db"])
    result = packing.packed(run, tmp_path)
    spec = result.document["spec"]
    assert spec["files"] == {"assets/words.txt": "a"} and set(result.bundled) == {"assets/check", "facts.db"}
    (tmp_path / "facts.db").touch()
    assert packed(run, tmp_path)["spec"]["bundle"] == spec["bundle"]

    archives.pack(result.bundled, stream := io.BytesIO())
    with pytest.raises(SystemExit, match="broke off"):
        receive(tmp_path, io.BytesIO(stream.getvalue()[:-1]), spec["bundle"]["sha256"])
    receive(tmp_path, io.BytesIO(stream.getvalue()), spec["bundle"]["sha256"])
    [stored] = (tmp_path / "archives").iterdir()
    archives.unpack(io.BytesIO(stored.read_bytes()), pod := tmp_path / "pod")
    assert (pod / "facts.db").read_bytes() == (tmp_path / "facts.db").read_bytes()
    assert (pod / "assets/check").stat().st_mode & 0o100
    with pytest.raises(SpecError, match=r"^spec\.include\[0\]: .*No such file"):
        packed(run_with("/data.jsonl", include=["absent"]), tmp_path)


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


def test_a_file_of_the_spec_that_outgrows_a_config_map_once_indented_is_refused(tmp_path):
    with pytest.raises(SpecError, match=r"^spec\.files: .*ConfigMap"):
        rendered(packed(run_with("data.jsonl", files={"data.jsonl": "{}\n" * 200_000}), tmp_path), None)
