"""`grpo run` and the commands around it, on a task that only an image can tell the answer to."""

import json

import datasets
import pytest
import seeing_model
import torch
from harness import document, grpo, lines, warm_grpo
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText

REWARD = """
def kind(completions, solution):
    return [sum(map(getattr(str, wanted), text)) for text, wanted in zip(completions, solution)]
"""


def experiment(folder, model, **changes):
    """A red picture asks for digits, and a blue one for capitals. A second environment has text alone."""
    images = [Image.new("RGB", (16, 16), (250 - n, 0, 0) if n % 2 else (0, 0, 250 - n)) for n in range(16)]
    columns = {"prompt": ["<image>?"] * 16, "image": images, "answer": ["isupper", "isdigit"] * 8}
    datasets.Dataset.from_dict(columns).to_parquet(file := str(folder / "rows.parquet"))
    task = {"name": "colours", "weight": 7, "rewards": [{"function": "kind.py:kind"}]}
    task |= {"dataset": {"path": file}, "evalDataset": {"path": file}}
    resource = document(
        model, {"evalDataset": None}, files={"kind.py": REWARD}, sampling={"maxTokens": 1}, **changes
    )
    resource["spec"]["environments"].append(task)
    return resource


def changed(before, after):
    old, new = (AutoModelForImageTextToText.from_pretrained(each).state_dict() for each in (before, after))
    return {
        "text" if "language_model" in name or "text_model" in name or "lm_head" in name else "tower"
        for name in old
        if not torch.equal(old[name], new[name])
    }


def test_a_run_learns_from_images_through_kills_and_its_outputs_show_them(start, tmp_path, request):
    model = seeing_model.save(tmp_path / "model", "qwen2_5_vl")
    training = {"steps": 30, "promptsPerStep": 8, "learningRate": 2e-3}
    run = start(experiment(tmp_path, model, training=training, checkpoint={"everySteps": 4}))
    run.reaches(6)
    for role in ("rollout", "trainer"):
        run.role(role).kill()
    assert run.succeeds().summary()["eval_after"] > 0.7  # A model that cannot see gets 0.5 at most.
    assert max(row["logprob_diff"] for row in run.rows("metrics")) < 1e-4
    assert changed(model, run.output / "final_model") == {"text"}

    samples = run.rows("samples")
    assert {(row["environment"], len(row.get("images", ()))) for row in samples} == {
        ("colours", 1),
        ("digits", 0),
    }
    shown = next(row for row in samples if row.get("images"))
    assert (
        Image.open(run.output / shown["images"][0]).getpixel((0, 0))[2 * (shown["row"] % 2 == 0)]
        == 250 - shown["row"]
    )
    assert len([each for each in run.output.glob(".*/**/images/*") if each.is_dir()]) in (1, 2)
    assert grpo("report", run.output, "--output", tmp_path / "page.html").returncode == 0
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") == 16
    scored = grpo("score", run.output.parent / "run.yaml", run.output / "samples.jsonl", "--json")
    assert [json.loads(line)["reward"] for line in scored.stdout.splitlines()] == [
        row["reward"] for row in samples
    ]
    browser = request.getfixturevalue("browser")  # Without Chromium, only the rest is skipped.
    browser.get((tmp_path / "page.html").as_uri())
    shown = browser.find_elements("css selector", "article img")
    assert (
        shown and all(each.get_property("naturalWidth") for each in shown) and not browser.get_log("browser")
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "changes", "parts"),
    [
        ("idefics3", {"weightSync": {"mode": "lora"}, "algorithm": {"klCoef": 0.01}}, {"text"}),
        (
            "gemma3",
            {
                "images": {"trainTower": True},
                "weightSync": {"mode": "checkpoint"},
                "algorithm": {"advantage": "critic", "klCoef": 0.01},
            },
            {"text", "tower"},
        ),
    ],
    ids=["lora", "tower"],
)
def test_a_checkpoint_is_exported_and_evaluated_as_it_was_trained(
    start, tmp_path, model_type, changes, parts
):
    model, training = seeing_model.save(tmp_path / "model", model_type), {"steps": 3, "promptsPerStep": 8}
    resource = experiment(tmp_path, model, training=training, **changes)
    run = start(resource).succeeds()
    assert max(row["logprob_diff"] for row in run.rows("metrics")) < 1e-4
    assert changed(model, run.output / "final_model") == parts
    assert warm_grpo("export", run.output / "checkpoints/step_3", tmp_path / "exported").returncode == 0
    torch.testing.assert_close(
        *(
            load_file(each / "model.safetensors")
            for each in (tmp_path / "exported", run.output / "final_model")
        )
    )
    weights = run.output / ("final_adapter" if parts == {"text"} else "checkpoints/step_3")
    evaluated = start(resource, "--model", weights, name="eval", command="eval").succeeds()
    said = [
        [(row["completion"], row["images"]) for row in lines(each.output / "eval_samples.jsonl")[-16:]]
        for each in (run, evaluated)
    ]
    assert said[0] == said[1] and (evaluated.output / said[1][0][1][0]).exists()
