import inspect
import json
import subprocess
import sys

import harness
import jsonschema
import pytest
import yaml

import grpo
from grpo.api.projects import TEMPLATES


def test_importing_it_loads_nothing_and_using_it_needs_no_torch():
    code = "import sys, grpo; assert 'pydantic' not in sys.modules; [getattr(grpo, name) for name in grpo.__all__]"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert not {{'torch', 'transformers'}} & set(sys.modules)"],
        check=True,
    )


def test_every_call_is_documented():
    methods = [each for name, each in vars(grpo.Run).items() if inspect.isfunction(each) and name[0] != "_"]
    calls = [each for name in grpo.__all__ if inspect.isfunction(each := getattr(grpo, name))]
    page = (harness.ROOT / "docs/python.md").read_text()
    assert len(methods) == 6 and all(
        each.__doc__ and f"{each.__name__}(" in page for each in (*methods, *calls)
    )


def test_a_loaded_run_takes_a_function_in_place_of_its_rewards(model, tmp_path, capsys):
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(harness.document(model)))

    def length(completions, solution):
        return [len(text) + int(answer) for text, answer in zip(completions, solution, strict=True)]

    changes = {"environments[0].rewards": [{"function": length, "weight": 2}], "training.steps": 3}
    run = grpo.load(str(tmp_path / "run.yaml"), changes, quiet=True)
    [score] = run.score([{"row": 5, "completion": "abc"}])
    assert (score.reward, score.rewards, run.spec.training.steps) == (16, {"length": 8}, 3)
    assert "def length" in "".join(run.submit(dry_run=True)["spec"]["files"].values())
    assert capsys.readouterr().out == ""
    with pytest.raises(grpo.SpecError, match=r"^completions\[1\]: completion: "):
        run.score([{"row": 0, "completion": ""}, {"row": 0}])


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_is_valid_for_the_command_and_for_an_editor(template, tmp_path, silent_model):
    file = grpo.init(template, tmp_path)
    schema = tmp_path / file.read_text().partition("\n")[0].removeprefix("# yaml-language-server: $schema=")
    assert schema.read_text() == (harness.ROOT / "schemas" / schema.name).read_text(), "run make generate"
    jsonschema.validate(document := yaml.safe_load(file.read_text()), json.loads(schema.read_text()))
    document["spec"]["training"]["lr"] = 1
    with pytest.raises(jsonschema.ValidationError, match="'lr' was unexpected"):
        jsonschema.validate(document, json.loads(schema.read_text()))
    # The others need their own model's template or a download, and `tests/spec` checks them as examples.
    if template == "code" and harness.LACKS_BUBBLEWRAP:
        pytest.skip("needs bubblewrap")
    if template in ("math", "custom", "code"):
        assert not grpo.load(file, {"model.name": silent_model}, quiet=True).validate().warnings


def test_init_replaces_nothing(tmp_path):
    (tmp_path / "rewards.py").write_text("mine")
    with pytest.raises(grpo.SpecError, match=r"has a rewards\.py already"):
        grpo.init("custom", tmp_path)
    with pytest.raises(grpo.SpecError, match="there are math, tools, custom"):
        grpo.init("../math", tmp_path)
    assert harness.stored(tmp_path) == {tmp_path / "rewards.py": b"mine"}


def test_what_is_no_run_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for run, words in [
        (tmp_path, "has no run.json"),
        (tmp_path / "x", "no such folder"),
        ("absent", "nor such a run"),
    ]:
        for look in (grpo.status, lambda run: list(grpo.logs(run))):
            with pytest.raises(grpo.SpecError, match=words):
                look(run)
    assert not any(tmp_path.iterdir())
