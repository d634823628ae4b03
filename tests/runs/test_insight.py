"""Metrics, trackers, logs, `grpo compare` and `grpo report`, on real runs."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
import urllib3
import yaml
from harness import REWARDS, ROOT, document, grpo, jsonl
from prometheus_client.parser import text_string_to_metric_families
from selenium.webdriver.support.select import Select
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from grpo.results.compare.runner import run_all
from grpo.results.compare.suite import load_comparison
from grpo.results.report.page import render
from grpo.spec import SpecError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("insight")]

MARKUP = '</script><img src=x onerror="document.title=1">'


def test_metrics_trackers_and_json_logs_tell_the_same_steps(start, model, tmp_path):
    tracking = {"wandb": {"project": "tiny"}, "tensorboard": True, "logs": "json"}
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    run = start(document(model, tracking=tracking, training={"steps": 40}), variables=variables)
    run.reaches(3)
    text = urllib3.request("GET", re.search(r"http://\S+/metrics", run.log("trainer"))[0]).data.decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    ours = {sample.name: sample for sample in samples if sample.name.startswith("grpo_")}
    assert all(
        sample.labels.items() >= {"run": "tiny", "role": "trainer"}.items() for sample in ours.values()
    )
    metrics = run.succeeds().rows("metrics")
    assert ours["grpo_reward"].value in [row["reward"] for row in metrics]
    assert (
        ours["grpo_sync_seconds_count"].labels["mode"] == "nccl" and ours["grpo_wait_seconds_total"].value > 0
    )

    board = EventAccumulator(str(run.output / "tensorboard")).Reload()
    assert [each.value for each in board.Scalars("train/reward")] == pytest.approx(
        [row["reward"] for row in metrics]
    )
    assert [each.step for each in board.Scalars("eval/digits/reward")] == [0, 40]
    [history] = run.output.glob("wandb/offline-run-*/*.wandb")
    assert (
        history.read_bytes().count(b"train/environments/digits/rewards/digits") >= 39
    )  # a block's end may split one
    lines = [json.loads(line) for line in run.log("trainer").splitlines() if line.startswith("{")]
    assert [line["reward"] for line in lines if "reward" in line] == [row["reward"] for row in metrics]


@pytest.fixture(scope="module")
def compared(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    (folder / "base").mkdir()
    (folder / "base/rows.jsonl").write_text(jsonl({"prompt": f"{n} {MARKUP}"} for n in range(9)))
    base = document(model, environment={"dataset": {"path": "rows.jsonl"}})
    (folder / "base/run.yaml").write_text(yaml.safe_dump(base))
    variants = {
        "broken": {"model": {"name": "./gone"}},
        "files": {"weightSync": {"mode": "checkpoint"}},
        "idle": {"files": {"rewards.py": REWARDS.replace("/ 8", "* 0")}},
    }
    suite = {
        "kind": "GRPOComparison",
        "base": "base/run.yaml",
        "variants": variants,
        "everyStepChangesWeights": True,
    }
    (folder / "suite.yaml").write_text(yaml.safe_dump(base | suite | {"spec": {"training": {"steps": 5}}}))

    def compare(*options):
        return grpo("compare", folder / "suite.yaml", "--output", folder / "out", *options)

    return SimpleNamespace(output=folder / "out", result=compare(), again=compare)


def test_a_comparison_goes_on_past_failures_and_resumes(compared):
    rows = json.loads((compared.output / "comparison.json").read_text())["variants"]
    assert compared.result.returncode == 1 and "Steady step, s" in compared.result.stdout
    assert "broken: spec.model.name: there is no folder" in compared.result.stderr
    assert rows["idle"]["message"] == "step 1 changed no weight, or its gradient was zero or not finite"
    assert rows["idle"]["weights_changed"] is False
    files = rows["files"]
    assert (files["status"], files["steps"], files["weights_changed"]) == ("Complete", 5, True)
    assert (
        files["eval_after"] > files["eval_before"]
        and files["seconds"] > files["steady_step_seconds"] > files["sync_seconds"] > 0
    )

    again = compared.again("--only=files")
    assert again.returncode == 0 and "0 of 1 variant(s) to run" in again.stdout
    assert json.loads((compared.output / "comparison.json").read_text())["variants"] == rows


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "message"),
    [
        ("summary.json", "}", "", "damaged"),
        (
            "metrics.jsonl",
            r'("step": ?3,.*"grad_norm": ?)[^,]*',
            r"\g<1>0.0",
            "step 3 changed no weight, or its",
        ),
    ],
    ids=["damaged", "moved-by-momentum-alone"],
)
def test_a_variant_with_faulty_outputs_fails_alone(compared, tmp_path, file, pattern, replacement, message):
    def run_one(run, folder):
        shutil.copytree(compared.output / "files", folder)
        if folder.name == "idle":
            (folder / file).write_text(re.sub(pattern, replacement, (folder / file).read_text()))
        return 1.0

    comparison, _, runs = load_comparison(compared.output.parent / "suite.yaml", [])
    rows = run_all(comparison, runs, tmp_path, run_one, print)
    assert rows["files"]["status"] == "Complete"
    assert rows["idle"]["status"] == "Failed" and message in rows["idle"]["message"]


def test_the_report_works_in_a_browser_and_samples_stay_text(compared, browser, tmp_path):
    assert grpo("report", compared.output, "--output", tmp_path / "report.html").returncode == 0
    browser.get((tmp_path / "report.html").as_uri())

    def texts(selector):
        return [each.text for each in browser.find_elements("css selector", selector)]

    assert texts("th[scope=col]") == ["files", "idle"] and "Evaluation on digits" in texts("figcaption")
    assert (
        all("of a step" in verdict for verdict in texts(".verdict"))
        and "teaches nothing" in texts(".warning")[0]
    )
    assert len(texts("article")) == 4 and all(prompt.endswith(MARKUP) for prompt in texts(".prompt"))
    assert not texts("img") and not browser.get_log("browser")

    Select(browser.find_element("id", "step")).select_by_value("2")
    Select(browser.find_element("id", "group")).select_by_value("1")
    browser.find_element("id", "least").send_keys("0.1")
    rows = map(json.loads, (compared.output / "files/samples.jsonl").read_text().splitlines())
    expected = [
        row["reward"] for row in rows if (row["step"], row["group"]) == (2, 1) and row["reward"] >= 0.1
    ]
    assert expected and list(map(float, texts(".sample b"))) == sorted(expected, reverse=True)
    Select(browser.find_element("id", "run")).select_by_value("idle")
    assert texts("#groups") == ["No sample matches."]


def test_the_report_follows_a_row_and_shows_a_conversation_as_turns(compared, browser, tmp_path):
    folder = shutil.copytree(compared.output / "files", tmp_path / "run")
    turns = [{"role": "assistant", "content": "call"}, {"role": "tool", "name": "add", "content": MARKUP}]
    said = {"prompt": [{"role": "user", "content": "ask"}], "messages": turns}
    lines = [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]
    (folder / "samples.jsonl").write_text(jsonl(each | said | {"row": each["group"]} for each in lines))
    (tmp_path / "report.html").write_text(render([folder]))
    browser.get((tmp_path / "report.html").as_uri())

    browser.find_elements("css selector", "article button")[2].click()
    own = [
        [each["reward"] for each in lines if (each["step"], each["group"]) == (step, 2)] for step in (1, 2, 3)
    ]
    titles = [each.text for each in browser.find_elements("css selector", "article h3")]
    assert [each.partition(":")[0] for each in titles] == [
        f"Step {step}" for step in range(1, lines[-1]["step"] + 1)
    ]
    assert [float(each.split()[-1]) for each in titles[:3]] == pytest.approx(
        [sum(each) / 8 for each in own], abs=1e-3
    )
    first = [each.text.split("\n") for each in browser.find_elements("css selector", ".turn")[:3]]
    assert first == [["user", "ask"], ["assistant", "call"], ["tool add", MARKUP]]
    assert not browser.find_elements("css selector", "img") and not browser.get_log("browser")


def test_a_report_names_a_folder_that_is_no_run(tmp_path):
    result = grpo("report", tmp_path, "--output", tmp_path / "report.html")
    assert result.returncode == 2 and "it has no run.json" in result.stderr


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/compare/*.yaml")), ids=lambda file: file.name)
def test_each_suite_loads_and_names_a_faulty_variant(file):
    assert len(load_comparison(file, [])[2]) >= 2
    with pytest.raises(SpecError, match=r"^variants\.[\w-]+: spec\.training\.step: unknown field"):
        load_comparison(file, ["training.step=1"])


def test_a_variant_that_is_left_out_need_not_be_able_to_run():
    file, on_cpu = ROOT / "examples/compare/engines.yaml", ["training.gpus=0"]
    assert list(load_comparison(file, on_cpu, ["transformers"])[2]) == ["transformers"]
    with pytest.raises(SpecError, match="there is no variant vlm; there are transformers, vllm"):
        load_comparison(file, on_cpu, ["vlm"])
