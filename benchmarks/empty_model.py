"""This module writes a model of any size whose weights are all zero. Its files are sparse, so they take no disk."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

FILE_BYTES = 2**32
"""The files are about as large as published ones, since Linux refuses to map a file larger than its memory."""


def write(folder: Path, settings: dict[str, Any]) -> Any:
    """Write the model with these settings of its config, and return the config."""
    config = AutoConfig.for_model(**settings, dtype="bfloat16", max_position_embeddings=32768)
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    headers: list[dict[str, Any]] = [{}]
    ends = [0]
    for name, parameter in model.named_parameters():
        if ends[-1] >= FILE_BYTES:
            headers.append({})
            ends.append(0)
        span = [ends[-1], ends[-1] + 2 * math.prod(parameter.shape)]
        headers[-1][name] = {"dtype": "BF16", "shape": list(parameter.shape), "data_offsets": span}
        ends[-1] = span[1]

    files = {}
    for number, (header, end) in enumerate(zip(headers, ends, strict=True)):
        text = json.dumps(header | {"__metadata__": {"format": "pt"}}).encode()
        text += b" " * (-len(text) % 8)
        with (folder / f"model-{number}.safetensors").open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(8 + len(text) + end)
        files |= dict.fromkeys(header, f"model-{number}.safetensors")
    index = {"metadata": {"total_size": sum(ends)}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return config
