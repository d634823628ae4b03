"""Local code is hashed, stays as it was hashed, and sees one copy of each file."""

import contextlib
import sqlite3

import harness
import pytest

import grpo
from grpo.env.replay import CompletionLine, replay
from grpo.env.workload import Workload
from grpo.spec import SpecError


@pytest.fixture
def loaded(model, tmp_path):
    with contextlib.ExitStack() as stack:

        def loaded(on_disk, function="r.py:f", **changes):
            for name, text in on_disk.items():
                (file := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)
            spec = harness.spec(model=model, environment={"rewards": [{"function": function}]}, **changes)
            workload = Workload(spec, tmp_path / "project", tmp_path / "scratch", {})
            stack.callback(workload.pool.close)
            return workload

        yield loaded


def reward(workload):
    [scored] = replay(workload, [("", CompletionLine(row=0, completion=""))], None)
    assert not scored.errors
    return scored.reward


LATE = "def f(completions):\n    from lib import helper\n    return [helper.VALUE]"


@pytest.mark.parametrize("function", ["r.py:f", "r:f"])
def test_an_edit_changes_the_hash_but_not_a_run_that_is_under_way(loaded, tmp_path, function):
    first = loaded({"r.py": LATE, "lib/helper.py": "VALUE = 1", "other.py": ""}, function)
    assert {name for name in first.inputs.hashes if not name.startswith("spec.")} - {"r.py"} == {
        "lib/helper.py"
    }
    (tmp_path / "project/lib/helper.py").write_text("VALUE = 2")
    (tmp_path / "project/r.py").write_text("raise ValueError")
    first.pool.close()  # A new process must still get the old code.
    assert reward(first) == 1
    second = loaded({"r.py": LATE}, function)
    assert (
        reward(second) == 2 and second.inputs.hashes["lib/helper.py"] != first.inputs.hashes["lib/helper.py"]
    )


def test_a_module_behind_a_changed_path_is_hashed(loaded):
    source = "import pathlib, sys\nsys.path.insert(0, str(pathlib.Path(__file__).parents[1] / 'lib'))\n"
    source += "from tool import f"
    workload = loaded({"a/r.py": source, "lib/tool.py": "def f(completions): return [3]"}, "a/r.py:f")
    assert reward(workload) == 3 and "lib/tool.py" in workload.inputs.hashes


def test_the_specs_copy_wins_for_an_import_and_for_a_file_beside_the_code(loaded):
    source = """
import pathlib, helper, kept
def f(completions):
    return [helper.VALUE + kept.VALUE + int(pathlib.Path(__file__).resolve().with_name("n.txt").read_text())]
"""
    on_disk = {"r.py": source, "helper.py": "VALUE = 1", "kept.py": "VALUE = 5", "n.txt": "10"}
    assert reward(loaded(on_disk, files={"helper.py": "VALUE = 100", "n.txt": "1000"})) == 1105


def test_an_included_database_is_hashed_and_lies_in_the_working_directory(loaded, tmp_path):
    source = "import sqlite3\ndef f(completions):\n"
    source += "    return sqlite3.connect('facts.db').execute('SELECT * FROM t').fetchone()"
    hashes = set()
    (tmp_path / "project").mkdir()
    for value in (1, 2):
        script = f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT {value}"
        sqlite3.connect(tmp_path / "project/facts.db").executescript(script)
        workload = loaded({}, files={"r.py": source}, include=["facts.db"])
        assert reward(workload) == value
        hashes.add(workload.inputs.hashes["facts.db (spec.include)"])
    assert len(hashes) == 2
    with pytest.raises(SpecError, match=r"^spec\.include\[0\]: there is no file"):
        loaded({}, files={"r.py": source}, include=["*.sqlite"])


def test_a_packed_run_scores_alike_without_its_folder(loaded, tmp_path):
    here = loaded(
        {"a/r.py": LATE, "a/lib/helper.py": "from top import VALUE", "top.py": "VALUE = 7"}, "a/r.py:f"
    )
    spec = here.spec.model_dump(exclude_unset=True)
    packed = grpo.build(**spec, base=tmp_path / "project", quiet=True).submit(dry_run=True)["spec"]
    [score] = grpo.build(**packed, base=tmp_path / "elsewhere").score([{"row": 0, "completion": ""}])
    assert score.reward == reward(here) == 7
