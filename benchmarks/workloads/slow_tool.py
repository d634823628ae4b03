"""This is the tool of W4. It answers every turn but the last, since a model with made-up weights calls none."""

import asyncio
import random

from grpo.agent import Environment, Step

TURNS, REPLY_TOKENS = 6, 200


def seconds_for(action: str) -> float:
    generator = random.Random(action)
    return 20 if generator.random() < 1 / 50 else generator.uniform(0.1, 2)


class SlowTool(Environment):
    turns = 0

    async def step(self, action: str) -> Step:
        self.turns += 1
        if self.turns == TURNS:
            return Step()
        await asyncio.sleep(seconds_for(f"{self.turns} {action}"))
        return Step("the" + " the" * (REPLY_TOKENS - 1))
