"""Workload W1, as both trainers run it."""

import zlib
from typing import Any

PROMPTS_PER_STEP = 32
GROUP_SIZE = 8
MAX_TOKENS = 512
MAX_MODEL_LEN = 1024
LEARNING_RATE = 1e-6


def coin_toss(completions: list[Any], **columns: Any) -> list[float]:
    """Gives nearly every group a gradient, whatever the model, and teaches nothing that would change lengths."""
    return [float(zlib.crc32(completion[0]["content"].encode()) % 2) for completion in completions]
