"""This module plays episodes of several turns for TRL's `rollout_func`.

It works as TRL's own tool loop does with vLLM in its process: all episodes sample a turn together, and then all wait
for their replies together.
"""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from grpo.agent import Step

Generate = Callable[[list[list[int]]], tuple[Any, ...]]
"""This takes prompts, and returns what TRL's `VLLMGeneration.generate` does."""


def render(tokenizer: Any, messages: list[Any]) -> list[int]:
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


@functools.cache
def between_turns(tokenizer: Any, reply: str) -> list[int]:
    """Return the tokens from the end of one turn to the start of the next."""
    start = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    known = tokenizer.apply_chat_template(start, return_dict=False)
    through_its_end = len(known) - known[::-1].index(tokenizer.eos_token_id)
    return render(tokenizer, [*start, {"role": "user", "content": reply}])[through_its_end:]


def play(
    prompts: list[Any], generate: Generate, tokenizer: Any, agent: type, max_turns: int, max_tokens: int
) -> dict[str, Any]:
    prompt_ids, agents = [render(tokenizer, each) for each in prompts], [agent() for _ in prompts]
    tokens, logprobs, mask = ([[] for _ in prompts] for _ in range(3))

    def add(index: int, ids: list[int], values: list[float], written: int) -> None:
        room = max_tokens - len(tokens[index])
        tokens[index] += ids[:room]
        logprobs[index] += values[:room]
        mask[index] += [written] * len(ids[:room])

    async def replies(turns: dict[int, list[int]]) -> list[Step]:
        return await asyncio.gather(
            *(agents[index].step(tokenizer.decode(ids)) for index, ids in turns.items())
        )

    playing = list(range(len(prompts)))
    for turn in range(1, max_turns + 1):
        _, sampled, chances, *_ = generate([prompt_ids[index] + tokens[index] for index in playing])
        for index, ids, own in zip(playing, sampled, chances, strict=True):
            add(index, list(ids), [each[0] for each in own], written=1)
        turns = {
            index: ids for index, ids in zip(playing, sampled, strict=True) if len(tokens[index]) < max_tokens
        }
        playing = []
        for index, step in zip(turns, asyncio.run(replies(turns)), strict=True):
            if step.observation is not None and turn < max_turns:
                between = between_turns(tokenizer, step.observation)
                if len(tokens[index]) + len(between) < max_tokens:
                    add(index, between, [0.0] * len(between), written=0)
                    playing.append(index)
        if not playing:
            break
    written = list(map(sum, mask))
    return {
        "prompt_ids": prompt_ids,
        "completion_ids": tokens,
        "logprobs": logprobs,
        "env_mask": mask,
        "written": written,
    }
