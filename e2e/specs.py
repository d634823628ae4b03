"""Small runs of the tiny model, which reaches the pods in a ConfigMap."""

import json

DATA = "".join(json.dumps({"prompt": f"{a} + {b} ="}) + "\n" for a in range(4) for b in range(4))
REWARDS = '''\
import os
import time


def digits(completions, **columns):
    return [sum(map(str.isdigit, text)) / 8 for text in completions]


def slow(completions, **columns):
    """Keeps a run alive until the test makes /tmp/hurry."""
    if not os.path.exists("/tmp/hurry"):
        time.sleep(2)
    return digits(completions)


def fragile(completions, trainer_state, **columns):
    if trainer_state.global_step >= 3 and "MENDED" not in os.environ:
        raise ValueError("the grader is on fire")
    return digits(completions)
'''
MODEL_MOUNT = {
    "volumes": [{"name": "model", "configMap": {"name": "tiny-model"}}],
    "volumeMounts": [{"name": "model", "mountPath": "/model"}],
}
ABSENT_IMAGE = {"all": {"image": "localhost/grpo-absent:1", "imagePullPolicy": "Never"}}
"""For a test that needs pods, but not their programs."""


def merge(base, changes):
    both = {key for key in base.keys() & changes.keys() if isinstance(changes[key], dict)}
    return base | changes | {key: merge(base[key], changes[key]) for key in both}


def document(name, reward="digits", **changes):
    environment = {
        "name": "sums",
        "dataset": {"path": "data.jsonl"},
        "evalDataset": {"path": "data.jsonl"},
        "rewards": [{"function": f"rewards.py:{reward}"}],
    }
    spec = {
        "model": {"name": "/model"},
        "environments": [environment],
        "files": {"data.jsonl": DATA, "rewards.py": REWARDS},
        "sampling": {"groupSize": 8, "maxTokens": 8},
        "training": {"steps": 6, "promptsPerStep": 2, "learningRate": 0.003, "maxStaleness": 0, "gpus": 0},
        "pods": {"all": MODEL_MOUNT},
    }
    return {
        "apiVersion": "grpo.dev/v1alpha1",
        "kind": "GRPORun",
        "metadata": {"name": name},
        "spec": merge(spec, changes),
    }
