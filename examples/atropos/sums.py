"""An ordinary Atropos environment. It knows nothing of what trains on its groups."""

import random
import re

from atroposlib.envs.base import BaseEnv


class Sums(BaseEnv):
    name = "sums"

    async def setup(self):
        self.chance = random.Random(0)

    async def evaluate(self, *args, **kwargs):
        pass

    async def get_next_item(self):
        return self.chance.randint(1, 15), self.chance.randint(1, 15)

    async def collect_trajectories(self, item):
        a, b = item
        messages = [
            {"role": "system", "content": "Answer briefly."},
            {"role": "user", "content": f"What is {a} + {b}?"},
        ]
        async with self.server.managed_server(tokenizer=self.tokenizer) as managed:
            reply = await managed.chat_completion(
                messages=messages, n=self.config.group_size, max_tokens=self.config.max_token_length
            )
            nodes = managed.get_state()["nodes"]

        def score(choice):
            right = re.findall(r"\d+", choice.message.content)[-1:] == [str(a + b)]
            return right * (1.0 if choice.finish_reason == "stop" else 0.5)

        group = {
            "tokens": [node.tokens for node in nodes],
            "masks": [node.masked_tokens for node in nodes],
            "inference_logprobs": [node.logprobs for node in nodes],
            "scores": [score(choice) for choice in reply.choices],
        }
        return group, []


if __name__ == "__main__":
    Sums.cli()
